//! What one handler has stored for one container, within the container's limits.

use std::ops::Range;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use outbound_budget::{Memory, Reservation, Wait};
use outbound_message::{Body, Code, Problem};
use outbound_wasm::{Item, Storage, Task, Upload};

use super::{Condition, Container};
use crate::budgets::no_memory;
use crate::log::{self, Level};
use crate::random;
use crate::store::values::{Change, Owner, Refusal, SqliteValues, Values};

const CHUNK: usize = 256 * 1024;

#[derive(Clone)]
struct Shelf {
    container: Arc<Container>,
    owner: Arc<Owner>,
}

/// The chunks of a value that is still arriving. Whatever has not become a value goes with this.
struct Staging {
    shelf: Shelf,
    version: u64,
}

struct Reading {
    shelf: Shelf,
    version: u64,
    left: Range<u64>,
    next: Option<Task<'static, Option<Vec<u8>>>>,
    /// For the chunk that was read last.
    memory: Reservation,
}

impl Container {
    pub fn storage(self: &Arc<Self>, handler: &str) -> Box<dyn Storage> {
        let owner =
            Owner { container: self.identity.incarnation.clone(), handler: handler.to_owned() };
        Box::new(Shelf { container: self.clone(), owner: owner.into() })
    }

    /// What this fails to erase, the next start does.
    pub(super) fn erase_storage(&self) {
        if let Some(values) = self.gateway.values.lock().clone() {
            let incarnation = self.identity.incarnation.clone();
            tokio::task::spawn_blocking(move || values.erase(&incarnation));
        }
    }
}

impl Shelf {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Values, &Owner) -> anyhow::Result<T> + Send + 'static,
    ) -> Task<'static, T> {
        let Self { container, owner } = self.clone();
        let id = container.id.clone();
        let running = tokio::task::spawn_blocking(move || {
            anyhow::ensure!(!container.has_moved(), "the container has moved to another host");
            let values = match &mut *container.gateway.values.lock() {
                Some(values) => values.clone(),
                none => none.insert(Arc::new(SqliteValues::temporary()?)).clone(),
            };
            let done = work(&*values, &owner)?;
            // A write may have overtaken the deletion.
            if container.current().condition == Condition::Deleted {
                values.erase(&owner.container)?;
            }
            Ok(done)
        });
        Box::pin(async move {
            running.await.map_err(anyhow::Error::from).flatten().map_err(|error| {
                log::about(
                    &id,
                    Level::Error,
                    format_args!("cannot use the handlers' store: {error:#}"),
                );
                Code::StateUnwritable
                    .because("the store cannot be used just now; try again shortly")
            })
        })
    }

    async fn take_in(self, upload: Upload, mut body: Body) -> Result<Item, Problem> {
        let (version, limits) =
            ((u64::from_ne_bytes(random::bytes()) >> 11).max(1), self.container.gateway.limits);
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
                if let Some(most) = upload.max_size.filter(|most| size > *most) {
                    return Err(Code::TooLarge
                        .because(format_args!("a value here has at most {most} bytes")));
                } else if let Some(bound) = bounds[..2].iter().position(|bound| size > *bound) {
                    return Err(refused(Refusal::Bound(bound), bounds));
                }
                last.extend_from_slice(piece);
                if last.len() >= CHUNK {
                    staged.try_resize(staged.amount() + last.len()).map_err(|_| Code::TooLarge.because("there is no room for this upload beside the others (limits.heldBodiesMb, limits.hostHeldBodiesMb)"))?;
                    let (chunk, staging) = (
                        std::mem::take(&mut last),
                        Arc::clone(staging.get_or_insert_with(|| {
                            Arc::new(Staging { shelf: self.clone(), version })
                        })),
                    );
                    self.run(move |values, owner| {
                        values.stage(owner, staging.version, size - chunk.len() as u64, &chunk)
                    })
                    .await?;
                }
            }
        }
        let written_ms =
            (crate::clock::now().unix_timestamp_nanos() / 1_000_000).try_into().unwrap_or_default();
        let item = Item { key: upload.key, version, size, written_ms, metadata: upload.metadata };
        let changed = self.run(move |values, owner| {
            let (own, all) = values.usage(&owner.container)?;
            let total = (limits.host_store_mb.get() as usize) << 20;
            let share = own + outbound_budget::available(total, all as usize, own as usize) as u64;
            let bounds = [bounds[0], bounds[1].min(share), bounds[2]];
            let (_staging, change) = (
                staging,
                Change {
                    key: &item.key,
                    new: Some((&item, &last)),
                    if_version: upload.if_version,
                    bounds,
                },
            );
            Ok(values
                .change(owner, &change)?
                .map(|_| item)
                .map_err(|refusal| refused(refusal, bounds)))
        });
        changed.await?
    }
}

