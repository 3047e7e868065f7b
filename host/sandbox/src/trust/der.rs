//! Extracts DER certificates from a PEM bundle.

use memchr::memmem;
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::pem::parse_x509_pem;

/// Returns the certificates of a bundle, skipping corrupt ones. The rustls parser is constant-time,
/// to protect keys, which makes it too slow to run at every start.
pub fn certificates(pem: &[u8]) -> Vec<Vec<u8>> {
    let decode = |start: usize| {
        let der = parse_x509_pem(&pem[start..]).ok()?.1.contents;
        // Only the length is checked, because a client may accept a root that this parser does not.
        matches!(Any::from_der(&der), Ok(([], _))).then_some(der)
    };
    // Each block is parsed separately, so that a truncated block does not swallow the next one.
    memmem::find_iter(pem, "-----BEGIN CERTIFICATE-----").filter_map(decode).collect()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn corrupt_certificates_are_skipped() {
        let pem = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        let intact = certificates(pem.as_bytes()).remove(0);
        for end in 0..pem.find("-----END").unwrap() - 1 {
            let bundle = format!("{}\n{}", &pem[..end], pem.replace('\n', "\r\n"));
            assert_eq!(certificates(bundle.as_bytes()), [&*intact]);
        }
    }
}
