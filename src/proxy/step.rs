//! Tower layers written as functions, with no boxed future on the way through.
//!
//! A step that every request takes returns an `async move` block. An `async fn` would keep room for its request twice,
//! and the whole stack's future is copied for each request and held by each open stream.

use std::{
    convert::Infallible,
    marker::PhantomData,
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, Either};
use tower::{Layer, Service, layer::layer_fn};

/// The rest of a stack. A refusal or a failure is a value that it answers with, so it has no errors.
pub(crate) trait Next<Request, Response>:
    Service<Request, Response = Response, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S, Request, Response> Next<Request, Response> for S where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// A layer from an asynchronous `fn(request, next)`. `next` is ready for one call.
pub(crate) fn step<F: Clone, S, Passed>(
    function: F,
) -> impl Layer<S, Service = Step<F, S, Passed>> {
    layer_fn(move |next| Step {
        function: function.clone(),
        next,
        passes: PhantomData,
    })
}

/// A layer from a function that passes a request on at once, or else gives the answer.
pub(crate) fn check<F: Clone, S>(function: F) -> impl Layer<S, Service = Check<F, S>> {
    layer_fn(move |next| Check {
        function: function.clone(),
        next,
    })
}

/// `Passed` is the request that it hands to `next`.
pub(crate) struct Step<F, S, Passed> {
    function: F,
    next: S,
    passes: PhantomData<fn(Passed)>,
}

impl<F: Clone, S: Clone, Passed> Clone for Step<F, S, Passed> {
    fn clone(&self) -> Self {
        Self {
            function: self.function.clone(),
            next: self.next.clone(),
            passes: self.passes,
        }
    }
}

impl<F, S, Request, Passed, Response, Work> Service<Request> for Step<F, S, Passed>
where
    F: Fn(Request, S) -> Work,
    S: Service<Passed, Error = Infallible> + Clone,
    Work: Future<Output = Result<Response, Infallible>>,
{
    type Response = Response;
    type Error = Infallible;
    type Future = Work;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.next.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Work {
        // The one that was polled is the one that is ready; a clone need not be.
        let unready = self.next.clone();
        (self.function)(request, std::mem::replace(&mut self.next, unready))
    }
}

#[derive(Clone)]
pub(crate) struct Check<F, S> {
    function: F,
    next: S,
}

impl<F, S, Request, Passed> Service<Request> for Check<F, S>
where
    F: Fn(Request) -> Result<Passed, BoxFuture<'static, Result<S::Response, S::Error>>>,
    S: Service<Passed>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.next.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        match (self.function)(request) {
            Ok(passed) => Either::Left(self.next.call(passed)),
            Err(answer) => Either::Right(answer),
        }
    }
}
