//! The records of jobs. Each is written by the host that owns the job's container.

use anyhow::Result;

use super::records::{json, parse, purpose};
use super::{Fence, State, Table, Write};
use crate::gateway::Rejection;
use crate::jobs::{JobRecord, Kept, Key};

impl State {
    pub async fn job(&self, key: &Key) -> Result<Option<JobRecord>> {
        let key = key.to_string();
        self.get(Table::Jobs, &key).await?.map(|value| parse(&key, &value)).transpose()
    }

    /// A record that has its end comes with what is kept until that expires, whose size is returned.
    pub async fn put_job(
        &self,
        key: &Key,
        record: &JobRecord,
        kept: Option<&Kept>,
    ) -> Result<u64, Rejection> {
        let mut writes = vec![Write::new(Table::Jobs, &key.to_string(), Some(json(record)?))];
        if let Some((end, kept)) = record.end.as_ref().zip(kept) {
            let key = result_key(end.expires_ms, key);
            let sealed = self.vault.seal(&purpose::result(&key), &json(kept)?);
            writes.push(Write::new(Table::Results, &key, Some(sealed.into())));
        }
        let size = writes
            .iter()
            .skip(1)
            .flat_map(|write| &write.value)
            .map(|value| value.len() as u64)
            .sum();
        let fenced =
            writes.into_iter().map(|write| write.behind(Fence::Container(key.container())));
        self.commit(fenced.collect()).await.map(|()| size)
    }

    pub async fn result(&self, key: &Key, expires_ms: u64) -> Result<Option<Kept>> {
        let key = result_key(expires_ms, key);
        let unseal =
            |sealed: Vec<u8>| parse(&key, &self.vault.unseal(&purpose::result(&key), &sealed)?);
        self.get(Table::Results, &key).await?.map(unseal).transpose()
    }

    pub async fn results_size(&self, tenant: &str) -> Result<u64> {
        let tenant = tenant.to_owned();
        self.with_store(move |store| store.results_size(&tenant)).await
    }

    pub async fn drop_results(&self, now_ms: u64) -> Result<()> {
        self.with_store(move |store| store.drop_results_before(&result_key(now_ms, ""))).await
    }
}

fn result_key(expires_ms: u64, job: impl std::fmt::Display) -> String {
    format!("{expires_ms:020}/{job}")
}
