//! Signing in and out, and finding a request's session.

use anyhow::Result;
use askama::Template;
use http::{HeaderValue, Response, StatusCode, header, request::Parts};

use super::{
    page::{Frame, html, redirect},
    sessions::{LIFE, Session},
};
use crate::{
    admin::{Admin, Fields},
    proxy::{body::Body, server::host_of},
    wire::headers::visible,
};

const KEY_HEADER: &str = "epochgate-session-key";

/// A path that opens the console without the token, for as long as a session lasts.
pub(crate) fn signed_in_link(admin: &Admin) -> Result<String> {
    let Session { id, key } = admin.sessions.begin(&admin.token_hash.load())?;
    Ok(format!("/ui/?session={id}.{key}"))
}

/// The open session whose id is in a cookie, and whose key is in the form that is posted or else in a header.
pub(super) fn find(admin: &Admin, head: &Parts, fields: &Fields) -> Option<Session> {
    let key = if head.method.is_safe() {
        head.headers.get(KEY_HEADER)?.to_str().ok()?
    } else {
        fields.get("form_token")?
    };
    let name = cookie_name(admin, head);
    let cookies = head
        .headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    cookies
        .flat_map(|value| value.split(';'))
        .filter_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
        .find_map(|id| open(admin, id, key))
}

fn open(admin: &Admin, id: &str, key: &str) -> Option<Session> {
    let session = Session {
        id: id.to_owned(),
        key: key.to_owned(),
    };
    admin
        .sessions
        .is_open(&session, &admin.token_hash.load())
        .then_some(session)
}

/// Cookies know no ports, and one host may have several consoles.
fn cookie_name(admin: &Admin, head: &Parts) -> String {
    let host = host_of(&head.uri, head.headers.get(header::HOST))
        .and_then(|host| str::from_utf8(host).ok());
    match host.and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok()) {
        Some(port) => format!("epochgate-{}-{port}", admin.org),
        None => format!("epochgate-{}", admin.org),
    }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    frame: &'a Frame,
    next: &'a str,
    was_wrong: bool,
}

pub(super) fn ask(frame: &Frame, next: Option<&str>, was_wrong: bool) -> Response<Body> {
    let mut response = html(
        StatusCode::UNAUTHORIZED,
        &SignIn {
            frame,
            next: own_path(next),
            was_wrong,
        },
    );
    response
        .headers_mut()
        .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

pub(super) fn sign_in(
    admin: &Admin,
    head: &Parts,
    fields: &Fields,
    frame: &Frame,
) -> Response<Body> {
    let session = if !head.method.is_safe()
        && fields
            .get("token")
            .is_some_and(|token| admin.is_token(token))
    {
        admin.sessions.begin(&admin.token_hash.load()).ok()
    } else {
        fields
            .get("session")
            .and_then(|link| link.split_once('.'))
            .and_then(|(id, key)| open(admin, id, key))
    };
    let Some(Session { id, key }) = session else {
        return ask(frame, fields.get("next"), true);
    };
    let is_secure = head
        .headers
        .get("x-forwarded-proto")
        .is_some_and(|scheme| scheme == "https");
    let value = format!(
        "{id}; Max-Age={}{}",
        LIFE.as_secs(),
        if is_secure { "; Secure" } else { "" }
    );
    // A browser sends a fragment to nobody. The script takes it from there.
    with_cookie(
        admin,
        head,
        redirect(&format!("{}#key={key}", own_path(fields.get("next")))),
        &value,
    )
}

pub(super) fn sign_out(admin: &Admin, head: &Parts, session: Option<Session>) -> Response<Body> {
    if let Some(session) = session {
        admin.sessions.end(&session, &admin.token_hash.load());
    }
    with_cookie(admin, head, redirect("/ui/"), "; Max-Age=0")
}

fn with_cookie(
    admin: &Admin,
    head: &Parts,
    mut response: Response<Body>,
    value: &str,
) -> Response<Body> {
    let cookie = format!(
        "{}={value}; Path=/ui/; HttpOnly; SameSite=Strict",
        cookie_name(admin, head)
    );
    response
        .headers_mut()
        .insert(header::SET_COOKIE, visible(&cookie));
    response
}

/// So that signing in leads to no other site.
fn own_path(next: Option<&str>) -> &str {
    let is_own = |next: &&str| {
        next.starts_with("/ui/")
            && !next.contains("..")
            && next
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'#')
    };
    next.filter(is_own).unwrap_or("/ui/")
}
