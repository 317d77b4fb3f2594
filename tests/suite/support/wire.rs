//! A TCP relay on loopback that stands for a load balancer and for the network, with its faults.

use std::{net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Default)]
pub struct Conditions {
    /// New connections go to these in turn, passing over any that refuses.
    pub targets: Vec<SocketAddr>,
    /// Before each chunk, in each direction.
    pub delay: Duration,
    /// Nothing gets through, and nothing is closed.
    pub frozen: bool,
    /// Raising it closes every open connection.
    pub cuts: u64,
    /// Raising it silences every open connection for good. New ones work.
    pub silences: u64,
    /// How many connections it has taken.
    pub accepted: usize,
}

pub struct Wire {
    pub address: SocketAddr,
    conditions: watch::Sender<Conditions>,
    _task: AbortOnDropHandle<()>,
}

impl Wire {
    pub async fn to(targets: &[SocketAddr]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (conditions, current) = watch::channel(Conditions {
            targets: targets.to_vec(),
            ..Conditions::default()
        });
        let counted = conditions.clone();
        let task = tokio::spawn(async move {
            let (mut connections, mut turn) = (JoinSet::new(), 0);
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, turn, current.clone()));
                turn += 1;
                counted.send_modify(|now| now.accepted = turn);
            }
        });
        Self {
            address,
            conditions,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn accepted(&self) -> usize {
        self.conditions.borrow().accepted
    }

    pub fn change(&self, change: impl FnOnce(&mut Conditions)) {
        self.conditions.send_modify(change);
    }
}

async fn relay(
    mut client: TcpStream,
    turn: usize,
    mut conditions: watch::Receiver<Conditions>,
) -> std::io::Result<()> {
    let Conditions {
        mut targets,
        cuts,
        silences,
        ..
    } = conditions.borrow().clone();
    let first = turn % targets.len().max(1);
    targets.rotate_left(first);
    let mut server = TcpStream::connect(targets.as_slice()).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (up, down) = (
        pump(from_client, to_server, conditions.clone()),
        pump(from_server, to_client, conditions.clone()),
    );
    tokio::select! {
        result = async { tokio::try_join!(up, down) } => return result.map(drop),
        _ = conditions.wait_for(|now| (now.cuts, now.silences) != (cuts, silences)) => {}
    }
    conditions
        .wait_for(|now| now.cuts != cuts)
        .await
        .map(drop)
        .map_err(std::io::Error::other)
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut conditions: watch::Receiver<Conditions>,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let delay = conditions
            .wait_for(|now| !now.frozen)
            .await
            .map(|now| now.delay)
            .map_err(std::io::Error::other)?;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if length == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..length]).await?;
    }
}
