//! Looking up names. The system's resolver blocks and cannot be cancelled, so each look-up has a thread of its own,
//! which all who want that name share. On tokio's blocking pool, names that hang would hold up files and the store.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    thread,
};

use parking_lot::Mutex;
use tokio::sync::watch;

/// Names come only from the config, so it takes thousands of peers and a resolver that is down to reach this.
const MAX_THREADS: usize = 4096;

type Answer = Option<Result<Vec<SocketAddr>, String>>;

static RUNNING: Mutex<BTreeMap<String, watch::Receiver<Answer>>> = Mutex::new(BTreeMap::new());

/// `host` is a name or an address, which may be in brackets.
pub(crate) async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let host = host.trim_start_matches('[').trim_end_matches(']');
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![(address, port).into()]);
    }
    let answer = join_or_start(host)?
        .wait_for(Option::is_some)
        .await
        .map_err(io::Error::other)?
        .clone();
    let mut addresses = answer
        .transpose()
        .map_err(io::Error::other)?
        .unwrap_or_default();
    for address in &mut addresses {
        address.set_port(port);
    }
    Ok(addresses)
}

fn join_or_start(host: &str) -> io::Result<watch::Receiver<Answer>> {
    let mut running = RUNNING.lock();
    if let Some(answer) = running.get(host) {
        return Ok(answer.clone());
    }
    if running.len() >= MAX_THREADS {
        return Err(io::Error::other(format!(
            "{MAX_THREADS} other names are still being looked up"
        )));
    }
    let ((sender, answer), name) = (watch::channel(None), host.to_owned());
    thread::Builder::new()
        .name("resolver".to_owned())
        .spawn(move || {
            let found = (name.as_str(), 0)
                .to_socket_addrs()
                .map(Iterator::collect)
                .map_err(|error| error.to_string());
            RUNNING.lock().remove(&name);
            sender.send_replace(Some(found));
        })?;
    running.insert(host.to_owned(), answer.clone());
    Ok(answer)
}
