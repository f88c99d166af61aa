//! A gateway that keeps one run's journal in memory and plays the provider too.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use agentrun_protocol::assignment::{Agent, Assignment, Controls, Limits, Model, Stop, Work, Workspace};
use agentrun_protocol::journal::{Entry, Event, Outcome, Record, Summary, VERSION};
use agentrun_protocol::wire::{self, Code, Refusal};
use agentrun_protocol::{Blame, Reason};
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::{Mutex, mpsc, watch};

use crate::soon;

pub struct Run {
    pub assignment: Assignment,
    pub records: Vec<Record>,
    pub largest_record: usize,
    pub model_requests: Vec<Value>,
    /// Those that never got their turn included.
    pub model_calls: usize,
    /// No model call gets its turn, so its body is not read.
    pub queues: bool,
    /// The revision of the controls that a runner last said it had.
    pub known_revision: String,
    /// The store is unavailable for a record that holds such an event.
    pub stall: fn(&Event) -> bool,
    pub stalled_writes: usize,
    /// Another pod writes this just ahead of the next write.
    pub rival: Option<(u32, Event)>,
    /// Archives by the name of their source. One that is missing is `NotFound`.
    pub sources: HashMap<String, Bytes>,
    /// The source of every download that was asked for.
    pub downloads: Vec<String>,
    /// The last archive of outputs that arrived whole.
    pub outputs: Option<Bytes>,
    /// The same of the whole workspace.
    pub saved: Option<Bytes>,
    /// The journal of the run that this one is forked from.
    pub parent: Vec<Record>,
    /// Uploads that arrived whole, refused ones included.
    pub uploads: usize,
    /// Downloads and uploads get this refusal.
    pub refuse_transfers: Option<Code>,
}

struct Shared {
    run: watch::Sender<Run>,
    replies: Mutex<mpsc::UnboundedReceiver<Response>>,
}

pub struct Gateway {
    pub address: SocketAddr,
    /// Outlives the run's pods, like a volume.
    pub workspace: TempDir,
    run: watch::Sender<Run>,
    replies: mpsc::UnboundedSender<Response>,
}

impl Gateway {
    pub async fn start(replies: impl IntoIterator<Item = Response>) -> Self {
        let workspace = TempDir::new().unwrap();
        let path = workspace.path().to_str().unwrap().to_owned();
        let assignment = Assignment {
            run: "tests/example".into(),
            attempt: 1,
            work: Work::Agent(Box::new(Agent {
                prompt: "What is 6 times 7?".into(),
                model: Model { name: "canned".into(), ..Model::default() },
                ..Agent::default()
            })),
            relay: None,
            workspace: Workspace {
                input_path: format!("{path}/input"),
                output_path: format!("{path}/output"),
                path,
                ..Workspace::default()
            },
            inputs: Vec::new(),
            interruption: None,
            crashed: false,
            interrupted_by: Default::default(),
            lost_seconds: 0,
            allow_unverified: false,
            egress: false,
            restart: false,
            roots: None,
            controls: Controls {
                limits: Limits { max_steps: 100, command_timeout_seconds: 600, ..Limits::default() },
                ..Controls::default()
            },
        };
        let run = watch::Sender::new(Run {
            assignment,
            records: Vec::new(),
            largest_record: 0,
            model_requests: Vec::new(),
            model_calls: 0,
            queues: false,
            known_revision: String::new(),
            stall: |_| false,
            stalled_writes: 0,
            rival: None,
            sources: HashMap::new(),
            downloads: Vec::new(),
            outputs: None,
            saved: None,
            parent: Vec::new(),
            uploads: 0,
            refuse_transfers: None,
        });
        let (sender, receiver) = mpsc::unbounded_channel();
        let router = Router::new()
            .route(wire::ASSIGNMENT_PATH, get(assign))
            .route(wire::JOURNAL_PATH, get(read))
            .route(wire::PARENT_JOURNAL_PATH, get(read_parent))
            .route(&format!("{}/{{seq}}", wire::JOURNAL_PATH), put(write))
            .route(wire::TUNNEL_PATH, get(crate::proxy::tunnel))
            .route(wire::MODEL_PATH, post(model))
            .route(wire::CONTROLS_PATH, get(controls))
            .route(&format!("{}/{{source}}", wire::SOURCES_PATH), get(download))
            .route(&format!("{}/{{name}}", wire::ARCHIVES_PATH), put(upload))
            .layer(DefaultBodyLimit::max(wire::MAX_MODEL_REQUEST_BYTES))
            .with_state(Arc::new(Shared { run: run.clone(), replies: Mutex::new(receiver) }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let gateway = Self { address: listener.local_addr().unwrap(), workspace, run, replies: sender };
        tokio::spawn(axum::serve(listener, router).into_future());
        replies.into_iter().for_each(|reply| gateway.reply(reply));
        gateway
    }

    /// A model call waits until there is a reply for it.
    pub fn reply(&self, reply: Response) {
        self.replies.send(reply).unwrap();
    }

    pub fn run(&self) -> watch::Ref<'_, Run> {
        self.run.borrow()
    }

    pub fn change(&self, change: impl FnOnce(&mut Run)) {
        self.run.send_modify(change);
    }

    /// Changes the agent's part of the assignment, for pods that start later.
    pub fn agent(&self, change: impl FnOnce(&mut Agent)) {
        self.change(|run| match &mut run.assignment.work {
            Work::Agent(agent) | Work::Plain(agent) => change(agent),
            Work::Program(_) => panic!("the run has no agent"),
        });
    }

    /// Changes the controls, and tells a pod that is at work.
    pub fn control(&self, change: impl FnOnce(&mut Controls)) {
        self.change(|run| {
            change(&mut run.assignment.controls);
            run.assignment.controls.revision.push('r');
        });
    }

    pub async fn until(&self, what: &str, condition: impl FnMut(&Run) -> bool) {
        soon(what, self.run.subscribe().wait_for(condition)).await.unwrap();
    }

    /// What the run's status would show.
    pub fn outcome(&self) -> Option<Outcome> {
        self.run().records.last()?.summary.outcome.clone()
    }

    pub fn file(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.workspace.path().join(name)).ok()
    }
}

