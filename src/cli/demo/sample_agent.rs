//! The agent of org-b, and of org-c. It has every fault, and behaves the same with and without gates before it.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use anyhow::Result;
use http::{Response, StatusCode, header};
use parking_lot::Mutex;

use crate::{
    config,
    proxy::{
        body::{self, Body},
        server::{Incoming, Listener, Shutdown},
    },
    wire::headers,
};

#[derive(Default)]
pub(super) struct Ledger {
    /// The epoch at which its sub-agent's credential was last rotated. Older work cannot run.
    pub(super) rotated_at: u64,
    /// Whether it turns `/analyze` away, its policy not being agreed.
    pub(super) renegotiating: bool,
    /// How many requests org-a may make, if it is limited.
    pub(super) rate_limit: Option<usize>,
    pub(super) received: usize,
    pub(super) ran: usize,
    /// Its sub-agent's queue: the epoch that each job came under, and whether it has run.
    pub(super) jobs: Vec<(Option<u64>, bool)>,
}

const MAX_JOBS: usize = 10_000;

impl Ledger {
    /// The sub-agent takes the first `count` jobs, and says nothing of those that it cannot run.
    pub(super) fn work_off(&mut self, count: usize) {
        for (epoch, has_run) in self
            .jobs
            .iter_mut()
            .take(count)
            .filter(|(_, has_run)| !has_run)
        {
            *has_run = *epoch >= Some(self.rotated_at);
            self.ran += usize::from(*has_run);
        }
    }

    pub(super) fn has_run(&self, job: usize) -> bool {
        self.jobs.get(job).is_some_and(|(_, has_run)| *has_run)
    }
}

pub(super) fn start() -> Result<(SocketAddr, Arc<Mutex<Ledger>>)> {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), "the demo")?;
    let (address, ledger) = (listener.address, Arc::<Mutex<Ledger>>::default());
    let shared = Arc::clone(&ledger);
    let service = tower::service_fn(move |mut request: Incoming| {
        let response = answer(&mut shared.lock(), &request);
        async move {
            request.body_mut().upload.discard(1 << 20).await;
            Ok::<_, Infallible>(response)
        }
    });
    listener.serve(
        service,
        move || config::Listener::plain(address),
        None,
        &Shutdown::default(),
    );
    Ok((address, ledger))
}

fn answer(ledger: &mut Ledger, request: &Incoming) -> Response<Body> {
    ledger.received += 1;
    let epoch = request
        .headers()
        .get(headers::EPOCH)
        .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    let path = request.uri().path();
    if path.starts_with("/translate") && ledger.jobs.len() < MAX_JOBS {
        let mut response = body::respond(
            StatusCode::ACCEPTED,
            "application/json",
            "{\"status\": \"queued\"}\n",
        );
        response.headers_mut().insert(
            header::LOCATION,
            headers::visible(&format!("/jobs/{}", ledger.jobs.len())),
        );
        ledger.jobs.push((epoch, false));
        return response;
    }
    let (code, text) = if let Some(job) = path.strip_prefix("/jobs/") {
        let has_run = job.parse().is_ok_and(|job| ledger.has_run(job));
        (
            StatusCode::OK,
            if has_run {
                "{\"status\": \"done\"}\n"
            } else {
                "{\"status\": \"queued\"}\n"
            },
        )
    } else if ledger
        .rate_limit
        .is_some_and(|limit| ledger.received > limit)
    {
        (
            StatusCode::TOO_MANY_REQUESTS,
            "{\"error\": \"rate_limited\"}\n",
        )
    } else if ledger.renegotiating && path == "/analyze" {
        (StatusCode::FORBIDDEN, "{\"error\": \"policy_mismatch\"}\n")
    } else {
        // The silent drop: acknowledged either way.
        ledger.ran += usize::from(epoch >= Some(ledger.rotated_at));
        (StatusCode::ACCEPTED, "{\"accepted\": true}\n")
    };
    body::respond(code, "application/json", text)
}
