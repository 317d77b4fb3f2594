//! Tower layers written as `async fn(request, next)`, with no boxed future.

use std::task::{Context, Poll};

use tower::{Layer, Service, layer::layer_fn};

/// The rest of a stack. Every service here is always ready: limits refuse, and never queue.
pub(crate) trait Next<Request, Response, Error = std::convert::Infallible>:
    Service<Request, Response = Response, Error = Error, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S, Request, Response, Error> Next<Request, Response, Error> for S where
    S: Service<Request, Response = Response, Error = Error, Future: Send> + Clone + Send + Sync + 'static
{
}

pub(crate) fn step<F: Clone, S>(function: F) -> impl Layer<S, Service = Step<F, S>> {
    layer_fn(move |next| Step { function: function.clone(), next })
}

#[derive(Clone)]
pub(crate) struct Step<F, S> {
    function: F,
    next: S,
}

impl<F, S, Request, Response, Error, Work> Service<Request> for Step<F, S>
where
    F: Fn(Request, S) -> Work,
    S: Clone,
    Work: Future<Output = Result<Response, Error>>,
{
    type Response = Response;
    type Error = Error;
    type Future = Work;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Work {
        (self.function)(request, self.next.clone())
    }
}
