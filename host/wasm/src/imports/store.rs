//! The `store` interface.

use http_body_util::BodyExt;
use outbound_message::{Body, Code, Problem};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Reader, Reply, invalid};
use crate::bindings::{http, store};
use crate::caller::{Item, Storage, Task, Upload};
use crate::state::State;

const MAX_KEY: usize = 1024;
const MAX_METADATA: usize = 4096;
const MAX_GOTTEN: u64 = 4 << 20;
const MAX_SCANNED: u32 = 1000;
/// How often `get` starts again on a value that is replaced while it reads.
const ATTEMPTS: usize = 100;

type ItemHandle = Resource<store::Item>;
type UploadHandle = Resource<store::Upload>;

impl State {
    /// The disk is no more the handler's fault than the network is.
    async fn with_storage<T>(
        &mut self,
        key: &str,
        work: impl FnOnce(Box<dyn Storage>) -> Task<'static, T>,
    ) -> Result<Result<T, Problem>> {
        let storage = self.check_no_view().and(check_key(key)).and(self.caller()?.storage());
        let _waiting = self.signals.network_wait();
        Ok(async { work(storage?).await }.await)
    }

    fn hand_out(&mut self, item: Item) -> Result<ItemHandle> {
        self.budget.spend_for_call(item.key.len() + item.metadata.len())?;
        self.handles.insert(item)
    }
}

fn check_key(key: &str) -> Result<(), Problem> {
    (1..=MAX_KEY)
        .contains(&key.len())
        .then_some(())
        .ok_or_else(|| invalid("a key of the store has 1 to 1,024 bytes"))
}

async fn whole(storage: Box<dyn Storage>, key: String) -> Result<Option<Vec<u8>>, Problem> {
    for _ in 0..ATTEMPTS {
        let Some(item) = storage.find(key.clone()).await? else { return Ok(None) };
        if item.size > MAX_GOTTEN {
            return Err(Code::TooLarge.because("the value has more than 4 MiB; read it as a body"));
        } else if let Ok(value) = storage.read(&item, 0..item.size).collect().await {
            return Ok(Some(value.to_bytes().into()));
        }
    }
    Err(Code::Body.because("the stored value cannot be read"))
}

impl store::Host for State {
    async fn get(&mut self, key: String) -> Reply<Option<Vec<u8>>> {
        let value =
            self.with_storage(&key, |storage| Box::pin(whole(storage, key.clone()))).await?;
        self.reply(value)
    }

    async fn put(&mut self, key: String, value: Vec<u8>) -> Reply<()> {
        let (upload, body) =
            (Upload { key: key.clone(), ..Upload::default() }, self.budget.hold(value)?.into());
        let written = self.with_storage(&key, |storage| storage.write(upload, body)).await?;
        self.reply(written.map(drop))
    }

    async fn find(&mut self, key: String) -> Reply<Option<ItemHandle>> {
        let found =
            or_reply!(self, self.with_storage(&key, |storage| storage.find(key.clone())).await?);
        found.map(|item| self.hand_out(item)).transpose().map(Ok)
    }

    async fn delete(&mut self, key: String, if_version: Option<u64>) -> Reply<bool> {
        let was_there =
            self.with_storage(&key, |storage| storage.delete(key.clone(), if_version)).await?;
        self.reply(was_there)
    }

    async fn scan(&mut self, prefix: String, after: String, limit: u32) -> Reply<Vec<ItemHandle>> {
        let scan = |storage: Box<dyn Storage>| storage.scan(prefix, after, limit.min(MAX_SCANNED));
        let items = or_reply!(self, self.with_storage("any", scan).await?);
        items.into_iter().map(|item| self.hand_out(item)).collect::<Result<_>>().map(Ok)
    }
}

impl store::HostItem for State {
    fn key(&mut self, handle: ItemHandle) -> Result<String> {
        Ok(self.handles.get(&handle)?.key.clone())
    }

    fn size(&mut self, handle: ItemHandle) -> Result<u64> {
        Ok(self.handles.get(&handle)?.size)
    }

    fn version(&mut self, handle: ItemHandle) -> Result<u64> {
        Ok(self.handles.get(&handle)?.version)
    }

    fn written_ms(&mut self, handle: ItemHandle) -> Result<u64> {
        Ok(self.handles.get(&handle)?.written_ms)
    }

    fn metadata(&mut self, handle: ItemHandle) -> Result<String> {
        Ok(self.handles.get(&handle)?.metadata.clone())
    }

    fn read(
        &mut self,
        handle: ItemHandle,
        offset: u64,
        length: Option<u64>,
    ) -> Result<Resource<http::Body>> {
        let (storage, item) = (self.caller()?.storage()?, self.handles.get(&handle)?);
        let end = offset.saturating_add(length.unwrap_or(u64::MAX)).min(item.size);
        let body = storage.read(item, offset.min(end)..end);
        self.handles.insert(Reader::of(body))
    }

    fn drop(&mut self, handle: ItemHandle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}

impl store::HostUpload for State {
    fn new(&mut self, key: String) -> Result<UploadHandle> {
        self.budget.spend_for_call(key.len())?;
        self.handles.insert(Upload { key, ..Upload::default() })
    }

    fn metadata(&mut self, handle: UploadHandle, text: String) -> Result<()> {
        self.budget.spend_for_call(text.len())?;
        self.handles.get(&handle).map(|upload| upload.metadata = text)
    }

    fn if_version(&mut self, handle: UploadHandle, version: u64) -> Result<()> {
        self.handles.get(&handle).map(|upload| upload.if_version = Some(version))
    }

    fn max_size(&mut self, handle: UploadHandle, bytes: u64) -> Result<()> {
        self.handles.get(&handle).map(|upload| upload.max_size = Some(bytes))
    }

    fn quota(&mut self, handle: UploadHandle, bytes: u64) -> Result<()> {
        self.handles.get(&handle).map(|upload| upload.quota = Some(bytes))
    }

    async fn finish(
        &mut self,
        handle: UploadHandle,
        body: Option<Resource<http::Body>>,
    ) -> Reply<ItemHandle> {
        let (upload, body) = (
            self.handles.take(handle)?,
            body.map(|body| self.handles.take(body)).transpose()?.unwrap_or_default(),
        );
        or_reply!(self, self.check_no_view().and(check_key(&upload.key)));
        if upload.metadata.len() > MAX_METADATA {
            return self.reply(Err(invalid("metadata has at most 4,096 bytes")));
        }
        let storage = or_reply!(self, self.caller()?.storage());
        // A pipe of its own that it has not finished never ends.
        let _waiting = (!body.is_made_by(&self.signals)).then(|| self.signals.network_wait());
        let item = or_reply!(self, storage.write(upload, Body::stream(body)).await);
        self.hand_out(item).map(Ok)
    }

    fn drop(&mut self, handle: UploadHandle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}
