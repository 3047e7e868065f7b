//! mimalloc, behind a few blocks that each thread keeps of each small size.
//!
//! mimalloc goes through all of a page before it uses a freed block again, so nearly every block that
//! it hands to a request has left the processor's cache. Here the one that was freed last comes first.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::null_mut;

use mimalloc::MiMalloc;

/// Sizes are rounded up to this, which is also the alignment.
const STEP: usize = 16;
const CLASSES: usize = 128;
const KEPT: u8 = 48;

pub struct Recycling;

/// Free blocks of one class. Each starts with the address of the next.
struct Stack {
    top: Cell<*mut u8>,
    count: Cell<u8>,
}

struct Stacks([Stack; CLASSES]);

// A handler's stack, with the host's calls on it, can be suspended on one thread and resumed on another. A
// function that this was inlined into would keep the first thread's address, and two threads would share the
// stacks. So each function that touches them is `#[inline(never)]`. Only an optimised build on several cores
// can show the fault, as `scripts/bench-console 20000 1 1` does.
thread_local! {
    static STACKS: Stacks = const {
        Stacks([const { Stack { top: Cell::new(null_mut()), count: Cell::new(0) } }; CLASSES])
    };
}

/// None for what is left to mimalloc.
fn class_of(layout: Layout) -> Option<usize> {
    Some(layout.size().saturating_sub(1) / STEP)
        .filter(|class| *class < CLASSES && layout.align() <= STEP)
}

fn layout_of(class: usize) -> Layout {
    // SAFETY: the alignment is a power of two, and the size a small multiple of it.
    unsafe { Layout::from_size_align_unchecked((class + 1) * STEP, STEP) }
}

impl Stack {
    fn pop(&self) -> Option<*mut u8> {
        self.count.set(self.count.get().checked_sub(1)?);
        // SAFETY: the stack was not empty, so `top` is a block that `push` wrote an address to.
        Some(self.top.replace(unsafe { self.top.get().cast::<*mut u8>().read() }))
    }

    /// Says whether there was room.
    ///
    /// # Safety
    ///
    /// `block` must be of this class, and no longer be used.
    unsafe fn push(&self, block: *mut u8) -> bool {
        let has_room = self.count.get() < KEPT;
        if has_room {
            // SAFETY: every class is large and aligned enough for an address.
            unsafe { block.cast::<*mut u8>().write(self.top.replace(block)) };
            self.count.set(self.count.get() + 1);
        }
        has_room
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        for (class, stack) in self.0.iter().enumerate() {
            while let Some(block) = stack.pop() {
                // SAFETY: it came from mimalloc with this layout.
                unsafe { MiMalloc.dealloc(block, layout_of(class)) };
            }
        }
    }
}

// SAFETY: a block that has a class always comes from mimalloc with the layout of that class, which covers
// every layout that maps to it, and it is in at most one stack while nobody uses it.
unsafe impl GlobalAlloc for Recycling {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = class_of(layout);
        let kept = class.and_then(|class| STACKS.try_with(|all| all.0[class].pop()).ok()?);
        // SAFETY: neither layout is empty.
        kept.unwrap_or_else(|| unsafe { MiMalloc.alloc(class.map_or(layout, layout_of)) })
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let class = class_of(layout);
        // SAFETY: the caller gives the block up, with the layout that it was made for.
        unsafe {
            if !class
                .is_some_and(|class| STACKS.try_with(|all| all.0[class].push(block)) == Ok(true))
            {
                MiMalloc.dealloc(block, class.map_or(layout, layout_of));
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`.
        unsafe { MiMalloc.alloc_zeroed(class_of(layout).map_or(layout, layout_of)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the block has `layout`, and that `size` makes a valid one.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, layout.align());
            match (class_of(layout), class_of(new)) {
                (None, None) => return MiMalloc.realloc(block, layout, size),
                (old, new) if old == new => return block,
                _ => {}
            }
            let moved = self.alloc(new);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    /// This test's own memory comes from the allocator.
    #[test]
    fn the_last_freed_comes_first_and_contents_outlast_every_change_of_size() {
        let place = |block: Vec<u8>| block.as_ptr().addr();
        assert_eq!(place(vec![1; 100]), place(vec![1; 110]));

        let expected = |length: usize| (0..length).map(|at| at as u8);
        let mut bytes = Vec::new();
        for length in (1..3000).chain((1..3000).rev()) {
            bytes.resize(length, (length - 1) as u8);
            bytes.shrink_to_fit();
            assert!(bytes.iter().copied().eq(expected(length)));
        }
        assert_eq!(std::thread::spawn(move || bytes).join().unwrap(), [0]);
    }
}
