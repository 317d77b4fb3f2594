//! Signing in. A session is its own expiry, signed with the admin token, so nothing is kept and a new token ends them all.

use askama::Template;
use aws_lc_rs::hmac;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header, request::Parts};

use super::page::{Frame, html, redirect};
use crate::{
    admin::{Admin, Fields},
    proxy::body::Body,
    telemetry::clock,
    wire::headers::visible,
};

const LIFE_SECONDS: u64 = 12 * 3600;

pub(super) struct Session {
    expires: u64,
    signature: String,
}

impl Session {
    pub(super) fn begin(admin: &Admin) -> Self {
        let expires = clock::unix().as_secs() + LIFE_SECONDS;
        Self { expires, signature: sign(admin, "session", expires) }
    }

    pub(super) fn of_request(admin: &Admin, headers: &HeaderMap) -> Option<Self> {
        let name = cookie_name(admin);
        let cookies = headers
            .get_all(header::COOKIE)
            .into_iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(';'));
        cookies
            .filter_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))
            .find_map(|text| Self::parse(admin, text))
    }

    fn parse(admin: &Admin, text: &str) -> Option<Self> {
        let (expires, signature) = text.split_once('.')?;
        let expires = expires.parse().ok().filter(|expires| clock::unix().as_secs() < *expires)?;
        is_signed(admin, "session", expires, signature).then(|| Self { expires, signature: signature.to_owned() })
    }

    pub(super) fn text(&self) -> String {
        format!("{}.{}", self.expires, self.signature)
    }

    /// A strict cookie still goes with a form from another port of the same host, which cannot know this.
    pub(super) fn form_token(&self, admin: &Admin) -> String {
        sign(admin, "form", self.expires)
    }

    pub(super) fn has_made(&self, admin: &Admin, form_token: Option<&str>) -> bool {
        form_token.is_some_and(|token| is_signed(admin, "form", self.expires, token))
    }
}

fn key(admin: &Admin) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &**admin.token_hash.load())
}

fn sign(admin: &Admin, purpose: &str, expires: u64) -> String {
    hex::encode(hmac::sign(&key(admin), format!("{purpose} {expires}").as_bytes()))
}

fn is_signed(admin: &Admin, purpose: &str, expires: u64, signature: &str) -> bool {
    hex::decode(signature)
        .is_ok_and(|tag| hmac::verify(&key(admin), format!("{purpose} {expires}").as_bytes(), &tag).is_ok())
}

/// Cookies know no ports, and one host may have the consoles of several organisations.
fn cookie_name(admin: &Admin) -> String {
    format!("epochgate-{}", admin.org)
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    frame: &'a Frame,
    next: &'a str,
    was_wrong: bool,
}

pub(super) fn ask(frame: &Frame, next: Option<&str>, was_wrong: bool) -> Response<Body> {
    let mut response = html(StatusCode::UNAUTHORIZED, &SignIn { frame, next: own_path(next), was_wrong });
    response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

pub(super) fn sign_in(admin: &Admin, head: &Parts, fields: &Fields, frame: &Frame) -> Response<Body> {
    let by_token = fields
        .get("token")
        .filter(|token| !head.method.is_safe() && admin.is_token(token))
        .map(|_| Session::begin(admin));
    let Some(session) = by_token.or_else(|| Session::parse(admin, fields.get("session")?)) else {
        return ask(frame, fields.get("next"), true);
    };
    let is_secure = head.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let value = format!("{}; Max-Age={LIFE_SECONDS}{}", session.text(), if is_secure { "; Secure" } else { "" });
    with_cookie(admin, redirect(own_path(fields.get("next"))), &value)
}

pub(super) fn sign_out(admin: &Admin) -> Response<Body> {
    with_cookie(admin, redirect("/ui/"), "; Max-Age=0")
}

fn with_cookie(admin: &Admin, mut response: Response<Body>, value: &str) -> Response<Body> {
    let cookie = format!("{}={value}; Path=/ui/; HttpOnly; SameSite=Strict", cookie_name(admin));
    response.headers_mut().insert(header::SET_COOKIE, visible(&cookie));
    response
}

/// So that signing in leads to no other site.
fn own_path(next: Option<&str>) -> &str {
    let is_own = |next: &&str| {
        next.starts_with("/ui/") && !next.contains("..") && next.bytes().all(|byte| byte.is_ascii_graphic())
    };
    next.filter(is_own).unwrap_or("/ui/")
}
