//! Accounts for the input that the h2 crate buffers for a connection, and stops reading while memory is exhausted.
//!
//! Flow control does not bound that memory: it ignores unfinished heads, and a one-byte frame costs hundreds of bytes.
//! h2 does not report its usage, so this module parses the frame headers too.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use outbound_budget::{Memory, Reservation, Wait};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frames::{CONTINUATION, DATA, END_HEADERS, FrameHeader, HEADERS, PREFACE, PUSH_PROMISE};

/// The memory that h2 uses for a frame in addition to its payload.
pub(crate) const FRAME_COST: usize = 320;
/// The memory for h2's own buffers and tables.
const CONNECTION_COST: usize = 32 << 10;
/// The bytes that a connection may buffer without a reservation, so that it can always carry small requests.
const UNRESERVED_BYTES: usize = 16 << 10;
/// If a stream's window is already reserved, only frames below this size are charged.
const SMALL_FRAME: usize = 1024;

/// One byte of HPACK can encode an entire header line, which takes about this many bytes once decoded.
const HEAD_EXPANSION: usize = 80;

#[derive(Clone, Copy, PartialEq)]
pub enum PeerKind {
    Client,
    /// Each stream from an origin already has a reservation for its window.
    Origin,
}

pub struct Metered<S> {
    stream: S,
    meter: Meter,
    /// The partly read frame header, and the number of bytes to skip before it.
    header: Vec<u8>,
    skipped: usize,
    _fixed: Reservation,
}

#[derive(Clone)]
pub struct Meter(Arc<Mutex<BufferedInput>>);

/// Charges for one stream's frames until they are consumed, or this is dropped.
pub struct StreamMeter {
    meter: Meter,
    id: u32,
}

struct BufferedInput {
    peer: PeerKind,
    /// The cost of each buffered frame by stream, and the total.
    frames: HashMap<u32, VecDeque<u32>>,
    total: usize,
    /// A stream up to this ID that is not in `frames` has ended, and h2 discards its frames.
    last_stream: u32,
    /// The cost of the head that is arriving, and whether its last frame has begun.
    head: (usize, bool),
    /// The most that a head can cost, because h2 drops header lines beyond its limit.
    largest_head: usize,
    /// The newest stream that has a head, the number of such streams, and how many of them h2 has processed.
    newest_stream: u32,
    heads: u64,
    processed_heads: u64,
    memory: Reservation,
    reader: Option<Waker>,
}

impl<S> Metered<S> {
    pub fn new(stream: S, peer: PeerKind, head_limit: usize) -> (Self, Meter) {
        let memory = Memory::current();
        let mut fixed = memory.required().reservation();
        fixed.force_resize(CONNECTION_COST);
        let meter = Meter(Arc::new(Mutex::new(BufferedInput {
            peer,
            frames: HashMap::new(),
            total: 0,
            last_stream: 0,
            head: (0, false),
            largest_head: head_limit * 5 / 2,
            newest_stream: 0,
            heads: 0,
            processed_heads: 0,
            memory: memory.buffer(),
            reader: None,
        })));
        let skipped = if peer == PeerKind::Client { PREFACE } else { 0 };
        (Self { stream, meter: meter.clone(), header: Vec::new(), skipped, _fixed: fixed }, meter)
    }

    fn count(&mut self, mut input: &[u8]) {
        let mut held = self.meter.0.lock();
        loop {
            let skipped = self.skipped.min(input.len());
            (self.skipped, input) = (self.skipped - skipped, &input[skipped..]);
            if self.skipped == 0 && held.head.1 {
                held.head = (0, false);
            }
            let (start, rest) =
                input.split_at(input.len().min(FrameHeader::LENGTH - self.header.len()));
            self.header.extend_from_slice(start);
            let Some(FrameHeader { length, kind, flags, stream }) = FrameHeader::at(&self.header)
            else {
                return;
            };
            self.header.clear();
            (self.skipped, input) = (length, rest);
            if kind == HEADERS && stream > held.newest_stream {
                (held.newest_stream, held.heads) = (stream, held.heads + 1);
            }
            match kind {
                DATA => held.add(stream, length),
                HEADERS | PUSH_PROMISE | CONTINUATION => {
                    let is_last = flags & END_HEADERS != 0;
                    let cost = self.skipped * if is_last { 1 } else { HEAD_EXPANSION };
                    held.head = (held.largest_head.min(held.head.0 + cost), is_last);
                }
                _ => {}
            }
        }
    }
}

impl Meter {
    pub fn stream(&self, id: h2::StreamId) -> StreamMeter {
        self.open(id.as_u32())
    }

    /// How many requests h2 has either queued or refused. It does not report those that it refuses.
    pub fn processed_requests(&self) -> u64 {
        self.0.lock().processed_heads
    }

    fn open(&self, id: u32) -> StreamMeter {
        let mut held = self.0.lock();
        // Any skipped stream IDs were refused by h2.
        let passed = held.last_stream + 1..id;
        if held.peer == PeerKind::Client && passed.len() > 1 {
            let refused = held.frames.extract_if(|stream, _| passed.contains(stream));
            let cost: usize = refused.flat_map(|(_, costs)| costs).map(|cost| cost as usize).sum();
            held.release(cost);
        }
        held.last_stream = held.last_stream.max(id);
        held.frames.entry(id).or_default();
        StreamMeter { meter: self.clone(), id }
    }
}

