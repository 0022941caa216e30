//! Who may see the dashboard, and which requests may change something.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use crate::Error;

const SHORTEST_TOKEN: usize = 16;

/// The header with which an open page asks for its update.
const REFRESH: &str = "outbox-refresh";

/// Sent with every answer. The page may load only from where it came, and nothing may frame it.
const PROTECTIONS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Who may use a [dashboard](crate::Monitor::dashboard), which shows payloads and can discard events.
///
/// Under every choice, a change that another site asks a browser for is refused.
#[derive(Clone)]
pub struct Access(Rule);

#[derive(Clone)]
enum Rule {
    Loopback,
    Nobody,
    Token(String),
    Delegated,
}

impl Access {
    /// Anyone on this machine, given the address that the server listens on. If that is not a
    /// loopback address then nobody, and the page says that it needs a token.
    pub fn local(listening_on: SocketAddr) -> Self {
        Self(match listening_on.ip().to_canonical().is_loopback() {
            true => Rule::Loopback,
            false => Rule::Nobody,
        })
    }

    /// Whoever has the token, on any address. A browser asks for it as a password, with any user
    /// name. A script can also send `Authorization: Bearer TOKEN`.
    ///
    /// It must be at least 16 characters of visible ASCII. Space around it is ignored.
    pub fn token(token: &str) -> Result<Self, Error> {
        let token = token.trim();
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let reason = "it must be at least 16 characters of visible ASCII, such as the output of `openssl rand -hex 16`";
            return Err(Error::setting("the dashboard's token", reason));
        }
        Ok(Self(Rule::Token(token.to_owned())))
    }

    /// Whoever gets past the login that your service puts in front of the router. **Without such a
    /// login, that is everyone.**
    pub fn delegated() -> Self {
        Self(Rule::Delegated)
    }

    /// Whether it lets nobody in.
    #[doc(hidden)]
    pub fn is_closed(&self) -> bool {
        matches!(self.0, Rule::Nobody)
    }

    fn check(&self, request: &Request) -> Result<(), Refusal> {
        match &self.0 {
            Rule::Nobody => return Err(Refusal::NeedsToken),
            Rule::Loopback if !is_local(request) => return Err(Refusal::NotLocal),
            Rule::Token(token) if !presents(request, token) => {
                let has_logged_in = text(request, "authorization").is_some();
                return Err(match has_logged_in && text(request, REFRESH).is_some() {
                    true => Refusal::ChangedToken,
                    false => Refusal::WrongToken,
                });
            }
            Rule::Loopback | Rule::Token(_) | Rule::Delegated => {}
        }
        match request.method().is_safe() || is_same_origin(request) {
            true => Ok(()),
            false => Err(Refusal::CrossSite),
        }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Rule::Loopback => "Access(loopback)",
            Rule::Nobody => "Access(nobody)",
            Rule::Token(_) => "Access(token)",
            Rule::Delegated => "Access(delegated)",
        })
    }
}

pub(super) async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    let mut response = match access.check(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let protections = PROTECTIONS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(protections);
    response
}

enum Refusal {
    NeedsToken,
    NotLocal,
    WrongToken,
    ChangedToken,
    CrossSite,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let reason = match self {
            Self::WrongToken => {
                let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"outbox\"")];
                let help = "The dashboard needs its token: as the password, with any user name, or as a Bearer token.\n";
                return (StatusCode::UNAUTHORIZED, challenge, help).into_response();
            }
            // With no challenge, for which the browser would prompt every few seconds.
            Self::ChangedToken => {
                let help = "The token has changed. Reload the page, and give the new one.\n";
                return (StatusCode::UNAUTHORIZED, help).into_response();
            }
            Self::NeedsToken => {
                "The dashboard is off, because this server listens beyond loopback and has no token. \
                 Give it one: OUTBOX_TOKEN, or `Access::token` in a service.\n"
            }
            Self::NotLocal => {
                "Without a token the dashboard answers only as localhost, 127.0.0.1 or [::1], and through no proxy. \
                 Give it one: OUTBOX_TOKEN, or `Access::token` in a service.\n"
            }
            Self::CrossSite => "This change was asked for by another site, and was not made.\n",
        };
        (StatusCode::FORBIDDEN, reason).into_response()
    }
}

fn text<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    let value = request.headers().get(name)?;
    Some(value.to_str().unwrap_or_default())
}

/// HTTP/2 has the host in the URI.
fn host(request: &Request) -> Option<&str> {
    text(request, "host").or(request.uri().authority().map(Authority::as_str))
}

/// A page whose name was rebound to 127.0.0.1 still sends that name, and a proxy on this machine
/// brings requests from anywhere.
fn is_local(request: &Request) -> bool {
    let Some(authority) = host(request).and_then(|host| host.parse::<Authority>().ok()) else {
        return false;
    };
    let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
    let named_locally = authority.host().eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback());
    let forwarded = [
        "forwarded",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-real-ip",
    ];
    named_locally && forwarded.iter().all(|name| text(request, name).is_none())
}

fn presents(request: &Request, token: &str) -> bool {
    let matches = |given: &[u8]| bool::from(given.trim_ascii().ct_eq(token.as_bytes()));
    match text(request, "authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") => matches(given.as_bytes()),
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("basic") => {
            let login = BASE64_STANDARD.decode(given.trim()).unwrap_or_default();
            login
                .splitn(2, |&byte| byte == b':')
                .nth(1)
                .is_some_and(matches)
        }
        _ => false,
    }
}

/// Browsers send `Sec-Fetch-Site` to HTTPS and loopback, and `Origin` with every POST. A request
/// with neither comes from a script, which no other site can steer.
fn is_same_origin(request: &Request) -> bool {
    match (text(request, "sec-fetch-site"), text(request, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin
            .split_once("://")
            .zip(host(request))
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host)),
        (None, None) => true,
    }
}
