//! The body of a response that we give.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::{Frame, SizeHint};
use http_body_util::Full;

use super::relay::Relay;

pub(crate) type Body = http_body_util::Either<Full<Bytes>, Box<Relay>>;

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Body::Left(Full::new(bytes.into()))
}

pub(crate) fn respond(code: StatusCode, media_type: &'static str, bytes: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(whole(bytes));
    *response.status_mut() = code;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// Why a body ended early. It has no source, so that no HTTP/2 error code passes from hop to hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    Stalled,
    Broken,
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stalled => "the body stalled",
            Self::Broken => "the body broke off",
        })
    }
}

impl std::error::Error for Cut {}

/// A body that keeps `G` alive until it is dropped.
pub(super) struct Guarded<G> {
    pub(super) body: Body,
    pub(super) _guard: G,
}

impl<G: Unpin> http_body::Body for Guarded<G> {
    type Data = Bytes;
    type Error = tower::BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
