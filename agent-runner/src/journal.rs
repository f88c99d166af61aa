//! This attempt's side of the journal: an ordered queue that one task writes out, and the fold of all its events.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use agentrun_protocol::client::{self, Client};
use agentrun_protocol::journal::{Clock, Entry, Event, MAX_RECORD_BYTES, Outcome, Record, Summary, VERSION};
use agentrun_protocol::message::Usage;
use agentrun_protocol::tab::{Reading, Tab};
use agentrun_protocol::waits::Waits;
use agentrun_protocol::wire::{Code, Refusal};
use anyhow::{Context, Error, Result, ensure};
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::conversation::Conversation;
use crate::proxy;

/// Events share a record up to this size. A larger one has a record to itself.
const SHARED_RECORD_BYTES: usize = 1 << 20;
/// An event that nothing waits for is held this long, so that a quick reply shares its write and need not queue behind it.
const LINGER: Duration = Duration::from_millis(10);
/// Room for all of a record but its event.
const ENVELOPE_BYTES: usize = 64 << 10;

pub struct Journal {
    conversation: Conversation,
    /// When an earlier attempt prepared the workspace.
    prepared: Option<Timestamp>,
    /// Where the time of earlier attempts went.
    pub earlier: Clock,
    handle: Handle,
    connections: Arc<proxy::Log>,
    tab: Tab,
    /// How many events there were after the last `append`. Those of other tasks since then hold nothing up.
    latest: usize,
    /// How many events there were when the last one that cost money was appended.
    spent: usize,
}

/// How other tasks append. Their events must mean nothing to the conversation, which does not see them.
#[derive(Clone)]
pub struct Handle {
    queue: mpsc::UnboundedSender<Queued>,
    waits: Waits,
    appended: Arc<AtomicUsize>,
    /// How many events something has waited for.
    awaited: watch::Sender<usize>,
    stored: watch::Receiver<usize>,
}

/// An entry, and how long the attempt had been kept waiting by then.
type Queued = (Entry, Duration);

/// The task that writes the queue out.
pub struct Writer(AbortOnDropHandle<Result<(), client::Error>>);

impl Journal {
    /// Reads what earlier attempts wrote, and fences them by taking the next record.
    pub async fn open(client: Client, attempt: u32) -> Result<(Self, Writer)> {
        let (mut conversation, mut prepared) = (Conversation::default(), None);
        // A journal that was begun without a clock stays without one, since it would miss some of the work.
        let (summary, waits) = (Summary { clock: Some(Clock::default()), ..Summary::default() }, client.waits.clone());
        let tab = client.tab.clone();
        // A worker opens an attempt again after a fault, and the journal then tells what the last try left pending.
        tab.settle(&Usage::default());
        let mut cursor = Cursor { client, attempt, seq: 0, summary, waited: Duration::ZERO, tab: Reading::default() };
        // A first attempt seldom finds a journal, and the write tells it if there is one.
        let mut is_hopeful = attempt == 1;
        loop {
            // Page by page, since the fold forgets what was compacted, and the whole may not fit in memory.
            let page = match std::mem::take(&mut is_hopeful) {
                true => Vec::new(),
                false => cursor.client.read_journal_page(cursor.seq).await?,
            };
            let more = !page.is_empty();
            for record in page {
                ensure!(record.attempt <= attempt, "attempt {} has taken over the run", record.attempt);
                let preparation = record.entries.iter().find(|entry| matches!(entry.event, Event::Prepared(_)));
                prepared = preparation.map(|entry| entry.time).or(prepared);
                record.entries.into_iter().for_each(|entry| conversation.apply(entry.event));
                cursor.seq = record.seq + 1;
                cursor.summary = record.summary;
            }
            if more {
                continue;
            }
            let unused = cursor.summary.pending.map(|usage| Event::Unused { usage });
            let events = std::iter::once(Event::Opened).chain(unused.clone());
            let entries = events.map(|event| (Entry { time: Timestamp::now(), event }, waits.total()));
            match cursor.write(entries.collect()).await {
                Ok(()) => break unused.into_iter().for_each(|event| conversation.apply(event)),
                // An earlier pod is still writing, and what it wrote counts.
                Err(client::Error::Refused(Refusal { code: Code::Fenced, .. })) => {}
                Err(error) => return Err(error.into()),
            }
        }
        tracing::info!(record = cursor.seq - 1, "opened the journal");
        let earlier = cursor.summary.clock.clone().unwrap_or_default();
        let (queue, entries) = mpsc::unbounded_channel();
        let (progress, stored) = watch::channel(0);
        let awaited = watch::Sender::new(0);
        let writer =
            Writer(AbortOnDropHandle::new(tokio::spawn(cursor.write_all(entries, awaited.subscribe(), progress))));
        let handle = Handle { queue, waits, appended: Arc::default(), awaited, stored };
        Ok((
            Self {
                conversation,
                prepared,
                earlier,
                connections: proxy::Log::new(handle.clone()),
                tab,
                handle,
                latest: 0,
                spent: 0,
            },
            writer,
        ))
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn prepared_earlier(&self) -> Option<Timestamp> {
        self.prepared
    }

    pub fn connections(&self) -> &Arc<proxy::Log> {
        &self.connections
    }

    /// The fold of every event so far, stored or only queued.
    pub fn conversation(&self) -> &Conversation {
        &self.conversation
    }

    /// Queues an event and returns at once. Events appended with no `await` between them share a record.
    ///
    /// The event of a reply must follow the end of its [`Call`](agentrun_protocol::tab::Call).
    pub fn append(&mut self, event: Event) {
        let paid = match &event {
            Event::Reply(reply) => Some(reply.usage),
            Event::Compacted { usage, .. } => Some(*usage),
            Event::Ending(_) | Event::Ended(_) => Some(Usage::default()),
            _ => None,
        };
        // A relayed reply comes straight after its question, and an ending last.
        let unused = paid.and_then(|paid| self.tab.settle(&paid)).map(|usage| Event::Unused { usage });
        let is_reply = matches!(event, Event::Reply(_));
        let events = if is_reply { [Some(event), unused] } else { [unused, Some(event)] };
        events.into_iter().flatten().for_each(|event| self.enqueue(event));
    }

    /// The totals, with the calls that are over and have no event yet.
    pub fn spending(&self) -> Summary {
        let mut summary = self.conversation.summary().clone();
        self.tab.closed().nonzero().into_iter().for_each(|usage| summary.apply(&Event::Unused { usage }));
        summary
    }

    fn enqueue(&mut self, event: Event) {
        self.conversation.apply(event.clone());
        // A command's connections come before its result, and the last of them before the ending.
        self.connections.flush();
        let costs = matches!(event, Event::Reply(_) | Event::Compacted { .. } | Event::Unused { .. });
        self.handle.append(event);
        self.latest = self.handle.appended();
        if costs {
            self.spent = self.latest;
            self.handle.hurry(self.spent);
        }
    }

    /// Waits until all that was appended is stored.
    pub fn durable(&self) -> impl Future<Output = Result<()>> + use<> {
        self.handle.stored(self.latest)
    }

    /// Appends the run's ending, and waits until it is stored or can't be.
    pub async fn end(&mut self, outcome: Outcome, writer: &mut Writer) -> Result<()> {
        tracing::info!(outcome.succeeded, %outcome.reason, ?outcome.blame, "the run ended");
        self.append(Event::Ended(outcome));
        tokio::select! {
            biased;
            cause = writer.failed() => Err(cause),
            stored = self.durable() => stored,
        }
    }

    /// Waits until every model call so far is stored.
    pub fn spending_durable(&self) -> impl Future<Output = Result<()>> + use<> {
        self.handle.stored(self.spent)
    }
}

impl Handle {
    pub fn append(&self, event: Event) {
        self.appended.fetch_add(1, Ordering::Relaxed);
        // A writer that has failed shows in `durable` and `Writer::failed`.
        let _ = self.queue.send((Entry { time: Timestamp::now(), event }, self.waits.total()));
    }

