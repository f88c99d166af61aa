//! This attempt's side of the journal: an ordered queue that one task writes out, and the fold of all its events.

use agentrun_protocol::client::{self, Client};
use agentrun_protocol::journal::{Entry, Event, Record, Summary, VERSION};
use agentrun_protocol::wire::{Code, Refusal};
use anyhow::{Context, Error, Result, ensure};
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use crate::conversation::Conversation;

pub struct Journal {
    conversation: Conversation,
    queue: mpsc::UnboundedSender<Entry>,
    appended: usize,
    stored: watch::Receiver<usize>,
}

/// The task that writes the queue out.
pub struct Writer(JoinHandle<Result<(), client::Error>>);

impl Journal {
    /// Reads what earlier attempts wrote, and fences them by taking the next record.
    pub async fn open(client: Client, attempt: u32) -> Result<(Self, Writer)> {
        let mut conversation = Conversation::default();
        let mut cursor = Cursor { client, attempt, seq: 0, summary: Summary::default() };
        loop {
            for record in cursor.client.read_journal(cursor.seq).await? {
                ensure!(record.attempt <= attempt, "attempt {} has taken over the run", record.attempt);
                record.entries.into_iter().for_each(|entry| conversation.apply(entry.event));
                cursor.seq = record.seq + 1;
                cursor.summary = record.summary;
            }
            match cursor.write(vec![Entry { time: Timestamp::now(), event: Event::Opened }]).await {
                Ok(()) => break,
                // An earlier pod is still writing, and what it wrote counts.
                Err(client::Error::Refused(Refusal { code: Code::Fenced, .. })) => {}
                Err(error) => return Err(error.into()),
            }
        }
        tracing::info!(record = cursor.seq - 1, "opened the journal");
        let (queue, entries) = mpsc::unbounded_channel();
        let (progress, stored) = watch::channel(0);
        let writer = Writer(tokio::spawn(cursor.write_all(entries, progress)));
        Ok((Self { conversation, queue, appended: 0, stored }, writer))
    }

    /// The fold of every event so far, stored or only queued.
    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    /// Queues an event and returns at once. Events appended with no `await` between them share a record.
    pub fn append(&mut self, event: Event) {
        self.conversation.apply(event.clone());
        self.appended += 1;
        // A writer that has failed shows in `durable` and `Writer::failed`.
        let _ = self.queue.send(Entry { time: Timestamp::now(), event });
    }

    /// Waits until all that was appended is stored.
    pub async fn durable(&self) -> Result<()> {
        let mut stored = self.stored.clone();
        stored.wait_for(|count| *count >= self.appended).await.map(drop).context("the journal's writer stopped")
    }
}

impl Writer {
    /// Resolves when nothing more can be written, as when a later attempt has fenced this one.
    pub async fn failed(&mut self) -> Error {
        let error = match (&mut self.0).await {
            Ok(Ok(())) => return std::future::pending().await,
            Ok(Err(refused)) => Error::from(refused),
            Err(panicked) => Error::from(panicked),
        };
        error.context("can't write the journal")
    }
}

/// Where the next record goes.
struct Cursor {
    client: Client,
    attempt: u32,
    seq: u64,
    summary: Summary,
}

impl Cursor {
    /// The queue stays short, and so does a record, because the agent waits for it to empty before every tool call.
    async fn write_all(
        mut self,
        mut queue: mpsc::UnboundedReceiver<Entry>,
        progress: watch::Sender<usize>,
    ) -> Result<(), client::Error> {
        loop {
            let mut entries = Vec::new();
            let count = queue.recv_many(&mut entries, usize::MAX).await;
            if count == 0 {
                return Ok(());
            }
            self.write(entries).await?;
            progress.send_modify(|stored| *stored += count);
        }
    }

    async fn write(&mut self, entries: Vec<Entry>) -> Result<(), client::Error> {
        let mut summary = self.summary.clone();
        entries.iter().for_each(|entry| summary.apply(&entry.event));
        let record = Record { version: VERSION, seq: self.seq, attempt: self.attempt, entries, summary };
        self.client.append(&record).await?;
        self.seq += 1;
        self.summary = record.summary;
        Ok(())
    }
}
