//! The `store` interface.

use http_body_util::BodyExt;
use outbound_message::{Body, Code, Problem};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Reply, invalid};
use crate::bindings::{http, store};
use crate::body::BodyReader;
use crate::caller::{CallerFuture, Storage, StoredItem, WriteOptions};
use crate::state::InstanceState;

const MAX_KEY: usize = 1024;
const MAX_METADATA: usize = 4096;
const MAX_GET_BYTES: u64 = 4 << 20;
const MAX_SCAN_ITEMS: u32 = 1000;
/// How many times `get` tries to read a value that is being replaced concurrently.
const GET_ATTEMPTS: usize = 100;

type ItemHandle = Resource<store::Item>;
type UploadHandle = Resource<store::Upload>;

impl InstanceState {
    /// Runs a storage operation. Like a network wait, it does not count against the handler's wait
    /// limit.
    async fn with_storage<T>(
        &mut self,
        key: &str,
        work: impl FnOnce(Box<dyn Storage>) -> CallerFuture<'static, T>,
    ) -> Result<Result<T, Problem>> {
        let storage = self.check_no_view().and(check_key(key)).and(self.caller()?.storage());
        let _waiting = self.signals.network_wait();
        Ok(async { work(storage?).await }.await)
    }

    fn insert_item(&mut self, item: StoredItem) -> Result<ItemHandle> {
        self.budget.charge_for_call(item.key.len() + item.metadata.len())?;
        self.handles.insert(item)
    }
}

fn check_key(key: &str) -> Result<(), Problem> {
    (1..=MAX_KEY)
        .contains(&key.len())
        .then_some(())
        .ok_or_else(|| invalid("a store key must be 1 to 1,024 bytes long"))
}

async fn read_value(storage: Box<dyn Storage>, key: String) -> Result<Option<Vec<u8>>, Problem> {
    for _ in 0..GET_ATTEMPTS {
        let Some(item) = storage.find(key.clone()).await? else { return Ok(None) };
        if item.size > MAX_GET_BYTES {
            return Err(
                Code::BodyTooLarge.because("the value is larger than 4 MiB; read it as a body")
            );
        } else if let Ok(value) = storage.read(&item, 0..item.size).collect().await {
            return Ok(Some(value.to_bytes().into()));
        }
    }
    Err(Code::BodyError.because("the stored value cannot be read"))
}

impl store::Host for InstanceState {
    async fn get(&mut self, key: String) -> Reply<Option<Vec<u8>>> {
        let value =
            self.with_storage(&key, |storage| Box::pin(read_value(storage, key.clone()))).await?;
        self.reply(value)
    }

    async fn put(&mut self, key: String, value: Vec<u8>) -> Reply<()> {
        let (upload, body) = (
            WriteOptions { key: key.clone(), ..WriteOptions::default() },
            self.budget.charge_body(value)?.into(),
        );
        let written = self.with_storage(&key, |storage| storage.write(upload, body)).await?;
        self.reply(written.map(drop))
    }

    async fn find(&mut self, key: String) -> Reply<Option<ItemHandle>> {
        let found = try_or_reply!(
            self,
            self.with_storage(&key, |storage| storage.find(key.clone())).await?
        );
        found.map(|item| self.insert_item(item)).transpose().map(Ok)
    }

    async fn delete(&mut self, key: String, if_version: Option<u64>) -> Reply<bool> {
        let existed =
            self.with_storage(&key, |storage| storage.delete(key.clone(), if_version)).await?;
        self.reply(existed)
    }

    async fn scan(&mut self, prefix: String, after: String, limit: u32) -> Reply<Vec<ItemHandle>> {
        let scan =
            |storage: Box<dyn Storage>| storage.scan(prefix, after, limit.min(MAX_SCAN_ITEMS));
        let items = try_or_reply!(self, self.with_storage("any", scan).await?);
        items.into_iter().map(|item| self.insert_item(item)).collect::<Result<_>>().map(Ok)
    }
}

impl store::HostItem for InstanceState {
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
        self.handles.insert(BodyReader::new(body))
    }

    fn drop(&mut self, handle: ItemHandle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}

impl store::HostUpload for InstanceState {
    fn new(&mut self, key: String) -> Result<UploadHandle> {
        self.budget.charge_for_call(key.len())?;
        self.handles.insert(WriteOptions { key, ..WriteOptions::default() })
    }

    fn metadata(&mut self, handle: UploadHandle, text: String) -> Result<()> {
        self.budget.charge_for_call(text.len())?;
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
        try_or_reply!(self, self.check_no_view().and(check_key(&upload.key)));
        if upload.metadata.len() > MAX_METADATA {
            return self.reply(Err(invalid("metadata can be at most 4,096 bytes")));
        }
        let storage = try_or_reply!(self, self.caller()?.storage());
        // The handler's own unfinished pipe would never end, so the wait limit must still apply to
        // it.
        let _waiting = (!body.is_made_by(&self.signals)).then(|| self.signals.network_wait());
        let item = try_or_reply!(self, storage.write(upload, Body::stream(body)).await);
        self.insert_item(item).map(Ok)
    }

    fn drop(&mut self, handle: UploadHandle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}
