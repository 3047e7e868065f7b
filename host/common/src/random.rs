//! Randomness from the operating system.

use aws_lc_rs::rand::{SecureRandom, SystemRandom};

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel provides random bytes");
    bytes
}

/// `N` random bytes, as `2 * N` hexadecimal digits.
pub fn hex<const N: usize>() -> String {
    crate::crypto::hex(&bytes::<N>())
}
