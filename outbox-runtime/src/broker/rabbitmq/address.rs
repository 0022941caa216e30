//! An `amqp://` or `amqps://` URL, with its hosts and the TLS files that it names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};

use crate::Error;
use crate::broker::{BrokerError, bad_url, check_at_signs, pem};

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
    /// One for each host, of which there is at least one. They differ in nothing else.
    uris: Vec<AMQPUri>,
    /// The host to try first.
    first: Arc<AtomicUsize>,
    parameters: BTreeMap<String, String>,
}

/// One of an address's hosts.
#[derive(Clone)]
pub(super) struct Host {
    pub uri: AMQPUri,
    number: usize,
    first: Arc<AtomicUsize>,
}

impl Host {
    /// The next connection tries this host first.
    pub fn prefer(&self) {
        self.first.store(self.number, Ordering::Relaxed);
    }

    /// The next connection tries it last, since a node can take connections and yet serve none.
    pub fn avoid(&self) {
        let _ = (self.first).compare_exchange(
            self.number,
            self.number + 1,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
    }
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Error> {
        if url
            .split('?')
            .next()
            .is_some_and(|start| start.matches("://").count() > 1)
        {
            return Err(bad_url(
                "write several hosts as amqp://USER:PASSWORD@ONE,TWO/VHOST",
            ));
        }
        check_at_signs(url)?;
        let (scheme, rest) =
            (url.split_once("://")).ok_or_else(|| bad_url("write it as amqp://HOST"))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let uri = |host: &str| {
            if (host.trim().is_empty() || host.trim().starts_with(':')) && hosts.contains(',') {
                return Err(bad_url("its list of hosts has an empty entry"));
            }
            let mut uri: AMQPUri = format!("{scheme}://{login}{}{tail}", host.trim())
                .parse()
                .map_err(bad_url)?;
            if uri.vhost.is_empty() {
                // What someone who ends the URL with a slash means.
                uri.vhost = "/".into();
            }
            uri.query.heartbeat = uri.query.heartbeat.filter(|&s| s > 0).or(Some(HEARTBEAT));
            Ok(uri)
        };

        let query = url.split_once('?').map_or("", |(_, query)| query);
        let parameters = url::form_urlencoded::parse(query.as_bytes());
        let address = Self {
            uris: hosts.split(',').map(uri).collect::<Result<_, _>>()?,
            first: Arc::default(),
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
        if self.uris[0].scheme == AMQPScheme::AMQP && (has("cacertfile") || has("certfile")) {
            return Err(bad_url(
                "it names certificates, so it must start with amqps://",
            ));
        }
        Ok(())
    }

    pub fn vhost(&self) -> &str {
        &self.uris[0].vhost
    }

    /// In the order in which to try them.
    pub fn hosts(&self) -> Vec<Host> {
        let host = |(number, uri): (_, &AMQPUri)| Host {
            uri: uri.clone(),
            number,
            first: self.first.clone(),
        };
        let mut hosts = Vec::from_iter(self.uris.iter().enumerate().map(host));
        hosts.rotate_left(self.first.load(Ordering::Relaxed) % self.uris.len());
        hosts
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
        let path = self.parameters.get(parameter);
        path.map(|path| pem::read(parameter, path, label))
            .transpose()
    }
}