impl Run {
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.records.iter().flat_map(|record| &record.entries).map(|entry| &entry.event)
    }

    pub fn notes(&self) -> Vec<String> {
        self.events().filter_map(|e| if let Event::Note { text } = e { Some(text.clone()) } else { None }).collect()
    }

    /// The text of each message of a model request.
    pub fn shown(&self, request: usize) -> Vec<String> {
        let messages = self.model_requests[request]["messages"].as_array().unwrap();
        messages.iter().map(|message| message["content"].as_str().unwrap_or_default().into()).collect()
    }

    pub fn results(&self) -> Vec<String> {
        self.events().filter_map(|e| if let Event::ToolResult(r) = e { Some(r.output.clone()) } else { None }).collect()
    }
}

pub fn cancellation() -> Stop {
    Stop { reason: Reason::Cancelled, blame: Blame::User, message: "The run was cancelled.".into() }
}

pub fn refusal(code: Code) -> Response {
    (code.status(), [(wire::REFUSAL_HEADER, "1")], Json(Refusal::new(code, format!("{code:?}")))).into_response()
}

async fn assign(State(shared): State<Arc<Shared>>) -> Json<Assignment> {
    Json(shared.run.borrow().assignment.clone())
}

async fn read(State(shared): State<Arc<Shared>>, Query(query): Query<HashMap<String, usize>>) -> String {
    page(&shared.run.borrow().records, query["from"])
}

async fn read_parent(State(shared): State<Arc<Shared>>, Query(query): Query<HashMap<String, usize>>) -> String {
    page(&shared.run.borrow().parent, query["from"])
}

/// Pages are short, so that a runner has to ask again.
fn page(records: &[Record], from: usize) -> String {
    records.iter().skip(from).take(2).map(|record| serde_json::to_string(record).unwrap() + "\n").collect()
}

async fn write(State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    let record: Record = serde_json::from_slice(&body).unwrap();
    let mut response = StatusCode::NO_CONTENT.into_response();
    shared.run.send_modify(|run| {
        run.largest_record = run.largest_record.max(body.len());
        if let Some((attempt, event)) = run.rival.take() {
            let mut summary = run.records.last().map_or_else(Summary::default, |last| last.summary.clone());
            summary.apply(&event);
            let entries = vec![Entry { time: jiff::Timestamp::now(), event }];
            run.records.push(Record { version: VERSION, seq: run.records.len() as u64, attempt, entries, summary });
        }
        match run.records.get(record.seq as usize) {
            Some(stored) if *stored == record => {}
            Some(_) => response = refusal(Code::Fenced),
            None if record.seq != run.records.len() as u64 => response = refusal(Code::Invalid),
            None if record.entries.iter().any(|entry| (run.stall)(&entry.event)) => {
                run.stalled_writes += 1;
                response = refusal(Code::Unavailable);
            }
            None => run.records.push(record),
        }
    });
    response
}

async fn model(State(shared): State<Arc<Shared>>, body: Body) -> Response {
    shared.run.send_modify(|run| run.model_calls += 1);
    shared.run.subscribe().wait_for(|run| !run.queues).await.map(drop).unwrap();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return refusal(Code::Invalid) };
    shared.run.send_modify(|run| run.model_requests.push(serde_json::from_slice(&body).unwrap()));
    shared.replies.lock().await.recv().await.unwrap_or_else(|| refusal(Code::Unavailable))
}

async fn controls(State(shared): State<Arc<Shared>>, Query(query): Query<HashMap<String, String>>) -> Json<Controls> {
    shared.run.send_modify(|run| run.known_revision.clone_from(&query["known"]));
    let mut run = shared.run.subscribe();
    let changed = run.wait_for(|run| run.assignment.controls.revision != query["known"]).await.unwrap();
    Json(changed.assignment.controls.clone())
}

async fn download(State(shared): State<Arc<Shared>>, Path(source): Path<String>) -> Response {
    shared.run.send_modify(|run| run.downloads.push(source.clone()));
    let run = shared.run.borrow();
    match (run.refuse_transfers, run.sources.get(&source)) {
        (None, Some(archive)) => archive.clone().into_response(),
        (code, _) => refusal(code.unwrap_or(Code::NotFound)),
    }
}

async fn upload(State(shared): State<Arc<Shared>>, Path(name): Path<String>, body: Body) -> Response {
    let Ok(archive) = axum::body::to_bytes(body, usize::MAX).await else { return refusal(Code::Invalid) };
    let mut response = StatusCode::NO_CONTENT.into_response();
    shared.run.send_modify(|run| {
        run.uploads += 1;
        match run.refuse_transfers {
            Some(code) => response = refusal(code),
            None if name == wire::WORKSPACE => run.saved = Some(archive),
            None => run.outputs = Some(archive),
        }
    });
    response
}
