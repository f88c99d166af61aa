//! Where runs' data is kept. The layout is a stored format:
//!
//! ```text
//! runs/NAMESPACE/NAME/DATA-ID/journal/NUMBER
//! runs/NAMESPACE/NAME/DATA-ID/outputs-ATTEMPT.tar
//! runs/NAMESPACE/NAME/DATA-ID/ending.json
//! runs/NAMESPACE/NAME/DATA-ID/children/NAME/…
//! uploads/NAMESPACE/SHA256.tar
//! ```

use std::sync::Arc;
use std::time::Duration;

use agentrun_crds::AgentRun;
use agentrun_protocol::archive::Limits;
use agentrun_protocol::wire::Code;
use agentrun_service::config;
use anyhow::Context;
use aws_lc_rs::digest;
use axum::body::Body;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt, PutMode, WriteMultipart};
use tokio::sync::broadcast;
use tokio_util::io::ReaderStream;

use crate::error::{Result, refuse};

/// A page of the journal ends with the record that takes it past this size.
const PAGE_BYTES: usize = 1 << 20;
const READ_AHEAD: usize = 8;
/// An upload holds at most this many parts of 5 MiB in memory, besides the one that it is filling.
const PARTS_IN_FLIGHT: usize = 2;
pub const WRITE_BYTES: usize = (PARTS_IN_FLIGHT + 1) * (5 << 20);
const READ_BYTES: usize = 256 << 10;
/// Another replica's appends are not announced here.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Store {
    objects: Arc<dyn ObjectStore>,
    appends: broadcast::Sender<Path>,
}

pub fn upload(namespace: &str, digest: &str) -> Path {
    Path::from_iter(["uploads", namespace, &format!("{digest}.tar")])
}

/// The folder of one run.
pub struct Folder(Path);

impl Folder {
    /// The path comes from a status, and whoever may write one in a namespace must still stay inside it.
    pub fn new(run: &AgentRun, data_path: &str) -> Result<Self> {
        let path =
            Path::parse(data_path).ok().filter(|_| data_path.split('/').nth(1) == run.metadata.namespace.as_deref());
        path.map(Self).ok_or_else(|| refuse(Code::NotFound, "the run has no data yet"))
    }

    /// The folder for a reader, who is told if it has been emptied.
    pub fn to_read(run: &AgentRun) -> Result<Self> {
        if run.state().is_purged() {
            return Err(refuse(Code::NotFound, "the run's journal and files were purged on request"));
        }
        Self::of(run)
    }

    pub fn of(run: &AgentRun) -> Result<Self> {
        Self::new(run, run.state().data_path.as_deref().unwrap_or_default())
    }

