//! Chooses the flow-control window for an HTTP/2 stream from an origin.
//!
//! All streams of a connection have the same window, so each size uses separate connections.

use outbound_budget::{Memory, Reservation};

/// Each window size, and the quarters of the container's optional memory that may be in use for a stream to get it.
const SIZES: [(u32, usize); 3] = [(2 << 20, 2), (256 << 10, 3), (64 << 10, 4)];
/// The window that a stream gets when no optional memory is left.
const SMALLEST: u32 = 16 << 10;
pub(super) const LARGEST: u32 = SIZES[0].0;

/// One stream's window, and the memory reserved for it.
pub(super) struct Window {
    pub size: u32,
    pub memory: Reservation,
}

impl Window {
    pub fn reserve() -> Self {
        let memory = Memory::current();
        let optional = memory.optional();
        let allowed =
            |(_, quarters): &&(u32, usize)| optional.used() < optional.limit() / 4 * quarters;
        let reserve = |&(size, _): &(u32, usize)| {
            Some(Self { size, memory: optional.try_reserve(size as usize).ok()? })
        };
        SIZES.iter().filter(allowed).find_map(reserve).unwrap_or_else(|| {
            let mut memory = memory.required().reservation();
            memory.force_resize(SMALLEST as usize);
            Self { size: SMALLEST, memory }
        })
    }
}

#[cfg(test)]
mod tests {
    use outbound_budget::MemoryBudget;

    use super::*;

    #[test]
    fn windows_shrink_for_the_container_that_has_many_and_not_for_its_neighbour() {
        let budget = MemoryBudget::new(1536 << 20);
        Memory::set_current(Some(budget.account(384 << 20)));
        let windows: Vec<_> = (0..1000).map(|_| Window::reserve()).collect();
        let counts: Vec<_> = windows.chunk_by(|a, b| a.size == b.size).map(<[_]>::len).collect();
        assert_eq!(counts, [32, 128, 512, 328]);
        Memory::set_current(Some(budget.account(384 << 20)));
        assert_eq!(Window::reserve().size, LARGEST);
    }
}
