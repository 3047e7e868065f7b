//! The header of an HTTP/2 frame (RFC 9113, section 4.1).

/// The length of what a client sends before its first frame.
pub(super) const PREFACE: usize = 24;
pub(super) const DATA: u8 = 0x0;
pub(super) const HEADERS: u8 = 0x1;
pub(super) const PUSH_PROMISE: u8 = 0x5;
pub(super) const CONTINUATION: u8 = 0x9;
pub(super) const END_HEADERS: u8 = 0x4;

#[derive(Clone, Copy)]
pub(super) struct FrameHeader {
    /// The length of the payload.
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

impl FrameHeader {
    pub const LENGTH: usize = 9;

    pub fn at(input: &[u8]) -> Option<Self> {
        let [a, b, c, kind, flags, s0, s1, s2, s3] = *input.first_chunk()?;
        let (length, stream) = ([0, a, b, c], [s0 & 0x7f, s1, s2, s3]);
        Some(Self {
            length: u32::from_be_bytes(length) as usize,
            kind,
            flags,
            stream: u32::from_be_bytes(stream),
        })
    }

    pub fn to_bytes(self) -> [u8; Self::LENGTH] {
        let ([_, a, b, c], [s0, s1, s2, s3]) =
            ((self.length as u32).to_be_bytes(), self.stream.to_be_bytes());
        [a, b, c, self.kind, self.flags, s0, s1, s2, s3]
    }
}