    pub async fn durable(&self) -> Result<()> {
        self.stored(self.appended()).await
    }

    fn appended(&self) -> usize {
        self.appended.load(Ordering::Relaxed)
    }

    fn hurry(&self, events: usize) {
        self.awaited.send_modify(|awaited| *awaited = events.max(*awaited));
    }

    /// It borrows nothing, so that others can append meanwhile.
    fn stored(&self, events: usize) -> impl Future<Output = Result<()>> + use<> {
        self.hurry(events);
        let mut stored = self.stored.clone();
        async move { stored.wait_for(|count| *count >= events).await.map(drop).context("the journal's writer stopped") }
    }
}

/// Whether a record can hold the event.
pub fn fits(event: &Event) -> bool {
    encoded_bytes(event) <= MAX_RECORD_BYTES - ENVELOPE_BYTES
}

fn encoded_bytes(event: &Event) -> usize {
    serde_json::to_vec(event).map_or(MAX_RECORD_BYTES, |json| json.len())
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
    /// How long the attempt had been kept waiting at the last entry.
    waited: Duration,
    /// As of the last record.
    tab: Reading,
}

impl Cursor {
    /// The queue stays short, because the agent waits for it at every step.
    async fn write_all(
        mut self,
        mut queue: mpsc::UnboundedReceiver<Queued>,
        mut awaited: watch::Receiver<usize>,
        progress: watch::Sender<usize>,
    ) -> Result<(), client::Error> {
        let mut waiting: Vec<Queued> = Vec::new();
        loop {
            if waiting.is_empty() {
                tokio::select! {
                    count = queue.recv_many(&mut waiting, usize::MAX) => if count == 0 { return Ok(()) },
                    // A call mostly begins while the result before it lingers, and then needs no record of its own.
                    () = self.client.tab.outgrows(self.tab) => {}
                }
            }
            let stored = *progress.borrow();
            drop(tokio::time::timeout(LINGER, awaited.wait_for(|awaited| *awaited > stored)).await);
            waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            let mut bytes = 0;
            let sharing = waiting.iter().take_while(|(entry, _)| {
                bytes += encoded_bytes(&entry.event);
                bytes <= SHARED_RECORD_BYTES
            });
            let count = sharing.count().max(1).min(waiting.len());
            if count == 0 && self.client.tab.read().usage == self.tab.usage {
                continue;
            }
            let entries = waiting.drain(..count).collect();
            self.write(entries).await?;
            progress.send_modify(|stored| *stored += count);
        }
    }

    async fn write(&mut self, queued: Vec<Queued>) -> Result<(), client::Error> {
        let (mut summary, mut entries) = (self.summary.clone(), Vec::new());
        for (entry, waited) in queued {
            summary.apply(&entry.event);
            let held_up = waited.saturating_sub(std::mem::replace(&mut self.waited, waited));
            summary.clock.iter_mut().for_each(|clock| clock.advance(&entry, held_up));
            entries.push(entry);
        }
        let tab = self.client.tab.read();
        summary.pending = tab.usage.nonzero();
        let record = Record { version: VERSION, seq: self.seq, attempt: self.attempt, entries, summary };
        self.client.append(&record).await?;
        self.seq += 1;
        (self.summary, self.tab) = (record.summary, tab);
        Ok(())
    }
}
