//! Starting, probing and stopping a service.

use std::net::{Ipv4Addr, Ipv6Addr};

use agentrun_crds::AgentRun;
use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use kube::Client;
use kube::api::ListParams;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{ADMIN_PORT, Config};

/// Sets up logging and TLS, reads the settings and checks that the API is installed.
pub async fn start() -> anyhow::Result<(Config, Client)> {
    let filter: Targets = std::env::var("RUST_LOG").as_deref().unwrap_or("info").parse().context("RUST_LOG")?;
    let logs = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
    tracing_subscriber::registry().with(logs).with(filter).init();
    // It fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let config = Config::load()?;
    let client = Client::try_default().await.context("can't find the cluster's credentials")?;
    for scope in config.scopes() {
        let listed = scope.api::<AgentRun>(&client).list_metadata(&ListParams::default().limit(1)).await;
        listed.context("can't list AgentRuns; are the CRDs installed? Run: kubectl apply -f charts/agentrun/crds")?;
    }
    Ok((config, client))
}

/// Listens on every address, of both families where the pod has IPv6.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await.context(format!("can't listen on {port}")),
    }
}

/// Serves `/healthz`, and `/readyz` as `ready` says.
pub async fn serve_admin(ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> anyhow::Result<()> {
    let readiness = move || async move { if ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE } };
    let router = Router::new().route("/healthz", get(StatusCode::OK)).route("/readyz", get(readiness));
    Ok(axum::serve(listen(ADMIN_PORT).await?, router).await?)
}

/// Returns when the process is asked to stop.
pub async fn stopped() -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(())
}