    pub fn archive(&self, name: &str, attempt: u32) -> Path {
        self.0.clone().join(format!("{name}-{attempt}.tar"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn ending(&self) -> Path {
        self.0.clone().join("ending.json")
    }

    fn record(&self, seq: u64) -> Path {
        self.0.clone().join("journal").join(format!("{seq:08}"))
    }
}

impl Store {
    pub async fn open(config: &config::Store) -> anyhow::Result<Self> {
        let local = LocalFileSystem::new_with_prefix(&config.path).context("can't open the store's volume")?;
        let store = Self { objects: Arc::new(local.with_fsync(true)), appends: broadcast::Sender::new(256) };
        store.check_conditional_writes().await?;
        Ok(store)
    }

    /// Fencing rests on create-if-absent, and some stores accept the condition and then ignore it.
    async fn check_conditional_writes(&self) -> anyhow::Result<()> {
        let path = Path::from("probe");
        for _ in 0..2 {
            match self.objects.put_opts(&path, "probe".into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => return Ok(()),
                outcome => outcome.context("can't write to the store")?,
            };
        }
        anyhow::bail!("the store let an object be created twice; agentrun needs one with conditional writes")
    }

    /// Creates a record. The same bytes again are a retry; other bytes are from a pod that has been fenced.
    pub async fn append(&self, folder: &Folder, seq: u64, record: Bytes) -> Result<()> {
        match self.objects.put_opts(&folder.record(seq), record.clone().into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. })
                if self.record(folder, seq).await?.as_ref() == Some(&record) =>
            {
                Ok(())
            }
            Err(object_store::Error::AlreadyExists { .. }) => {
                Err(refuse(Code::Fenced, format!("another attempt has written record {seq}")))
            }
            outcome => {
                outcome?;
                crate::telemetry::stored(&record);
                // It fails when nobody is following.
                let _ = self.appends.send(folder.0.clone());
                Ok(())
            }
        }
    }

    async fn record(&self, folder: &Folder, seq: u64) -> Result<Option<Bytes>> {
        self.get(&folder.record(seq)).await
    }

    /// The journal's first record and its last. Numbers have no gaps, so the last is found by doubling and halving.
    pub async fn ends(&self, folder: &Folder) -> Result<Option<(Bytes, Bytes)>> {
        let Some(first) = self.record(folder, 0).await? else { return Ok(None) };
        let (mut present, mut absent) = (0, 1);
        while self.exists(&folder.record(absent)).await? {
            (present, absent) = (absent, absent * 2);
        }
        while present + 1 < absent {
            let middle = u64::midpoint(present, absent);
            *(if self.exists(&folder.record(middle)).await? { &mut present } else { &mut absent }) = middle;
        }
        Ok(self.record(folder, present).await?.map(|last| (first, last)))
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        Ok(self.objects.put(path, bytes.into()).await.map(drop)?)
    }

    /// Removes everything in a folder. Another replica may be doing the same.
    pub async fn remove_all(&self, folder: &Path, except: Option<&Path>) -> Result<()> {
        let except = except.cloned();
        let paths = self.objects.list(Some(folder)).map_ok(|object| object.location);
        let paths = paths.try_filter(move |path| std::future::ready(Some(path) != except.as_ref()));
        let mut removals = self.objects.delete_stream(paths.boxed());
        while let Some(removal) = removals.next().await {
            if !matches!(removal, Err(object_store::Error::NotFound { .. })) {
                removal?;
            }
        }
        Ok(())
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.objects.get(path).await {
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

    /// The same, but waits for there to be a record.
    pub async fn next_page(&self, folder: &Folder, from: u64) -> Result<Vec<u8>> {
        let mut appends = self.appends.subscribe();
        loop {
            let page = self.page(folder, from).await?;
            if !page.is_empty() {
                return Ok(page);
            }
            let appended = async { while appends.recv().await.is_ok_and(|to| to != folder.0) {} };
            let _ = tokio::time::timeout(RECHECK_INTERVAL, appended).await;
        }
    }

    pub async fn exists(&self, path: &Path) -> Result<bool> {
        match self.objects.head(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    pub async fn read(&self, path: &Path) -> Result<Body> {
        let found = match self.objects.get(path).await {
            Err(object_store::Error::NotFound { .. }) => {
                return Err(refuse(Code::NotFound, "the store no longer has it"));
            }
            found => found?,
        };
        Ok(match found.payload {
            // The crate's own stream goes to the thread pool for every 8 KiB.
            GetResultPayload::File(file, _) => {
                Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), READ_BYTES))
            }
            GetResultPayload::Stream(stream) => Body::from_stream(stream),
        })
    }

    /// Streams an archive in. It appears only once it is whole and, if a SHA-256 is given, has it.
    pub async fn write(&self, path: &Path, body: Body, sha256: Option<&str>) -> Result<()> {
        let mut upload = WriteMultipart::new(self.objects.put_multipart(path).await?);
        match fill(&mut upload, body, sha256).await {
            Ok(()) => Ok(upload.finish().await.map(drop)?),
            Err(error) => upload.abort().await.map_err(Into::into).and(Err(error)),
        }
    }
}

async fn fill(upload: &mut WriteMultipart, body: Body, sha256: Option<&str>) -> Result<()> {
    let (mut chunks, mut hash, mut size) = (body.into_data_stream(), digest::Context::new(&digest::SHA256), 0);
    while let Some(chunk) = chunks.try_next().await.map_err(|_| refuse(Code::Unavailable, "the archive broke off"))? {
        size += chunk.len() as u64;
        if size > Limits::FILES.stream_bytes() {
            return Err(refuse(
                Code::TooLarge,
                format!("an archive may hold at most {} GiB", Limits::FILES.bytes >> 30),
            ));
        }
        if sha256.is_some() {
            hash.update(&chunk);
        }
        upload.wait_for_capacity(PARTS_IN_FLIGHT).await?;
        upload.write(&chunk);
    }
    let found = hex::encode(hash.finish());
    match sha256 {
        Some(wanted) if wanted != found => {
            Err(refuse(Code::Invalid, format!("the archive's SHA-256 is {found}, not {wanted}")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub async fn temporary() -> (tempfile::TempDir, Store) {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&config::Store { path: directory.path().into() }).await.unwrap();
        (directory, store)
    }

    pub fn folder(path: &str) -> Folder {
        Folder(path.into())
    }

    #[tokio::test]
    async fn a_record_is_written_once_and_a_retry_is_harmless() {
        let (_directory, store) = temporary().await;
        let (folder, other) = (Folder("a".into()), Folder("b".into()));
        for (seq, record) in [(0, "zero"), (1, "one"), (1, "one"), (2, "two")] {
            store.append(&folder, seq, record.into()).await.unwrap();
        }
        assert_eq!(store.append(&folder, 1, "uno".into()).await.unwrap_err().0.code, Code::Fenced);
        assert_eq!(store.page(&folder, 1).await.unwrap(), b"one\ntwo\n");
        assert_eq!(store.page(&folder, 3).await.unwrap(), b"");
        assert_eq!(store.page(&other, 0).await.unwrap(), b"");
    }

    #[tokio::test]
    async fn only_the_named_bytes_become_an_upload() {
        let (_directory, store) = temporary().await;
        let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let path = upload("ns", digest);
        assert_eq!(store.write(&path, "abd".into(), Some(digest)).await.unwrap_err().0.code, Code::Invalid);
        assert!(!store.exists(&path).await.unwrap());
        store.write(&path, "abc".into(), Some(digest)).await.unwrap();
        assert_eq!(axum::body::to_bytes(store.read(&path).await.unwrap(), 9).await.unwrap(), "abc");
    }
}
