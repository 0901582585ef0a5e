//! Verifies the server's certificate. rustls validates the chain; this adds the cases in which libpq differs from it.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, TbsCertificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    /// The root certificates and a verifier for them. Without roots, any certificate is accepted.
    trust: Option<(Vec<CertificateDer<'static>>, Arc<WebPkiServerVerifier>)>,
    verifies_name: bool,
}

impl Verifier {
    pub(super) fn new(
        provider: &Arc<CryptoProvider>,
        roots: Option<Vec<CertificateDer<'static>>>,
        revocation_lists: Vec<CertificateRevocationListDer<'static>>,
        verifies_name: bool,
    ) -> Result<Self, String> {
        let trust = roots.map(|roots| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
            let verifier = builder.with_crls(revocation_lists).enforce_revocation_expiration().build();
            verifier.map(|verifier| (roots, verifier))
        });
        let trust = trust.transpose().map_err(|error| format!("{error}; check `sslrootcert` and `sslcrl`"))?;
        Ok(Self { algorithms: provider.signature_verification_algorithms, trust, verifies_name })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((roots, chain_verifier)) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let fields = parse_certificate(certificate)?;
        if fields.issuer == fields.subject && roots.contains(certificate) {
            // A self-signed certificate is its own root. rustls rejects it if it is marked as a CA, as OpenSSL's are.
            check_validity(&fields, now)?;
        } else if fields.version != Version::V3 {
            return Err(Error::General(
                "the server's certificate is X.509 version 1, which cannot be verified; issue it again with a \
                 subjectAltName extension"
                    .into(),
            ));
        } else {
            // rustls checks the name last, so these two errors imply a valid chain.
            match chain_verifier.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
                Ok(_)
                | Err(Error::InvalidCertificate(
                    CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
                )) => {}
                Err(error) => return Err(error),
            }
        }
        if self.verifies_name && !matches_common_name(&fields, name) {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let public_key = get_public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&public_key).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &get_public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Unlike rustls's parser, this accepts version 1 certificates.
pub(super) fn get_public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let encoded = parse_certificate(certificate)?.subject_public_key_info.to_der();
    Ok(encoded.map_err(|_| CertificateError::BadEncoding)?.into())
}

fn parse_certificate(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, Error> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate)
}

fn check_validity(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// libpq compares the common name only if the certificate has no alternative name of the same type as `name`.
fn matches_common_name(fields: &TbsCertificate, name: &ServerName<'_>) -> bool {
    let Ok(extension) = fields.get::<SubjectAltName>() else { return false };
    let has_alternative_name = extension.iter().flat_map(|(_, names)| &names.0).any(|alternative| {
        matches!(
            (alternative, name),
            (GeneralName::DnsName(_), ServerName::DnsName(_)) | (GeneralName::IpAddress(_), ServerName::IpAddress(_))
        )
    });
    let mut attributes = fields.subject.0.iter().flat_map(|attributes| attributes.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    let pattern = common_name.and_then(|attribute| str::from_utf8(attribute.value.value()).ok());
    !has_alternative_name && pattern.is_some_and(|pattern| matches_pattern(pattern, &name.to_str()))
}

/// A leading `*` matches exactly one label.
fn matches_pattern(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(expected_domain), Some((_, domain))) => domain.eq_ignore_ascii_case(expected_domain),
        _ => name.eq_ignore_ascii_case(pattern),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_matches_exactly_one_label() {
        assert!(matches_pattern("*.Example.test", "db.example.test"));
        for name in ["example.test", "a.db.example.test", "db.example.test.other", "test"] {
            assert!(!matches_pattern("*.example.test", name), "{name}");
        }
    }
}
