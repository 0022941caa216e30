//! A private certificate authority for TLS tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use tempfile::TempDir;

use crate::process::unblock;
use crate::server::script;

/// An authority, a server certificate valid for `localhost` only, and a client certificate, in PEM files.
///
/// Each set has a new authority: generate a second for one that the server or the client does not trust.
#[derive(Clone, Debug)]
pub struct Certificates(Arc<TempDir>);

impl Certificates {
    /// Makes a new authority and its certificates.
    pub async fn generate() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let mut command = script("certificates");
        command.arg(folder.path());
        unblock(command).await;
        Self(Arc::new(folder))
    }

    /// Makes the server's certificate one that is valid for `127.0.0.1` only.
    pub fn for_address(self) -> Self {
        for kind in ["pem", "key"] {
            let [from, to] = ["address", "server"].map(|name| format!("{name}.{kind}"));
            fs::rename(self.folder().join(from), self.folder().join(to)).expect("it was generated");
        }
        self
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    /// The authority's certificate.
    pub fn ca(&self) -> PathBuf {
        self.folder().join("ca.pem")
    }

    /// The client's certificate.
    pub fn client_cert(&self) -> PathBuf {
        self.folder().join("client.pem")
    }

    /// The client's private key, in PKCS#8.
    pub fn client_key(&self) -> PathBuf {
        self.folder().join("client.key")
    }

    /// Settings for a lapin client that trusts this authority and presents the client certificate.
    pub fn amqp_config(&self) -> OwnedTLSConfig {
        let read = |path| fs::read_to_string(path).expect("the file was generated");
        OwnedTLSConfig {
            identity: Some(OwnedIdentity::PKCS8 {
                pem: read(self.client_cert()).into(),
                key: read(self.client_key()).into(),
            }),
            cert_chain: Some(read(self.ca())),
        }
    }
}