impl StreamMeter {
    /// Call this when the stream's next frame has been consumed.
    pub fn taken(&self) {
        let mut held = self.meter.0.lock();
        let cost = held.frames.get_mut(&self.id).and_then(VecDeque::pop_front);
        held.release(cost.unwrap_or(0) as usize);
    }
}

impl Drop for StreamMeter {
    fn drop(&mut self) {
        let mut held = self.meter.0.lock();
        let costs = held.frames.remove(&self.id).unwrap_or_default();
        held.release(costs.iter().map(|cost| *cost as usize).sum());
    }
}

impl BufferedInput {
    fn add(&mut self, stream: u32, length: usize) {
        if length == 0 || stream <= self.last_stream && !self.frames.contains_key(&stream) {
            return;
        }
        let cost = match self.peer {
            PeerKind::Client => FRAME_COST + length,
            PeerKind::Origin if length < SMALL_FRAME => FRAME_COST,
            PeerKind::Origin => 0,
        };
        self.frames.entry(stream).or_default().push_back(cost as u32);
        self.total += cost;
    }

    fn release(&mut self, cost: usize) {
        self.total -= cost;
        self.memory.shrink_to(self.to_reserve());
        if let Some(reader) = self.reader.take_if(|_| cost > 0) {
            reader.wake();
        }
    }

    fn to_reserve(&self) -> usize {
        (self.total + self.head.0).saturating_sub(UNRESERVED_BYTES)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        {
            let mut held = self.meter.0.lock();
            // h2 reads again only after it has processed every complete frame.
            if held.head.0 == 0 {
                held.processed_heads = held.heads;
            }
            let needed = held.to_reserve();
            if held.memory.poll_resize(needed, Wait::ForRelease, cx)?.is_pending() {
                held.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.count(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    crate::pass_writes::pass_writes_to!(|this| &mut this.stream);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use outbound_budget::MemoryBudget;
    use tokio::io::AsyncReadExt;
    use tokio::time::timeout;

    use super::*;

    fn frame(kind: u8, flags: u8, stream: u32, length: usize) -> Vec<u8> {
        let (header, payload) = ((length as u32).to_be_bytes(), vec![0; length]);
        [&header[1..], &[kind, flags], &stream.to_be_bytes(), &payload].concat()
    }

    /// Returns whether it reached the end of the input.
    async fn read(stream: &mut Metered<&[u8]>) -> bool {
        let reading = async { while stream.read(&mut [0; 7]).await.unwrap() > 0 {} };
        timeout(Duration::from_secs(1), reading).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn tiny_frames_are_read_only_as_fast_as_they_are_taken() {
        let budget = MemoryBudget::new(30 << 20);
        Memory::set_current(Some(budget.account(3 << 20)));
        let input = frame(DATA, 0, 1, 1).repeat(10_000);
        let (mut stream, meter) = Metered::new(&input[..], PeerKind::Origin, 0);
        let body = meter.open(1);
        assert!(!read(&mut stream).await);
        assert!((1 << 20..2 << 20).contains(&budget.used()));
        (0..5000).for_each(|_| body.taken());
        assert!(read(&mut stream).await);
        drop(body);
        assert_eq!(budget.used(), CONNECTION_COST);
    }

    #[tokio::test(start_paused = true)]
    async fn the_frames_of_a_refused_stream_count_only_until_a_later_one_is_taken() {
        let budget = MemoryBudget::new(30 << 20);
        Memory::set_current(Some(budget.account(3 << 20)));
        let input = [vec![0; PREFACE], frame(DATA, 0, 1, 2 * UNRESERVED_BYTES)].concat();
        let (mut stream, meter) = Metered::new(&input[..], PeerKind::Client, 0);
        assert!(read(&mut stream).await);
        assert!(budget.used() > CONNECTION_COST);
        let _next = meter.open(3);
        assert_eq!(budget.used(), CONNECTION_COST);
    }

    #[tokio::test(start_paused = true)]
    async fn a_head_counts_until_it_is_complete_and_an_ended_stream_not_at_all() {
        let budget = MemoryBudget::new(30 << 20);
        Memory::set_current(Some(budget.account(3 << 20)));
        let unfinished =
            [vec![0; PREFACE], frame(HEADERS, 0, 3, 1000), frame(CONTINUATION, 0, 3, 500)].concat();
        let (mut stream, meter) = Metered::new(&unfinished[..], PeerKind::Client, 1 << 20);
        assert!(read(&mut stream).await);
        assert_eq!(budget.used(), CONNECTION_COST + 1500 * HEAD_EXPANSION - UNRESERVED_BYTES);

        drop(meter.open(1));
        let rest =
            [frame(CONTINUATION, END_HEADERS, 3, 1), frame(DATA, 0, 1, 2 * UNRESERVED_BYTES)]
                .concat();
        stream.stream = &rest;
        assert!(read(&mut stream).await);
        assert_eq!(budget.used(), CONNECTION_COST);
    }
}
