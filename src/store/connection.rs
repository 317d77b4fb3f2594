//! One pipelined connection to PostgreSQL, for queries and notifications, replaced when it fails.

use std::{future::poll_fn, sync::Arc, time::Duration};

use anyhow::{Context, Error, Result, anyhow};
use arc_swap::ArcSwap;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Semaphore, watch},
    task::AbortHandle,
    time::timeout,
};
use tokio_postgres::{
    AsyncMessage, Client, NoTls, Row,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{config, telemetry::clock, wire::text::printable};

pub(super) const CHANNEL: &str = "epochgate";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that takes longer is taken for dead. The callers' polls are its heartbeat.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);
const STATEMENT_TIMEOUT: Duration = Duration::from_millis(2500);
const RECONNECT_PACE: Duration = Duration::from_millis(250);
/// Queries on the wire, and those that may wait for a turn.
const IN_FLIGHT: usize = 32;
const WAITING: usize = 16_384;

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Connections {
    settings: ArcSwap<config::Postgres>,
    /// The open connection, or why there is none. None until the first try has ended.
    current: watch::Sender<Option<Result<Arc<Connection>, String>>>,
    changes: watch::Sender<()>,
    in_flight: Semaphore,
    waiting: Semaphore,
}

pub(super) struct Connection {
    pub(super) client: Client,
    driver: AbortHandle,
    /// Closes when the driver ends.
    ended: watch::Receiver<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Connections {
    pub(super) fn start(settings: &config::Postgres, org: &str) -> Arc<Self> {
        let connections = Arc::new(Self {
            settings: ArcSwap::from_pointee(settings.clone()),
            current: watch::Sender::new(None),
            changes: watch::Sender::new(()),
            in_flight: Semaphore::new(IN_FLIGHT),
            waiting: Semaphore::new(WAITING),
        });
        tokio::spawn(Arc::clone(&connections).keep_connected(org.to_owned()));
        connections
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn settings(&self) -> Arc<config::Postgres> {
        self.settings.load_full()
    }

    /// A new password or CA applies to the next connection.
    pub(super) fn reconfigure(&self, settings: &config::Postgres) {
        self.settings.store(Arc::new(settings.clone()));
    }

    /// Fails at once while the database is known to be down. Statements are unnamed, so poolers pass them.
    pub(super) async fn query(&self, statement: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let _place = self.waiting.try_acquire().map_err(|_| anyhow!("the store has too much work waiting"))?;
        let _turn = self.in_flight.acquire().await?;
        let current = self.current.subscribe().wait_for(Option::is_some).await?.clone();
        let connection = current.context("no connection")?.map_err(Error::msg)?;
        match timeout(QUERY_TIMEOUT, connection.client.query_typed(statement, parameters)).await {
            Ok(Ok(rows)) => Ok(rows),
            Ok(Err(error)) => {
                // After a failover, a new connection may reach the writable server.
                if error.code() == Some(&tokio_postgres::error::SqlState::READ_ONLY_SQL_TRANSACTION) {
                    connection.driver.abort();
                }
                Err(describe(error))
            }
            Err(_) => {
                connection.driver.abort();
                Err(anyhow!("the database did not answer within {QUERY_TIMEOUT:?}"))
            }
        }
    }

    async fn keep_connected(self: Arc<Self>, org: String) {
        loop {
            let next_try = clock::now() + RECONNECT_PACE;
            let cause = match connect(&self.settings.load_full(), Some((org.clone(), self.changes.clone()))).await {
                Ok(connection) => {
                    let mut ended = connection.ended.clone();
                    self.current.send_replace(Some(Ok(Arc::new(connection))));
                    // Notifications are not replayed, so everyone reads again now that we listen.
                    self.changes.send_replace(());
                    ended.changed().await.ok();
                    "the connection to the database was lost".to_owned()
                }
                Err(error) => printable(error),
            };
            self.current.send_replace(Some(Err(cause)));
            tokio::time::sleep_until(clock::instant(next_try)).await;
        }
    }
}

/// Whose notifications to pass on, and where.
type Listen = Option<(String, watch::Sender<()>)>;

pub(super) async fn connect(settings: &config::Postgres, listen: Listen) -> Result<Connection> {
    let open = async {
        // Durable before it is acknowledged, whatever the server's default.
        let mut setup =
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';"
                .to_owned();
        setup += "SET default_transaction_isolation = 'read committed';";
        // The server must give up too, or each of our timeouts would leave a backend waiting.
        let limit = STATEMENT_TIMEOUT.as_millis();
        setup += &format!("SET statement_timeout = {};", if listen.is_some() { limit } else { 10 * limit });
        setup.extend(listen.as_ref().map(|_| format!("LISTEN {CHANNEL};")));
        let connection = match &settings.tls {
            Some(tls) => drive(settings.connection.connect(MakeRustlsConnect::new(tls.clone())).await?, listen),
            None => drive(settings.connection.connect(NoTls).await?, listen),
        };
        connection.client.batch_execute(&setup).await.map(|()| connection)
    };
    let patience = CONNECT_TIMEOUT * settings.connection.get_hosts().len() as u32;
    let opened = timeout(patience, open).await.ok().with_context(|| format!("no connection within {patience:?}"))?;
    opened.map_err(describe).map_err(|error| match format!("{error:#}") {
        text if text.contains("certificate") => {
            anyhow!("{text}; every sslmode but `disable` verifies the certificate and its name, so give its CA as store.ca_file or sslrootcert")
        }
        _ => error,
    })
}

/// Simply spawning the driver's connection would discard its notifications.
fn drive<S, T>((client, mut connection): (Client, tokio_postgres::Connection<S, T>), listen: Listen) -> Connection
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (running, ended) = watch::channel(());
    let driver = tokio::spawn(async move {
        let _running = running;
        while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let (AsyncMessage::Notification(notification), Some((org, changes))) = (message, &listen)
                && notification.payload() == org
            {
                changes.send_replace(());
            }
        }
    });
    Connection { client, driver: driver.abort_handle(), ended }
}

/// The driver calls everything that the server says "db error".
pub(super) fn describe(error: tokio_postgres::Error) -> Error {
    error.as_db_error().map(|server| anyhow!("the database says: {}", server.message())).unwrap_or_else(|| error.into())
}
