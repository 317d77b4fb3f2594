//! The connection to PostgreSQL, checked.

use std::time::Duration;

use anyhow::Result;
use rustls::ClientConfig;
use tokio_postgres::config::{Host, SslMode};

use super::{Key, Loader, Secret, file, link};

#[derive(Clone)]
pub(crate) struct Postgres {
    pub(crate) connection: tokio_postgres::Config,
    pub(crate) tls: Option<ClientConfig>,
    pub(crate) lease: Duration,
}

impl Postgres {
    pub(super) fn check(store: &file::Store, loader: &mut Loader) -> Result<Self> {
        let key = Key::default().at("store");
        let invalid = |loader: &Loader, cause: &str| {
            loader.error(
                &key.at("url"),
                format!("{cause}; write it as postgres://USER@HOST/DATABASE?sslmode=verify-full"),
            )
        };
        let url = store.url.trim();
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(invalid(loader, "it is not a PostgreSQL URL"));
        }
        // The driver knows no verify modes. With our TLS settings, `require` verifies chain and name.
        let url = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
        // The driver's own message can quote a part of the password.
        let mut connection: tokio_postgres::Config =
            url.parse().map_err(|_| invalid(loader, "its port, an escape or an option is not valid"))?;
        if connection.get_hosts().is_empty() || connection.get_user().is_none() {
            return Err(invalid(loader, "it has no host or no user"));
        }
        // The driver would take the end of such a password for the host, which errors do show.
        let in_option = url.split_once('@').is_some_and(|(before, _)| before.contains("password="));
        if in_option || url.matches('@').count() > 1 {
            return Err(invalid(loader, "its user or password has an @ (escape it as %40, or use `password_file`)"));
        }
        // `prefer`, the driver's default, would let anyone on the path turn TLS off.
        if connection.get_ssl_mode() == SslMode::Prefer {
            let local = connection.get_hosts().iter().all(is_local) && store.ca_file.is_none();
            connection.ssl_mode(if local { SslMode::Disable } else { SslMode::Require });
        }
        if let Some(path) = &store.password_file {
            connection.password(loader.read(&key.at("password_file"), path, Secret::parse)?.expose());
        }
        let tls = match connection.get_ssl_mode() {
            SslMode::Disable => None,
            _ => Some(link::client(link::roots(store.ca_file.as_deref(), &key, loader)?)?.with_no_client_auth()),
        };
        loader.require(store.lease.0 >= Duration::from_secs(1), &key.at("lease"), r#"write "1s" or more"#)?;
        Ok(Self { connection, tls, lease: store.lease.0 })
    }

    /// Which database this is, without the password.
    pub(crate) fn describe(&self) -> String {
        let connection = &self.connection;
        let hosts = connection.get_hosts().iter().enumerate().map(|(index, host)| {
            let port = connection.get_ports().get(index).unwrap_or(&5432);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(path) => format!("{}:{port}", path.display()),
            }
        });
        let (user, database) = (connection.get_user().unwrap_or_default(), connection.get_dbname().unwrap_or_default());
        format!("postgres://{user}@{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}
