//! What is wrong with a certificate that the other side has shown, where rustls's words do not say.

use std::error::Error;

use rustls::CertificateError;

/// None if `error` is about something else, or if the issuer is simply unknown.
pub(crate) fn certificate_advice(error: &(dyn Error + 'static)) -> Option<&'static str> {
    let rustls::Error::InvalidCertificate(fault) = rustls_error(error)? else {
        return None;
    };
    match fault {
        CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. } => {
            Some(
                "its certificate is outside its dates; have it renewed, or correct this machine's clock",
            )
        }
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => Some(
            "its certificate has no subjectAltName, and a common name does not count; \
             have it made again with `-addext subjectAltName=DNS:NAME`",
        ),
        CertificateError::Other(other)
            if matches!(
                other.0.downcast_ref(),
                Some(webpki::Error::CaUsedAsEndEntity)
            ) =>
        {
            Some(
                "its certificate is marked as a CA, which is the default of `openssl req -x509`; have it made again \
                 with `-addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:NAME`",
            )
        }
        _ => None,
    }
}

/// The `source` of an I/O error skips the error that it wraps.
pub(super) fn rustls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    std::iter::successors(Some(error), |error| (*error).source()).find_map(|error| {
        error
            .downcast_ref::<std::io::Error>()?
            .get_ref()?
            .downcast_ref()
    })
}
