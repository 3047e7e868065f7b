//! One handler's key-value store for one container, subject to the container's limits.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use outbound_budget::{Memory, Reservation, Wait};
use outbound_common::random;
use outbound_message::{Body, Code, PolledFrame, Problem};
use outbound_store::SqliteValues;
use outbound_store::values::{ValueChange, ValueOwner, ValueRefusal, Values};
use outbound_wasm::{CallerFuture, Storage, StoredItem, WriteOptions};
use tracing::error;

use super::{Container, Lifecycle};
use crate::budgets::no_memory;

const CHUNK: usize = 256 * 1024;

#[derive(Clone)]
struct HandlerStorage {
    container: Arc<Container>,
    owner: Arc<ValueOwner>,
}

/// The chunks of a value that is being uploaded. Dropping this discards them, unless the value was committed.
struct StagedChunks {
    storage: HandlerStorage,
    version: u64,
}

struct ValueReader {
    storage: HandlerStorage,
    version: u64,
    left: Range<u64>,
    next: Option<CallerFuture<'static, Option<Vec<u8>>>>,
    /// Covers the most recently read chunk.
    memory: Reservation,
}

impl Container {
    pub fn storage(self: &Arc<Self>, handler: &str) -> Box<dyn Storage> {
        let owner = ValueOwner {
            container: self.identity.incarnation.clone(),
            handler: handler.to_owned(),
        };
        Box::new(HandlerStorage { container: self.clone(), owner: owner.into() })
    }

    /// If this fails, the values are erased at the next start.
    pub(super) fn erase_storage(&self) {
        if let Some(values) = self.services.values.get().cloned() {
            let incarnation = self.identity.incarnation.clone();
            tokio::spawn(async move { values.erase(&incarnation).await });
        }
    }
}

impl HandlerStorage {
    /// Runs `work` in a task, so that it completes even if the request is cancelled.
    fn run<T: Send + 'static, F: Future<Output = anyhow::Result<T>> + Send>(
        &self,
        work: impl FnOnce(Arc<dyn Values>, Arc<ValueOwner>) -> F + Send + 'static,
    ) -> CallerFuture<'static, T> {
        let Self { container, owner } = self.clone();
        let id = container.id.clone();
        let running = tokio::spawn(async move {
            anyhow::ensure!(!container.has_moved(), "the container has moved to another server");
            let temporary = || async {
                anyhow::Ok(
                    Arc::new(tokio::task::spawn_blocking(SqliteValues::temporary).await??) as _
                )
            };
            let values = container.services.values.get_or_try_init(temporary).await?;
            let done = work(values.clone(), owner.clone()).await?;
            // A write may have raced with the container's deletion.
            if container.current().lifecycle == Lifecycle::Deleted {
                values.erase(&owner.container).await?;
            }
            Ok(done)
        });
        Box::pin(async move {
            running.await.map_err(anyhow::Error::from).flatten().map_err(|error| {
                error!(container = %id, "cannot use the handlers' store: {error:#}");
                Code::StateUnwritable
                    .because("the store cannot be used just now; try again shortly")
            })
        })
    }

    async fn receive_value(
        self,
        upload: WriteOptions,
        mut body: Body,
    ) -> Result<StoredItem, Problem> {
        let (version, limits) =
            ((u64::from_ne_bytes(random::bytes()) >> 11).max(1), self.container.services.limits);
        let bounds = [
            upload.quota.unwrap_or(u64::MAX),
            u64::from(limits.store_mb.get()) << 20,
            limits.store_keys.get().into(),
        ];
        let (mut size, mut last, mut staging) = (0, Vec::new(), None);
        let mut staged = self.container.held_bodies.bytes.reservation();
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(Problem::unreadable_body)?.into_data().unwrap_or_default();
            for piece in data.chunks(CHUNK) {
                size += piece.len() as u64;
                if let Some(limit) = upload.max_size.filter(|limit| size > *limit) {
                    return Err(Code::BodyTooLarge
                        .because(format_args!("a value here has at most {limit} bytes")));
                } else if let Some(bound) = bounds[..2].iter().position(|bound| size > *bound) {
                    return Err(refusal_problem(ValueRefusal::Limit(bound), bounds));
                }
                last.extend_from_slice(piece);
                if last.len() >= CHUNK {
                    staged.try_resize(staged.amount() + last.len()).map_err(|_| Code::BodyTooLarge.because("there is no room for this upload while others are in progress (limits.heldBodiesMb, limits.hostHeldBodiesMb)"))?;
                    let (chunk, staging) = (
                        std::mem::take(&mut last),
                        Arc::clone(staging.get_or_insert_with(|| {
                            Arc::new(StagedChunks { storage: self.clone(), version })
                        })),
                    );
                    self.run(async move |values, owner| {
                        values.stage(owner, staging.version, size - chunk.len() as u64, chunk).await
                    })
                    .await?;
                }
            }
        }
        let written_ms = (outbound_common::clock::now().unix_timestamp_nanos() / 1_000_000)
            .try_into()
            .unwrap_or_default();
        let item =
            StoredItem { key: upload.key, version, size, written_ms, metadata: upload.metadata };
        let changed = self.run(async move |values, owner| {
            let (own, all) = values.usage(owner.container.clone()).await?;
            let total = (limits.host_store_mb.get() as usize) << 20;
            let share = own + outbound_budget::available(total, all as usize, own as usize) as u64;
            let bounds = [bounds[0], bounds[1].min(share), bounds[2]];
            let (_staging, change) = (
                staging,
                ValueChange {
                    key: item.key.clone(),
                    new: Some((item.clone(), last)),
                    if_version: upload.if_version,
                    limits: bounds,
                },
            );
            Ok(values
                .change(owner, change)
                .await?
                .map(|_| item)
                .map_err(|refusal| refusal_problem(refusal, bounds)))
        });
        changed.await?
    }
}

