//! Detects HTTP and TLS from a connection's first bytes.

/// The ports on which a client probably speaks HTTP or HTTPS.
pub const WEB_PORTS: [u16; 4] = [80, 443, 8080, 8443];

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// Longer than any registered method.
const MAX_METHOD: usize = 32;
/// A longer request line is treated as HTTP, so that the HTTP parser reports that the target is too
/// long.
const MAX_LINE: usize = 65 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SniffedProtocol {
    Tls,
    Http1,
    Http2,
    Other,
}

impl SniffedProtocol {
    /// Returns `None` if more bytes are needed to decide.
    pub fn detect(bytes: &[u8]) -> Option<Self> {
        match bytes {
            // A handshake record of SSL 3 or any TLS version.
            [0x16] => return None,
            [0x16, 0x03, ..] => return Some(Self::Tls),
            _ if bytes.starts_with(HTTP2_PREFACE) => return Some(Self::Http2),
            _ if HTTP2_PREFACE.starts_with(bytes) => return None,
            _ => {}
        }
        // `httparse` refuses a target that is not UTF-8.
        let text = String::from_utf8_lossy(bytes);
        let mut request = httparse::Request::new(&mut []);
        let parsed = request.parse(text.as_bytes());
        match (request.version, request.method) {
            // The HTTP parser checks the rest, and responds with an error status if it is invalid.
            (Some(_), _) => Some(Self::Http1),
            (None, None) if bytes.trim_ascii_start().len() > MAX_METHOD => Some(Self::Other),
            _ if parsed.is_err() => Some(Self::Other),
            _ => (bytes.len() > MAX_LINE).then_some(Self::Http1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_prefix_is_detected_as_the_wrong_protocol() {
        let cases: [(&[u8], _); 12] = [
            (b"GET /@scope%2fname?a=b HTTP/1.1\r\nHost: a.test\r\n\r\n", SniffedProtocol::Http1),
            (b"\r\nPROPFIND http://a.test/ HTTP/1.0\r\n\r\n", SniffedProtocol::Http1),
            (b"GET /?q=<\xe9> HTTP/1.1\r\n", SniffedProtocol::Http1),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", SniffedProtocol::Http2),
            (b"\x16\x03\x01\x02\x00\x01", SniffedProtocol::Tls),
            (b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", SniffedProtocol::Other),
            (b"SSH-2.0-Go\r\n", SniffedProtocol::Other),
            (b"\x00\x00\x00\x08\x04\xd2\x16\x2f", SniffedProtocol::Other),
            (b"*1\r\n$4\r\nPING\r\n", SniffedProtocol::Other),
            (b"GET key\r\n", SniffedProtocol::Other),
            (b"OPTIONS rtsp://a.test RTSP/1.0\r\n", SniffedProtocol::Other),
            (b"0032git-upload-pack /project.git\0host=a.test\0", SniffedProtocol::Other),
        ];
        for (bytes, expected) in cases {
            assert_eq!(SniffedProtocol::detect(bytes), Some(expected), "{}", bytes.escape_ascii());
            for length in 1..bytes.len() {
                assert!(
                    SniffedProtocol::detect(&bytes[..length]).is_none_or(|early| early == expected),
                    "{}",
                    bytes[..length].escape_ascii()
                );
            }
        }
    }
}
