//! The proxy, with raw clients. The fake gateway's tunnels all lead to a server that echoes requests.

use agentrun_protocol::journal::{Connection, Event, Verdict};
use agentrun_protocol::wire::{Code, TUNNEL_TARGET_HEADER};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::gateway::{Gateway, refusal};
use crate::pod::Pod;
use crate::replies::{bash, submit};
use crate::soon;

const LAST: &str = "GET http://last.test/ HTTP/1.1\r\nconnection: close\r\n\r\n";

pub async fn tunnel(request: Request) -> Response {
    let target = request.headers()[TUNNEL_TARGET_HEADER].to_str().unwrap().to_owned();
    match target.split('.').next().unwrap() {
        "denied" => return refusal(Code::Forbidden),
        "down" => return refusal(Code::Unreachable),
        _ => {}
    }
    tokio::spawn(async move {
        let upgraded = hyper::upgrade::on(request).await.unwrap();
        let echo = service_fn(async |request: http::Request<hyper::body::Incoming>| {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(axum::body::Body::new(body), 1024).await.unwrap();
            http::Response::builder().body(format!("<{target} {} {:?} {body:?}>", head.uri, head.headers))
        });
        drop(http1::Builder::new().keep_alive(!target.starts_with("closing")).serve_connection(upgraded, echo).await);
    });
    (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "any")]).into_response()
}

/// A pod that waits for its first reply, and its proxy's address.
async fn start(egress: bool) -> (Gateway, Pod, String) {
    let gateway = Gateway::start([]).await;
    gateway.change(|run| run.assignment.egress = egress);
    let pod = Pod::start(&gateway).await;
    gateway.until("a model call", |run| !run.model_requests.is_empty()).await;
    let address = |line| Some(serde_json::from_str::<Value>(line).ok()?["proxy"].as_str()?.to_owned());
    let address = pod.log().lines().find_map(address).unwrap();
    (gateway, pod, address)
}

async fn exchange(proxy: &str, requests: &str) -> String {
    let (mut reader, mut writer) = TcpStream::connect(proxy).await.unwrap().into_split();
    let mut answers = Vec::new();
    // The proxy may hang up on a bad request before it has read all of it.
    let both = async { tokio::join!(writer.write_all(requests.as_bytes()), reader.read_to_end(&mut answers)) };
    drop(soon("the proxy's answers", both).await);
    String::from_utf8(answers).unwrap()
}

fn connections(gateway: &Gateway) -> Vec<Connection> {
    gateway.run().events().filter_map(|e| if let Event::Connection(c) = e { Some(c.clone()) } else { None }).collect()
}

#[tokio::test]
async fn pipelined_requests_each_go_to_their_own_host_in_order() {
    let (gateway, mut pod, proxy) = start(true).await;
    let cases = [
        ("GET http://a.test/1?q HTTP/1.1\r\nhost: b.test\r\n\r\n", r#"<a.test:80 /1?q {"host": "a.test"} b"">"#),
        ("GET http://A.test HTTP/1.1\r\nproxy-authorization: x\r\n\r\n", r#"<a.test:80 / {"host": "a.test"} b"">"#),
        ("GET http://denied.test/ HTTP/1.1\r\n\r\n", "403 Connection to denied.test:80 denied: Forbidden\r\n"),
        ("POST http://b.test:81/ HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", r#"b"hi">"#),
        ("GET http://closing.test/1 HTTP/1.1\r\n\r\n", "<closing.test:80 /1 "),
        ("GET http://closing.test/2 HTTP/1.1\r\n\r\n", "<closing.test:80 /2 "),
        ("GET http://down.test/ HTTP/1.1\r\n\r\n", "502 Connection to down.test:80 failed"),
        ("GET /v1/journal HTTP/1.1\r\nhost: a.test\r\n\r\n", "400 This is a proxy"),
        ("GET http://a.test:99999/ HTTP/1.1\r\n\r\n", "400 This is a proxy"),
        (LAST, "<last.test:80 "),
    ];
    let answers = exchange(&proxy, &cases.map(|case| case.0).concat()).await;
    cases
        .iter()
        .fold(&*answers, |rest, (_, part)| rest.split_once(part).unwrap_or_else(|| panic!("{part} in {answers}")).1);

    gateway.reply(submit("done"));
    pod.ends().await;
    let count = |host| connections(&gateway).iter().filter(|c| c.host == host).map(|c| c.count).sum::<u64>();
    assert_eq!(["a.test", "b.test", "closing.test", "denied.test", "down.test"].map(count), [1, 1, 2, 1, 1]);
}

#[tokio::test]
async fn bytes_after_a_connect_go_to_its_host_and_never_to_the_gateway() {
    let (_gateway, _pod, proxy) = start(true).await;
    let inner = "GET /v1/assignment HTTP/1.1\r\nconnection: close\r\n\r\n";
    let allowed = exchange(&proxy, &format!("CONNECT a.test:443 HTTP/1.1\r\n\r\n{inner}")).await;
    assert!(allowed.ends_with(r#"<a.test:443 /v1/assignment {"connection": "close"} b"">"#), "{allowed}");
    let denied = exchange(&proxy, &format!("CONNECT denied.test:443 HTTP/1.1\r\n\r\n{inner}")).await;
    assert!(
        denied.starts_with("HTTP/1.1 403 Connection to denied.test:443 denied") && !denied.contains("200"),
        "{denied}"
    );
    let huge =
        exchange(&proxy, &format!("GET http://a.test/ HTTP/1.1\r\nx: {}\r\n\r\n{LAST}", "x".repeat(1 << 20))).await;
    assert!(!huge.contains("a.test"), "{huge}");
}

#[tokio::test]
async fn without_rules_a_flood_is_denied_counted_in_full_and_shown_in_brief() {
    let (gateway, mut pod, proxy) = start(false).await;
    let flood: String = (0..1999).map(|n| format!("GET http://h{}.test/ HTTP/1.1\r\n\r\n", n % 1000)).collect();
    assert_eq!(exchange(&proxy, &(flood + LAST)).await.matches("HTTP/1.1 403").count(), 2000);
    // They reach the journal with no other event to carry them.
    let count = |event: &Event| if let Event::Connection(c) = event { c.count } else { 0 };
    gateway.until("the counts", |run| run.events().map(count).sum::<u64>() == 2000).await;
    assert!(connections(&gateway).iter().all(|connection| connection.verdict == Verdict::Denied));

    [bash("echo one"), bash("echo two"), submit("done")].into_iter().for_each(|reply| gateway.reply(reply));
    pod.ends().await;
    let results = gateway.run().results();
    assert!(
        results[0].contains("[Connection to h0.test:80 denied 2 times: this sandbox has no network"),
        "{results:?}"
    );
    assert!(results[0].ends_with("[Connection to other hosts denied 1990 times]"), "{results:?}");
    assert!(!results[1].contains("Connection"), "{results:?}");
}
