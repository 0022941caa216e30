//! A socket to PostgreSQL with the settings of the outbox's pool, over TLS if those ask for it.
//!
//! pgwire-replication's own client would link a second cryptography provider beside ring.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use pgwire_replication::protocol::framing::write_ssl_request;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use url::Url;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for S {}

/// `url` has the pool's files. What waiting cannot mend is `InvalidData`, as rustls has it.
pub(super) async fn connect(pool: &PgConnectOptions, url: &Url) -> io::Result<Box<dyn Socket>> {
    let (host, port) = (pool.get_host().trim_matches(['[', ']']), pool.get_port());
    #[cfg(unix)]
    if let Some(folder) = pool
        .get_socket()
        .cloned()
        .or(host.starts_with('/').then(|| host.into()))
    {
        let path = folder.join(format!(".s.PGSQL.{port}"));
        return Ok(Box::new(tokio::net::UnixStream::connect(path).await?));
    }
    let (mut tcp, mode) = (TcpStream::connect((host, port)).await?, pool.get_ssl_mode());
    tcp.set_nodelay(true)?;
    if matches!(mode, PgSslMode::Disable | PgSslMode::Allow) {
        return Ok(Box::new(tcp));
    }
    write_ssl_request(&mut tcp)
        .await
        .map_err(io::Error::other)?;
    match (tcp.read_u8().await?, mode) {
        (b'S', _) => {}
        (_, PgSslMode::Prefer) => return Ok(Box::new(tcp)),
        _ => return Err(invalid("the server does not offer TLS")),
    }
    let connector = TlsConnector::from(Arc::new(config(mode, url).map_err(invalid)?));
    let name = ServerName::try_from(host.to_owned()).map_err(invalid)?;
    Ok(Box::new(connector.connect(name, tcp).await?))
}

type AnyError = Box<dyn std::error::Error + Send + Sync>;

fn invalid(cause: impl Into<AnyError>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

fn config(mode: PgSslMode, url: &Url) -> Result<ClientConfig, AnyError> {
    let pem = |setting: &str| {
        let (_, value) = url.query_pairs().find(|(name, _)| name == setting)?;
        let read =
            |path| std::fs::read(path).map_err(|error| format!("cannot read {setting}: {error}"));
        Some(
            value
                .strip_prefix("file: ")
                .map_or(Ok(value.as_bytes().into()), read),
        )
    };
    let certificates =
        |pem: Vec<u8>| CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
    // The pool trusts the named authority beside the system's or Mozilla's, by a feature of sqlx.
    let mut roots = RootCertStore::empty();
    if let Some(pem) = pem("sslrootcert").transpose()?
        && roots.add_parsable_certificates(certificates(pem)?).0 == 0
    {
        return Err("sslrootcert holds no certificate in PEM form".into());
    }
    roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "ring is the one provider that we link")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let strict =
        WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { mode, strict }));
    Ok(match (pem("sslcert"), pem("sslkey")) {
        (Some(chain), Some(key)) => config
            .with_client_auth_cert(certificates(chain?)?, PrivateKeyDer::from_pem_slice(&key?)?)?,
        (None, None) => config.with_no_client_auth(),
        _ => return Err("sslcert and sslkey go together".into()),
    })
}

/// Checks as much of the server's certificate as `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    mode: PgSslMode,
    strict: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match (
            self.mode,
            self.strict.verify_server_cert(own, chain, name, ocsp, now),
        ) {
            // The name is checked last, so the chain has passed.
            (
                PgSslMode::VerifyCa,
                Err(rustls::Error::InvalidCertificate(
                    NotValidForName | NotValidForNameContext { .. },
                )),
            )
            | (PgSslMode::Prefer | PgSslMode::Require, _) => Ok(ServerCertVerified::assertion()),
            (_, verified) => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}
