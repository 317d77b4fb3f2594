//! The console at `/ui/`: pages made on the server, and one small script that keeps them current.

mod actions;
mod map;
mod overview;
mod page;
mod peer;
mod session;
mod sessions;
mod tasks;
mod timeline;

use std::sync::Arc;

use http::{HeaderValue, Method, Response, StatusCode, header, request::Parts};
use page::{Frame, Notice, redirect};
pub(crate) use session::signed_in_link;
pub(crate) use sessions::Sessions;

use super::{Admin, Fields, MAX_CALL_BYTES};
use crate::{
    proxy::{
        body::{self, Body, Quota},
        server::{Inbound, check_origin, host_of},
    },
    wire::{headers::bearer, text::printable_line},
};

const SAFEGUARDS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub(super) async fn answer(
    admin: Arc<Admin>,
    mut head: Parts,
    inbound: Box<Inbound>,
) -> Response<Body> {
    let frame = Frame {
        org: admin.org.to_string(),
        form_token: None,
        is_signed_in: false,
    };
    let mut response = match check_sender(&admin, &mut head) {
        Ok(()) => route(admin, head, inbound, frame).await,
        Err(detail) => frame.notice(StatusCode::FORBIDDEN, "Not from this console", &detail),
    };
    for (name, value) in SAFEGUARDS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Any site may link to a page, and only our own pages may post.
fn check_sender(admin: &Admin, head: &mut Parts) -> Result<(), String> {
    let (hosts, origin) = (admin.hosts.load(), head.headers.remove(header::ORIGIN));
    let site = head.headers.remove("sec-fetch-site");
    check_origin(head, &hosts, "admin.hosts", !admin.on_loopback)
        .map_err(|refusal| refusal.detail)?;
    let is_ours = |origin: &HeaderValue| {
        let authority = origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"))
            .map_or("", |(_, authority)| authority);
        host_of(&head.uri, head.headers.get(header::HOST)) == Some(authority.as_bytes())
            || hosts.iter().any(|name| {
                authority
                    .split(':')
                    .next()
                    .is_some_and(|host| name.0.eq_ignore_ascii_case(host))
            })
    };
    let is_foreign = origin.is_some_and(|origin| !is_ours(&origin))
        || site.is_some_and(|site| site != "same-origin" && site != "none");
    if is_foreign && !head.method.is_safe() {
        return Err("Another site has sent this form. If a proxy serves the console under a name of its own, add that to `admin.hosts`.".to_owned());
    }
    Ok(())
}

async fn route(
    admin: Arc<Admin>,
    head: Parts,
    mut inbound: Box<Inbound>,
    mut frame: Frame,
) -> Response<Body> {
    let (path, is_post) = (
        head.uri.path().strip_prefix("/ui/"),
        head.method == Method::POST,
    );
    if !is_post && !matches!(head.method, Method::GET | Method::HEAD) {
        let mut response = frame.notice(
            StatusCode::METHOD_NOT_ALLOWED,
            "Not allowed",
            "The console takes GET and POST.",
        );
        response
            .headers_mut()
            .insert(header::ALLOW, HeaderValue::from_static("GET, HEAD, POST"));
        return response;
    }
    let fields = match inbound
        .upload
        .read_whole(MAX_CALL_BYTES, &Quota::new(MAX_CALL_BYTES, None))
        .await
    {
        Ok(form) => Fields::read(if is_post {
            &form
        } else {
            head.uri.query().unwrap_or_default().as_bytes()
        }),
        Err(refusal) => {
            return frame.notice(refusal.code, "The form cannot be read", &refusal.detail);
        }
    };
    let file = |media_type, text: &'static str| body::respond(StatusCode::OK, media_type, text);
    let path = match path {
        None => return redirect("/ui/"),
        Some("console.css") => return file("text/css; charset=utf-8", include_str!("console.css")),
        Some("console.js") => {
            return file("text/javascript; charset=utf-8", include_str!("console.js"));
        }
        Some("icon.svg") => return file("image/svg+xml", include_str!("icon.svg")),
        Some("sign-in") if is_post => return session::sign_in(&admin, &head, &fields, &frame),
        Some("") if fields.get("session").is_some() => {
            return session::sign_in(&admin, &head, &fields, &frame);
        }
        Some(path) => path,
    };
    let has_token = head
        .headers
        .get(header::AUTHORIZATION)
        .and_then(bearer)
        .is_some_and(|token| admin.is_token(token));
    let session = session::find(&admin, &head, &fields);
    if !has_token && session.is_none() {
        return session::ask(
            &frame,
            head.uri
                .path_and_query()
                .filter(|_| !is_post)
                .map(|target| target.as_str()),
            false,
        );
    }
    inbound.connection.belongs_to(&admin);
    (frame.is_signed_in, frame.form_token) =
        (true, session.as_ref().map(|session| session.key.clone()));
    let shown = match (path.split_once('/').unwrap_or((path, "")), is_post) {
        (("" | "sign-in", ""), false) => overview::show(admin, &frame, &fields).await,
        (("peers", name), false) => peer::show(admin, &frame, name, &fields).await,
        (("tasks", ""), false) => tasks::show(&admin, &frame, &fields).await,
        (("actions", name), false) => actions::confirm(&admin, &frame, name, &fields),
        (("actions", name), true) => actions::perform(admin, &frame, name, fields).await,
        (("sign-out", ""), true) => Ok(session::sign_out(&admin, &head, session)),
        _ => Err(Notice::missing("The console has no such page.")),
    };
    shown.unwrap_or_else(|Notice { code, title, text }| {
        frame.notice(code, title, &printable_line(text))
    })
}
