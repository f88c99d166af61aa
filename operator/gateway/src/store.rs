//! Where runs' data is kept: `runs/NAMESPACE/NAME/DATA-ID/journal/NUMBER`.

use std::sync::Arc;

use agentrun_crds::AgentRun;
use agentrun_protocol::wire::Code;
use agentrun_service::config;
use anyhow::Context;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use kube::ResourceExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};

use crate::error::{Result, refuse};

/// A page of the journal ends with the record that takes it past this size.
const PAGE_BYTES: usize = 1 << 20;
const READ_AHEAD: usize = 8;

pub struct Store(Arc<dyn ObjectStore>);

/// The folder of one run.
pub struct Folder(Path);

impl Folder {
    pub fn of(run: &AgentRun) -> Result<Self> {
        let id = run.state().data_id.clone().ok_or_else(|| refuse(Code::NotFound, "the run has no data yet"))?;
        Ok(Self(Path::from_iter(["runs".into(), run.namespace().unwrap_or_default(), run.name_any(), id])))
    }

    fn record(&self, seq: u64) -> Path {
        self.0.clone().join("journal").join(format!("{seq:08}"))
    }
}

impl Store {
    pub async fn open(config: &config::Store) -> anyhow::Result<Self> {
        let local = LocalFileSystem::new_with_prefix(&config.path).context("can't open the store's volume")?;
        let store = Self(Arc::new(local.with_fsync(true)));
        store.check_conditional_writes().await?;
        Ok(store)
    }

    /// Fencing rests on create-if-absent, and some stores accept the condition and then ignore it.
    async fn check_conditional_writes(&self) -> anyhow::Result<()> {
        let path = Path::from("probe");
        for _ in 0..2 {
            match self.0.put_opts(&path, "probe".into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => return Ok(()),
                outcome => outcome.context("can't write to the store")?,
            };
        }
        anyhow::bail!("the store let an object be created twice; agentrun needs one with conditional writes")
    }

    /// Creates a record. The same bytes again are a retry; other bytes are from a pod that has been fenced.
    pub async fn append(&self, folder: &Folder, seq: u64, record: Bytes) -> Result<()> {
        match self.0.put_opts(&folder.record(seq), record.clone().into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) if self.record(folder, seq).await? == Some(record) => Ok(()),
            Err(object_store::Error::AlreadyExists { .. }) => {
                Err(refuse(Code::Fenced, format!("another attempt has written record {seq}")))
            }
            outcome => Ok(outcome.map(drop)?),
        }
    }

    async fn record(&self, folder: &Folder, seq: u64) -> Result<Option<Bytes>> {
        match self.0.get(&folder.record(seq)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?)),
        }
    }

    /// Some of the records from number `from` on, one to a line. Empty only at the end of the journal.
    pub async fn page(&self, folder: &Folder, from: u64) -> Result<Vec<u8>> {
        // Most reads find nothing new, and should cost one look.
        let Some(first) = self.record(folder, from).await? else { return Ok(Vec::new()) };
        let mut page = [&first[..], b"\n"].concat();
        let later = futures::stream::iter(from.saturating_add(1)..u64::MAX).map(|seq| self.record(folder, seq));
        let mut later = later.buffered(READ_AHEAD);
        while page.len() < PAGE_BYTES
            && let Some(record) = later.try_next().await?.flatten()
        {
            page.extend_from_slice(&record);
            page.push(b'\n');
        }
        Ok(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_record_is_written_once_and_a_retry_is_harmless() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&config::Store { path: directory.path().into() }).await.unwrap();
        let (folder, other) = (Folder("a".into()), Folder("b".into()));
        for (seq, record) in [(0, "zero"), (1, "one"), (1, "one"), (2, "two")] {
            store.append(&folder, seq, record.into()).await.unwrap();
        }
        assert_eq!(store.append(&folder, 1, "uno".into()).await.unwrap_err().0.code, Code::Fenced);
        assert_eq!(store.page(&folder, 1).await.unwrap(), b"one\ntwo\n");
        assert_eq!(store.page(&folder, 3).await.unwrap(), b"");
        assert_eq!(store.page(&other, 0).await.unwrap(), b"");
    }
}
