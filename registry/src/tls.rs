//! Which servers are trusted: those of the system's authorities, and of any that the user's variables name.

use std::{error::Error as StdError, io, sync::Arc};

use mlpkg_index::{Context, Error, Result, text};
use mlpkg_system::network;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use rustls_platform_verifier::Verifier;

const HINT: &str = "if that is your site's own CA, add it to the system's store, or name its file in SSL_CERT_FILE";

#[allow(deprecated, reason = "the other provider needs CMake and NASM to build")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn install() {
    // It fails only when already installed.
    let _ = provider().install_default();
}

pub(crate) fn named_authorities() -> Result<Vec<CertificateDer<'static>>> {
    let mut all = Vec::new();
    for file in network::authority_files() {
        let read = CertificateDer::pem_file_iter(&file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        all.extend(read.context(|| format!("cannot read the certificates in {}", file.display()))?);
    }
    Ok(all)
}

pub(crate) fn config() -> Result<ClientConfig> {
    let provider = Arc::new(provider());
    let verifier = Verifier::new_with_extra_roots(named_authorities()?, provider.clone())?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(IssuerNaming(verifier))).with_no_client_auth())
}

/// The error to report, if `error` comes from a certificate that was refused.
pub(crate) fn refusal(error: &(dyn StdError + 'static)) -> Option<Error> {
    match (error.downcast_ref::<rustls::Error>(), error.downcast_ref::<io::Error>()) {
        (Some(rustls::Error::InvalidCertificate(CertificateError::Other(why))), _) => {
            Some(Error::failed(why).hint(HINT))
        }
        (Some(why @ rustls::Error::InvalidCertificate(_)), _) => {
            Some(Error::failed(why).hint("check the URL and this machine's clock, or tell the server's operator"))
        }
        (_, Some(wrapper)) => refusal(wrapper.get_ref()?),
        _ => refusal(error.source()?),
    }
}

/// The platform's verifier, which does not say whom it did not know.
#[derive(Debug)]
struct IssuerNaming(Verifier);

/// The strings in DER, as a distinguished name has them.
fn strings_in(mut der: &[u8]) -> Vec<String> {
    const CONSTRUCTED: u8 = 0x20;
    const OBJECT_ID: u8 = 6;
    let mut strings = Vec::new();
    while let [tag, length, rest @ ..] = der {
        let width = if length & 0x80 == 0 { 0 } else { usize::from(length & 0x7f) };
        let Some((digits, rest)) = rest.split_at_checked(width) else { break };
        let long = digits.iter().fold(0, |sum: usize, digit| sum << 8 | usize::from(*digit));
        let length = if width == 0 { usize::from(*length) } else { long };
        // Going on inside a set or a sequence meets all its members, and then what follows it.
        let skipped = if tag & CONSTRUCTED == 0 { length } else { 0 };
        let Some((value, rest)) = rest.split_at_checked(skipped) else { break };
        if !value.is_empty() && *tag != OBJECT_ID {
            strings.push(String::from_utf8_lossy(value).into_owned());
        }
        der = rest;
    }
    strings
}

impl ServerCertVerifier for IssuerNaming {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verdict = self.0.verify_server_cert(own, chain, name, ocsp, now);
        if let Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) = verdict
            && let Ok(top) = webpki::EndEntityCert::try_from(chain.last().unwrap_or(own))
        {
            let issuer = text::list(strings_in(top.issuer()));
            let why =
                io::Error::other(format!("its certificate is from `{issuer}`, which this machine does not trust"));
            return Err(CertificateError::Other(OtherError(Arc::new(why))).into());
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_strings_wherever_it_is_cut() {
        let name =
            b"\x31\x0b\x30\x09\x06\x03\x55\x04\x0a\x13\x02Co\x31\x81\x0c\x30\x0a\x06\x03\x55\x04\x03\x0c\x81\x02CA";
        assert_eq!(strings_in(name), ["Co", "CA"]);
        for end in 0..name.len() {
            assert!(strings_in(&name[..end]).len() < 2);
        }
    }
}
