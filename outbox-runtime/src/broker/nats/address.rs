//! A `nats://` or `tls://` URL: its hosts, its login and the files that it names.

use std::collections::BTreeMap;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::broker::{bad_url, check_at_signs, pem};
use crate::{BrokerError, Error};

const PARAMETERS: [&str; 5] = ["creds", "cacertfile", "certfile", "keyfile", "replicas"];

pub(super) struct Address {
    /// They hold no login.
    pub hosts: Vec<ServerAddr>,
    /// For a new stream.
    pub replicas: Option<u8>,
    /// `USER:PASSWORD` or a token, still percent-encoded.
    login: Option<String>,
    parameters: BTreeMap<String, String>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let (scheme, rest) =
            (url.split_once("://")).ok_or_else(|| bad_url("write it as nats://HOST"))?;
        let (mut hosts, mut login) = (Vec::new(), None);
        let (mut parameters, start) = (BTreeMap::new(), format!("{scheme}://"));
        // NATS's own tools repeat the scheme and the login before each host.
        for part in rest.split(&start) {
            if part.contains("://") {
                return Err(bad_url("its hosts must all have the same scheme"));
            }
            check_at_signs(&format!("{start}{part}"))?;
            let part = part.trim_end_matches([',', ' ']);
            let (part, query) = part.split_once('?').unwrap_or((part, ""));
            parameters.extend(url::form_urlencoded::parse(query.as_bytes()).into_owned());
            let (named, names) = part.rsplit_once('@').unzip();
            if named.is_some_and(|named| *login.get_or_insert(named) != named) {
                return Err(bad_url("its hosts must all have the same login"));
            }
            for name in names.unwrap_or(part).split(',') {
                hosts.push(host(scheme, name)?);
            }
        }
        let replicas = parameters.get("replicas").map(|count| {
            let count = count.parse().ok().filter(|count| (1..=5).contains(count));
            count.ok_or_else(|| bad_url("replicas must be from 1 to 5"))
        });
        let address = Self {
            hosts,
            replicas: replicas.transpose()?,
            login: login.map(str::to_owned),
            parameters,
        };
        address.check_parameters()?;
        address.options()?;
        Ok(address)
    }

    fn check_parameters(&self) -> Result<(), Error> {
        let has = |name| self.parameters.contains_key(name);
        let mut names = self.parameters.keys();
        let reason = if let Some(unknown) = names.find(|it| !PARAMETERS.contains(&it.as_str())) {
            let known = PARAMETERS.join(", ");
            format!("it has the parameter {unknown:?}, and the known ones are {known}")
        } else if has("certfile") != has("keyfile") {
            "certfile and keyfile go together".into()
        } else if !self.hosts[0].tls_required() && (has("cacertfile") || has("certfile")) {
            "it names certificates, so it must start with tls://".into()
        } else if has("creds") && self.login.is_some() {
            "it has both a login and a credentials file".into()
        } else {
            return Ok(());
        };
        Err(bad_url(reason))
    }

    /// The files are read for each connection, so that renewed ones need no restart.
    pub fn options(&self) -> Result<ConnectOptions, BrokerError> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut options = match self.login.as_deref().map(|it| (it, it.split_once(':'))) {
            Some((_, Some((user, password)))) => {
                ConnectOptions::with_user_and_password(decode(user), decode(password))
            }
            Some((token, None)) => ConnectOptions::with_token(decode(token)),
            None => ConnectOptions::new(),
        };
        if let Some((path, text)) = self.file("creds", "NKEY SEED")? {
            options = options.credentials(&text).map_err(|_| {
                BrokerError::refusal(format!("creds {path:?} holds no valid JWT and seed"))
            })?;
        }
        if let Some((path, _)) = self.file("cacertfile", "CERTIFICATE")? {
            options = options.add_root_certificates(path.into());
        }
        let certificate = self.file("certfile", "CERTIFICATE")?;
        if let Some(((certificate, _), (key, _))) =
            certificate.zip(self.file("keyfile", "PRIVATE KEY")?)
        {
            options = options.add_client_certificate(certificate.into(), key.into());
        }
        Ok(options)
    }

    /// The path and the text of a file that must have a block with this label.
    fn file(&self, parameter: &str, label: &str) -> Result<Option<(&str, String)>, BrokerError> {
        let Some(path) = self.parameters.get(parameter) else {
            return Ok(None);
        };
        Ok(Some((path, pem::read(parameter, path, label)?)))
    }
}

/// The error does not quote it, since a URL that lacks its `@` has a password here.
fn host(scheme: &str, name: &str) -> Result<ServerAddr, Error> {
    let name = name.trim().trim_end_matches('/');
    let url = url::Url::parse(&format!("{}://{name}", scheme.to_ascii_lowercase())).ok();
    url.filter(|url| url.has_host() && url.path().is_empty() && url.fragment().is_none())
        .and_then(|url| ServerAddr::from_url(url).ok())
        .ok_or_else(|| bad_url("write each host as NAME or NAME:PORT, with no path"))
}
