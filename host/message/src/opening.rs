//! Tells HTTP and TLS from everything else by a connection's first bytes.

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// Longer than any registered method.
const MAX_METHOD: usize = 32;
/// A line that is longer has too long a target, which is for the HTTP server to say.
const MAX_LINE: usize = 65 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Tls,
    Http1,
    Http2,
    Other,
}

impl Opening {
    /// None while more bytes could still make it HTTP or TLS.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            // A handshake record, of SSL 3 or any TLS.
            [0x16] => return None,
            [0x16, 0x03, ..] => return Some(Self::Tls),
            _ if bytes.starts_with(HTTP2_PREFACE) => return Some(Self::Http2),
            _ if HTTP2_PREFACE.starts_with(bytes) => return None,
            _ => {}
        }
        let mut request = httparse::Request::new(&mut []);
        let parsed = request.parse(bytes);
        match (request.version, request.method) {
            // The rest is for the HTTP server to judge, and to answer with a status.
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
    fn no_prefix_of_a_real_opening_is_misjudged() {
        let openings: [(&[u8], _); 11] = [
            (b"GET /@scope%2fname?a=b HTTP/1.1\r\nHost: a.test\r\n\r\n", Opening::Http1),
            (b"\r\nPROPFIND http://a.test/ HTTP/1.0\r\n\r\n", Opening::Http1),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Opening::Http2),
            (b"\x16\x03\x01\x02\x00\x01", Opening::Tls),
            (b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", Opening::Other),
            (b"SSH-2.0-Go\r\n", Opening::Other),
            (b"\x00\x00\x00\x08\x04\xd2\x16\x2f", Opening::Other),
            (b"*1\r\n$4\r\nPING\r\n", Opening::Other),
            (b"GET key\r\n", Opening::Other),
            (b"OPTIONS rtsp://a.test RTSP/1.0\r\n", Opening::Other),
            (b"0032git-upload-pack /project.git\0host=a.test\0", Opening::Other),
        ];
        for (opening, expected) in openings {
            assert_eq!(Opening::of(opening), Some(expected), "{}", opening.escape_ascii());
            for length in 1..opening.len() {
                assert!(
                    Opening::of(&opening[..length]).is_none_or(|early| early == expected),
                    "{}",
                    opening[..length].escape_ascii()
                );
            }
        }
    }
}