fn refused(refusal: Refusal, bounds: [u64; 3]) -> Problem {
    let full = |what: std::fmt::Arguments<'_>| {
        Code::StoreFull.because(format_args!("{what}; delete something first"))
    };
    match refusal {
        Refusal::Version => Code::StoreConflict
            .because("the key does not have the version that was expected; read it again"),
        Refusal::Bound(0) => full(format_args!("this store holds at most {} bytes", bounds[0])),
        Refusal::Bound(1) => full(format_args!(
            "this container may store {} MiB (limits.storeMb, limits.hostStoreMb)",
            bounds[1] >> 20
        )),
        Refusal::Bound(_) => {
            full(format_args!("this container may store {} keys (limits.storeKeys)", bounds[2]))
        }
    }
}

impl Storage for Shelf {
    fn find(&self, key: String) -> Task<'static, Option<Item>> {
        self.run(move |values, owner| values.find(owner, &key))
    }

    fn scan(&self, prefix: String, after: String, limit: u32) -> Task<'static, Vec<Item>> {
        self.run(move |values, owner| values.scan(owner, &prefix, &after, limit))
    }

    fn read(&self, item: &Item, left: Range<u64>) -> Body {
        let memory = Memory::current().buffer();
        Body::stream(Reading {
            shelf: self.clone(),
            version: item.version,
            left,
            next: None,
            memory,
        })
    }

    fn write(&self, upload: Upload, body: Body) -> Task<'static, Item> {
        Box::pin(self.clone().take_in(upload, body))
    }

    fn delete(&self, key: String, if_version: Option<u64>) -> Task<'static, bool> {
        let bounds = [0; 3];
        let changed = self.run(move |values, owner| {
            values.change(owner, &Change { key: &key, new: None, if_version, bounds })
        });
        Box::pin(async move { changed.await?.map_err(|refusal| refused(refusal, bounds)) })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // There is no runtime while the host shuts down, and the next one discards it.
        if tokio::runtime::Handle::try_current().is_ok() {
            let version = self.version;
            drop(self.shelf.run(move |values, owner| values.discard(owner, version)));
        }
    }
}

impl http_body::Body for Reading {
    type Data = Bytes;
    type Error = Problem;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Problem>>> {
        let Self { shelf, version, left, next, memory } = self.get_mut();
        if left.is_empty() {
            return Poll::Ready(None);
        }
        let size = (left.end - left.start).min(CHUNK as u64) as usize;
        ready!(memory.poll_resize(size, Wait::ForRelease, cx)).map_err(no_memory)?;
        let (version, offset) = (*version, left.start);
        let chunk = ready!(
            next.get_or_insert_with(
                || shelf.run(move |values, owner| values.read(owner, version, offset))
            )
            .as_mut()
            .poll(cx)
        );
        *next = None;
        let mut chunk = chunk?
            .filter(|chunk| !chunk.is_empty())
            .ok_or_else(|| Code::Body.because("the value was replaced while it was read"))?;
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
