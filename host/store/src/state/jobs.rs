//! The records of jobs. Each is written by the server that owns the job's container.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::State;
use crate::error::WriteError;
use crate::records::{JobKey, json, parse, purpose};
use crate::tables::{Fence, Table, Write};

impl State {
    pub async fn job<T: DeserializeOwned>(&self, key: &JobKey) -> Result<Option<T>> {
        let key = key.to_string();
        self.store.get(Table::Jobs, &key).await?.map(|value| parse(&key, &value)).transpose()
    }

    /// For a job that has ended, `result` is its result and the result's expiry time. Returns the result's stored size.
    pub async fn put_job(
        &self,
        key: &JobKey,
        record: &impl Serialize,
        result: Option<(&impl Serialize, u64)>,
    ) -> Result<u64, WriteError> {
        let (mut writes, mut size) =
            (vec![Write::new(Table::Jobs, &key.to_string(), Some(json(record)?))], 0);
        if let Some((result, expires_ms)) = result {
            let key = result_key(expires_ms, key);
            let encrypted = self.cipher.encrypt_base64(&purpose::result(&key), &json(result)?);
            size = encrypted.len() as u64;
            writes.push(Write::new(Table::Results, &key, Some(encrypted.into())));
        }
        let fenced =
            writes.into_iter().map(|write| write.with_fence(Fence::Container(key.container())));
        self.commit(fenced.collect()).await.map(|()| size)
    }

    pub async fn result<T: DeserializeOwned>(
        &self,
        key: &JobKey,
        expires_ms: u64,
    ) -> Result<Option<T>> {
        let key = result_key(expires_ms, key);
        let decrypt_base64 = |encrypted: Vec<u8>| {
            parse(&key, &self.cipher.decrypt_base64(&purpose::result(&key), &encrypted)?)
        };
        self.store.get(Table::Results, &key).await?.map(decrypt_base64).transpose()
    }

    pub async fn results_size(&self, tenant: &str) -> Result<u64> {
        self.store.results_size(tenant).await
    }

    pub async fn drop_results(&self, now_ms: u64) -> Result<()> {
        self.store.drop_results_before(&result_key(now_ms, "")).await
    }
}

fn result_key(expires_ms: u64, job: impl std::fmt::Display) -> String {
    format!("{expires_ms:020}/{job}")
}
