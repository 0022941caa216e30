//! An `amqp://` or `amqps://` URL, with the TLS files that it names.

use std::collections::BTreeMap;
use std::fmt;

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};

use crate::Error;
use crate::broker::{BrokerError, bad_url, check_at_signs};
use crate::text::printable;

/// A silent link is noticed after about two of these, in seconds. RabbitMQ's own default is 60.
const HEARTBEAT: u16 = 10;

const PARAMETERS: [&str; 6] = [
    "cacertfile",
    "certfile",
    "keyfile",
    "auth_mechanism",
    "heartbeat",
    "connection_timeout",
];

pub(super) struct Address {
    pub uri: AMQPUri,
    parameters: BTreeMap<String, String>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Error> {
        check_at_signs(url)?;
        let mut uri: AMQPUri = url.parse().map_err(bad_url)?;
        if uri.vhost.is_empty() {
            // What someone who ends the URL with a slash means.
            uri.vhost = "/".into();
        }
        uri.query.heartbeat = uri.query.heartbeat.filter(|&s| s > 0).or(Some(HEARTBEAT));

        let query = url.split_once('?').map_or("", |(_, query)| query);
        let parameters = url::form_urlencoded::parse(query.as_bytes());
        let address = Self {
            uri,
            parameters: parameters.into_owned().collect(),
        };
        address.check_parameters()?;
        address.tls()?;
        Ok(address)
    }

    fn check_parameters(&self) -> Result<(), Error> {
        let mut names = self.parameters.keys();
        if let Some(unknown) = names.find(|name| !PARAMETERS.contains(&name.as_str())) {
            let known = PARAMETERS.join(", ");
            return Err(bad_url(format!(
                "it has the parameter {unknown:?}, and the known ones are {known}"
            )));
        }
        let has = |name| self.parameters.contains_key(name);
        if has("certfile") != has("keyfile") {
            return Err(bad_url("certfile and keyfile go together"));
        }
        if self.uri.scheme == AMQPScheme::AMQP && (has("cacertfile") || has("certfile")) {
            return Err(bad_url(
                "it names certificates, so it must start with amqps://",
            ));
        }
        Ok(())
    }

    pub fn vhost(&self) -> &str {
        &self.uri.vhost
    }

    /// The files are read for each connection, so that renewed certificates need no restart.
    pub fn tls(&self) -> Result<OwnedTLSConfig, BrokerError> {
        let certificate = self.pem("certfile", "CERTIFICATE")?;
        let key = self.pem("keyfile", "PRIVATE KEY")?;
        Ok(OwnedTLSConfig {
            cert_chain: self.pem("cacertfile", "CERTIFICATE")?,
            identity: certificate.zip(key).map(|(pem, key)| OwnedIdentity::PKCS8 {
                pem: pem.into(),
                key: key.into(),
            }),
        })
    }

    fn pem(&self, parameter: &str, label: &str) -> Result<Option<String>, BrokerError> {
        let Some(path) = self.parameters.get(parameter) else {
            return Ok(None);
        };
        let refuse = |why: String| BrokerError::refusal(format!("{parameter} {path:?} {why}"));
        let bytes = std::fs::read(path).map_err(|e| refuse(format!("cannot be read: {e}")))?;
        let text = String::from_utf8_lossy(&bytes);
        if !text.contains(&format!("{label}-----")) || text.contains("ENCRYPTED") {
            return Err(refuse(format!("holds no unencrypted {label} in PEM form")));
        }
        Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = &self.uri.authority;
        write!(f, "RabbitMQ at {}:{}", printable(&at.host), at.port)
    }
}
