//! As much of certificates' encodings as the stores need.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::{memchr, memmem};

/// The fields by which a certificate is looked up, each with its tag and length.
pub struct Names<'a> {
    pub serial: &'a [u8],
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
}

impl<'a> Names<'a> {
    /// Of a certificate of version 3.
    pub fn of(mut certificate: &'a [u8]) -> Option<Self> {
        let (_, mut signed) = take(&mut certificate)?;
        let (_, mut fields) = take(&mut signed)?;
        let [_version, serial, _algorithm, issuer, _validity, subject] =
            std::array::from_fn(|_| Some(take(&mut fields)?.0));
        Some(Self { serial: serial?, issuer: issuer?, subject: subject? })
    }
}

/// The certificates of a bundle, without any that is damaged. The parser of rustls takes constant
/// time, for the sake of keys, which is too long for every start.
pub fn certificates(pem: &[u8]) -> Vec<Vec<u8>> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    let decode = |start: usize| {
        let rest = &pem[start + BEGIN.len()..];
        let lines = str::from_utf8(&rest[..memchr(b'-', rest)?]).ok()?;
        let der = STANDARD.decode(lines.lines().collect::<String>()).ok()?;
        (take(&mut &*der)?.0.len() == der.len()).then_some(der)
    };
    memmem::find_iter(pem, BEGIN).filter_map(decode).collect()
}

/// Takes one element off `input`, and returns it whole and its content.
fn take<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (start, length) = match **input {
        [_, short @ ..=0x7f, ..] => (2, usize::from(short)),
        [_, 0x81, long, ..] => (3, usize::from(long)),
        [_, 0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
        _ => return None,
    };
    let whole = input.split_off(..start + length)?;
    Some((whole, &whole[start..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ca::Authority;

    #[test]
    fn what_is_damaged_is_left_out() {
        let authority = Authority::generate().unwrap();
        let pem = authority.pem();
        let whole = certificates(pem.as_bytes()).remove(0);
        for end in 0..pem.find("-----END").unwrap() - 1 {
            let bundle = format!("{}\n{}", &pem[..end], pem.replace('\n', "\r\n"));
            assert_eq!(certificates(bundle.as_bytes()), [&*whole]);
        }
        assert!(Names::of(&whole).is_some_and(|names| names.issuer == names.subject));
        assert!((0..whole.len()).all(|end| Names::of(&whole[..end]).is_none()));
    }
}
