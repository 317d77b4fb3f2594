//! The last steps of both stacks: limit, credentials, forward.

use std::sync::Arc;

use http::{Request, Response};
use tower::{ServiceBuilder, service_fn};

use super::{
    Failure,
    limit::{self, Limiters},
    relay::Relay,
    stack::{Next, step},
    upload::Outbound,
    upstream::Upstream,
};
use crate::telemetry::peer_metrics::Cuts;

/// One try at sending a request that the gates or the fence have let through.
pub(crate) struct Attempt {
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) request: Request<Outbound>,
    pub(crate) limiters: Limiters,
    pub(crate) resend: bool,
    pub(crate) cuts: Arc<Cuts>,
}

pub(crate) type Answer = Response<Box<Relay>>;

pub(crate) trait Forward: Next<Box<Attempt>, Answer, Failure> {}

impl<S: Next<Box<Attempt>, Answer, Failure>> Forward for S {}

pub(crate) fn stack() -> impl Forward {
    ServiceBuilder::new()
        .layer(step(limit))
        // Last, so that nothing that a client sends can remove or replace them.
        .layer(step(credentials))
        .service(service_fn(forward))
}

async fn limit(attempt: Box<Attempt>, mut next: impl Forward) -> Result<Answer, Failure> {
    let permits = limit::charge(&attempt.limiters, attempt.resend)?;
    let mut answer = next.call(attempt).await?;
    answer.body_mut().permits = permits;
    Ok(answer)
}

async fn credentials(mut attempt: Box<Attempt>, mut next: impl Forward) -> Result<Answer, Failure> {
    let token = attempt.upstream.authorize(attempt.request.headers_mut()).await?;
    let upstream = token.is_some().then(|| Arc::clone(&attempt.upstream));
    let answer = next.call(attempt).await?;
    if let Some(upstream) = upstream {
        upstream.answered(token, &answer);
    }
    Ok(answer)
}

async fn forward(attempt: Box<Attempt>) -> Result<Answer, Failure> {
    let mut answer = attempt.upstream.client.send(attempt.request).await?;
    answer.body_mut().cuts = Some(attempt.cuts);
    Ok(answer)
}