fn refusal_problem(refusal: ValueRefusal, bounds: [u64; 3]) -> Problem {
    let full = |what: std::fmt::Arguments<'_>| {
        Code::StoreFull.because(format_args!("{what}; delete something first"))
    };
    match refusal {
        ValueRefusal::Version => Code::StoreConflict
            .because("the key does not have the version that was expected; read it again"),
        ValueRefusal::Limit(0) => {
            full(format_args!("this store holds at most {} bytes", bounds[0]))
        }
        ValueRefusal::Limit(1) => full(format_args!(
            "this container may store {} MiB (limits.storeMb, limits.hostStoreMb)",
            bounds[1] >> 20
        )),
        ValueRefusal::Limit(_) => {
            full(format_args!("this container may store {} keys (limits.storeKeys)", bounds[2]))
        }
    }
}

impl Storage for HandlerStorage {
    fn find(&self, key: String) -> CallerFuture<'static, Option<StoredItem>> {
        self.run(async move |values, owner| values.find(owner, key).await)
    }

    fn scan(
        &self,
        prefix: String,
        after: String,
        limit: u32,
    ) -> CallerFuture<'static, Vec<StoredItem>> {
        self.run(async move |values, owner| values.scan(owner, prefix, after, limit).await)
    }

    fn read(&self, item: &StoredItem, left: Range<u64>) -> Body {
        let memory = Memory::current().buffer();
        Body::stream(ValueReader {
            storage: self.clone(),
            version: item.version,
            left,
            next: None,
            memory,
        })
    }

    fn write(&self, upload: WriteOptions, body: Body) -> CallerFuture<'static, StoredItem> {
        Box::pin(self.clone().receive_value(upload, body))
    }

    fn delete(&self, key: String, if_version: Option<u64>) -> CallerFuture<'static, bool> {
        let bounds = [0; 3];
        let changed = self.run(async move |values, owner| {
            values.change(owner, ValueChange { key, new: None, if_version, limits: bounds }).await
        });
        Box::pin(async move { changed.await?.map_err(|refusal| refusal_problem(refusal, bounds)) })
    }
}

impl Drop for StagedChunks {
    fn drop(&mut self) {
        // There is no runtime during shutdown. The next start discards the chunks instead.
        if tokio::runtime::Handle::try_current().is_ok() {
            let version = self.version;
            drop(self.storage.run(async move |values, owner| values.discard(owner, version).await));
        }
    }
}

impl http_body::Body for ValueReader {
    type Data = Bytes;
    type Error = Problem;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<Problem> {
        let Self { storage, version, left, next, memory } = self.get_mut();
        if left.is_empty() {
            return Poll::Ready(None);
        }
        let size = (left.end - left.start).min(CHUNK as u64) as usize;
        ready!(memory.poll_resize(size, Wait::ForRelease, cx)).map_err(no_memory)?;
        let (version, offset) = (*version, left.start);
        let chunk = ready!(
            next.get_or_insert_with(|| storage
                .run(async move |values, owner| values.read(owner, version, offset).await))
                .as_mut()
                .poll(cx)
        );
        *next = None;
        let mut chunk = chunk?
            .filter(|chunk| !chunk.is_empty())
            .ok_or_else(|| Code::BodyError.because("the value was replaced while it was read"))?;
        chunk.truncate((left.end - left.start).try_into().unwrap_or(usize::MAX));
        left.start += chunk.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(chunk.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.left.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left.end - self.left.start)
    }
}
