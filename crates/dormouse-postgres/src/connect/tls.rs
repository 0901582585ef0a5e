//! Loads the certificate files and performs the TLS handshake.

use std::sync::{Arc, LazyLock};

use ring::digest;
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::TlsConnector;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912;

use super::error::ConnectError;
use super::settings::{Host, PemSource, Roots, Settings, SslMode, TlsSettings};
use super::verifier::{Verifier, get_public_key};
use super::wire::Stream;

const ALPN_PROTOCOL: &[u8] = b"postgresql";

#[expect(deprecated, reason = "sqlx uses ring already, and the other provider needs a long build of C")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| rustls::crypto::ring::default_provider().into());

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// Returns the encrypted stream, and the hash of the server's certificate for channel binding.
pub(super) async fn start_tls(
    stream: Stream,
    settings: &TlsSettings,
    host: &Host,
) -> Result<(Stream, Option<Vec<u8>>), ConnectError> {
    // The files are read for each connection, so a renewed certificate takes effect without a restart.
    let config = create_config(settings).map_err(ConnectError::permanent)?;
    let name =
        if host.name.is_empty() { host.address.map(ServerName::from) } else { host.name.clone().try_into().ok() };
    let name = match name {
        Some(name) => name,
        None if settings.mode == SslMode::VerifyFull => {
            return Err(ConnectError::permanent(
                "`host` is not a valid DNS name, which `sslmode=verify-full` requires",
            ));
        }
        // The name is not verified, and an IP address is not sent.
        None => std::net::Ipv4Addr::UNSPECIFIED.into(),
    };
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    let stream = handshake.map_err(ConnectError::from).map_err(|mut error| {
        if settings.is_direct {
            error.message += "; direct `sslnegotiation` requires PostgreSQL 17 or later";
        }
        error
    })?;
    let connection = stream.get_ref().1;
    if settings.is_direct && connection.alpn_protocol() != Some(ALPN_PROTOCOL) {
        return Err(ConnectError::permanent("`sslnegotiation` is `direct`, but the server did not negotiate ALPN"));
    }
    let certificate_hash = connection.peer_certificates().and_then(|chain| hash_certificate(chain.first()?));
    Ok((Box::new(stream), certificate_hash))
}

/// Reports an unusable file when the store opens. Otherwise `sslmode=prefer` would hide it by connecting without TLS.
pub(crate) fn check_tls_files(settings: &Settings) -> Result<(), String> {
    if settings.may_use_tls() { create_config(&settings.tls).map(drop) } else { Ok(()) }
}

fn create_config(settings: &TlsSettings) -> Result<ClientConfig, String> {
    let roots = match &settings.roots {
        Some(Roots::System) => Some(SYSTEM_ROOTS.clone()),
        Some(Roots::Pem(source)) => Some(read_objects(source, "certificate")?),
        None if settings.mode >= SslMode::VerifyCa => {
            return Err("`sslmode` requires root certificates, but `sslrootcert` is not set and \
                        ~/.postgresql/root.crt does not exist; set `sslrootcert` to the file of the server's \
                        certificate authority, or write `sslmode=verify-full&sslrootcert=system` to trust the \
                        system's roots"
                .into());
        }
        None => None,
    };
    let revocation_lists = match (&roots, &settings.revocation_lists) {
        (Some(_), Some(source)) => read_objects(source, "certificate revocation list")?,
        _ => Vec::new(),
    };
    let verifier = Verifier::new(&PROVIDER, roots, revocation_lists, settings.mode == SslMode::VerifyFull)?;
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&settings.versions)
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &settings.client_certificate {
        Some((certificate, key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(load_client_key(certificate, key)?)))
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = settings.sends_server_name;
    config.alpn_protocols = vec![ALPN_PROTOCOL.to_vec()];
    Ok(config)
}

/// The parser's errors are not shown, because they quote lines of a file that may contain a key.
fn read_objects<T: PemObject>(source: &PemSource, kind: &str) -> Result<Vec<T>, String> {
    let objects = T::pem_slice_iter(&source.read_bytes()?).collect::<Result<Vec<_>, _>>().ok();
    objects
        .filter(|objects| !objects.is_empty())
        .ok_or_else(|| format!("{source} contains no valid {kind} in PEM format"))
}

fn load_client_key(certificate: &PemSource, key: &PemSource) -> Result<CertifiedKey, String> {
    let chain: Vec<CertificateDer<'_>> = read_objects(certificate, "certificate")?;
    let bytes = key.read_bytes()?;
    let private_key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| bytes.try_into().ok());
    let signing_key =
        private_key.and_then(|key| PROVIDER.key_provider.load_private_key(key).ok()).ok_or_else(|| {
            format!("{key} contains no supported private key; if it is encrypted, decrypt it with `openssl pkey`")
        })?;
    // rustls's own comparison rejects the version 1 certificates that `openssl x509 -req` issues.
    if signing_key.public_key() != get_public_key(&chain[0]).ok() {
        return Err(format!("{key} does not match {certificate}"));
    }
    Ok(CertifiedKey::new(chain, signing_key))
}

/// Computes `tls-server-end-point` (RFC 5929, section 4.1), whose hash function is that of the certificate's signature.
fn hash_certificate(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let algorithm = match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        rfc5912::MD_5_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_1_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
        | rfc5912::ECDSA_WITH_SHA_256 => &digest::SHA256,
        rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => &digest::SHA384,
        rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}
