//! The HTTP proxy that the sandbox's programs use. Each connection becomes a tunnel through the gateway.
//!
//! Of what a client sends, only a host and port go into a request that carries the token. The rest is passed on
//! only once the gateway has turned that connection into a tunnel.

mod forward;
mod log;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agentrun_protocol::Blame;
use agentrun_protocol::assignment::Assignment;
use agentrun_protocol::client::{self, Client};
use agentrun_protocol::journal::{Connection, Verdict};
use agentrun_protocol::wire::{Carries, Code, Refusal};
use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::service::service_fn;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, OwnedSemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

pub use self::log::Log;
use crate::faults::{Fault, Faults, Subject, Weight};
use crate::journal::Journal;
use crate::{listen, settings};

/// Further clients wait to be accepted.
const MAX_CONNECTIONS: usize = 128;
const MAX_HOST_BYTES: usize = 254;
/// How long a client waits for a gateway that is restarting.
const GATEWAY_PATIENCE: Duration = Duration::from_secs(60);

const NO_RULES: &str = "this sandbox has no network, as sandbox.egress.allow is empty; use what is installed";

type Response = http::Response<Either<Incoming, Full<Bytes>>>;

struct Proxy {
    client: Client,
    has_rules: bool,
    log: Arc<Log>,
    faults: Faults,
}

#[derive(Clone, PartialEq)]
struct Target {
    host: String,
    port: u16,
}

/// An answer of the proxy's own.
struct Failure(StatusCode, String);

/// Listens at once, so that no program can take the port first, and serves until the handle is dropped.
pub async fn start(
    client: &Client,
    assignment: &Assignment,
    journal: &Journal,
    faults: &Faults,
) -> Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind(settings::proxy_address()).await.context("the proxy can't listen")?;
    tracing::info!(proxy = %listener.local_addr()?, "the proxy is listening");
    if let Some(roots) = &assignment.roots {
        std::fs::write(settings::roots_file(), roots).context("can't write the CA bundle")?;
    }
    let proxy = Proxy {
        client: client.clone(),
        has_rules: assignment.egress,
        log: journal.connections().clone(),
        faults: faults.clone(),
    };
    let proxy = Arc::new(proxy);
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::join!(
            proxy.log.keep_flushing(),
            listen::accept(listener, MAX_CONNECTIONS, |stream, place| proxy.clone().serve(stream, place))
        );
    })))
}

impl Proxy {
    /// Requests are answered one by one, so pipelined ones stay in order whichever hosts they name.
    async fn serve(self: Arc<Self>, stream: TcpStream, place: OwnedSemaphorePermit) {
        let (place, origin) = (Arc::new(place), Mutex::new(None));
        let service = service_fn(|request: Request<Incoming>| async {
            let outcome = match *request.method() {
                Method::CONNECT => self.connect(request, place.clone()).await,
                _ => forward::send(&self, &mut *origin.lock().await, request).await,
            };
            Ok::<_, Infallible>(outcome.unwrap_or_else(Failure::into_response))
        });
        let mut server = listen::http();
        // A client that breaks off or talks nonsense harms only itself.
        let _ = server.preserve_header_case(true).serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }

    async fn connect(&self, request: Request<Incoming>, place: Arc<OwnedSemaphorePermit>) -> Result<Response, Failure> {
        let far = self.open(&Target::of(request.uri(), None)?, Carries::Bytes).await?;
        tokio::spawn(async move {
            if let Ok(near) = hyper::upgrade::on(request).await {
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await;
            }
            drop(place);
        });
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn open(&self, Target { host, port }: &Target, carries: Carries) -> Result<Upgraded, Failure> {
        let opened = if self.has_rules {
            self.tunnel(host, *port, carries).await
        } else {
            Err(Refusal::new(Code::Forbidden, NO_RULES).into())
        };
        let (verdict, reason) = match &opened {
            Ok(_) => (Verdict::Allowed, String::new()),
            Err(client::Error::Refused(Refusal { code: Code::Forbidden, message })) => {
                (Verdict::Denied, message.clone())
            }
            Err(error) => (Verdict::Failed, error.to_string()),
        };
        let connection = Connection { host: host.clone(), port: *port, verdict, reason, count: 1 };
        let status = if verdict == Verdict::Denied { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
        let opened = opened.map_err(|_| Failure(status, connection.to_string()));
        self.log.record(connection);
        opened
    }

    /// A client may give up before the gateway is back, which drops this. So an outage is noted at once.
    async fn tunnel(&self, host: &str, port: u16, carries: Carries) -> Result<Upgraded, client::Error> {
        let subject = || Subject::Host(host.into(), port);
        let once = || async {
            let asked = Instant::now();
            let opened = self.client.tunnel(host, port, carries).await;
            match &opened {
                Err(error) if error.will_pass() => self.faults.note(Fault {
                    subject: subject(),
                    time: Instant::now(),
                    weight: Weight::Unscores,
                    blame: Blame::Platform,
                    reason: None,
                    message: format!("A connection to {host}:{port} was not made: {error}"),
                }),
                _ => self.faults.answer(subject(), asked),
            }
            opened
        };
        let opening = tokio::time::timeout(GATEWAY_PATIENCE, self.client.patiently(once));
        opening.await.unwrap_or_else(|error| Err(client::Error::outage(error)))
    }
}

impl Target {
    fn of(uri: &http::Uri, default_port: Option<u16>) -> Result<Self, Failure> {
        let host = uri.host().filter(|host| (1..=MAX_HOST_BYTES).contains(&host.len()));
        // A port that is out of range reads as none, and must not become the default.
        let no_port = uri.authority().zip(host).is_some_and(|(authority, host)| authority.as_str().ends_with(host));
        match (host, uri.port_u16().or(default_port.filter(|_| no_port))) {
            (Some(host), Some(port)) => Ok(Self { host: host.to_ascii_lowercase(), port }),
            _ => Err(Failure::bad_request()),
        }
    }
}

impl Failure {
    fn bad_request() -> Self {
        Self(StatusCode::BAD_REQUEST, "This is a proxy: send CONNECT HOST:PORT, or a request for an http:// URL".into())
    }

    /// The words are in the status line too, which is all that most clients show of a failed CONNECT.
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let phrase = message.replace('…', "...").replace(|c: char| !c.is_ascii_graphic(), " ");
        let mut response = Response::new(Either::Right(Full::from(message + "\n")));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
        if let Ok(phrase) = ReasonPhrase::try_from(phrase) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}
