//! Where the shared servers are, and variations of a URL.

use url::Url;
use uuid::Uuid;

/// Reads a variable that `tests/run` sets.
pub(crate) fn shared(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| {
        panic!("this test needs a server, and {variable} is not set: use tests/run")
    })
}

/// A name for a database or virtual host that no other test has.
pub(crate) fn fresh_name() -> String {
    format!("test_{}", Uuid::new_v4().simple())
}

pub(crate) fn parse(url: &str) -> Url {
    Url::parse(url).unwrap_or_else(|error| panic!("{url} is not a URL: {error}"))
}

pub(crate) fn with_path(url: &str, path: &str) -> String {
    let mut url = parse(url);
    url.set_path(path);
    url.into()
}

/// The password in `url`, to check that it reaches no log or error.
pub fn password_of(url: &str) -> String {
    let url = parse(url);
    url.password().expect("the URL has a password").to_owned()
}

/// `url` with another password.
pub fn with_password(url: &str, password: &str) -> String {
    let mut url = parse(url);
    url.set_password(Some(password))
        .expect("the URL has a host");
    url.into()
}

/// `url` with another host. A server's certificate is valid for `localhost`, but not `127.0.0.1`.
pub fn with_host(url: &str, host: &str) -> String {
    let mut url = parse(url);
    url.set_host(Some(host)).expect("the host is valid");
    url.into()
}
