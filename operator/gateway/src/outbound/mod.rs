//! The gateway's connections to models and to the hosts that sandboxes may reach.

mod guard;
mod resolve;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use agentrun_service::config::Config;
use anyhow::Context;
use futures::{StreamExt, stream::FuturesUnordered};
use ipnet::IpNet;
use tokio::net::TcpStream;
use url::Host;

use self::guard::Purpose;
pub use self::resolve::Failure;
use self::resolve::Resolver;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The head start that each of a host's addresses has over the next.
const ADDRESS_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

pub struct Outbound {
    private_networks: Arc<[IpNet]>,
}

impl Outbound {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let ranges = config.policy.private_networks.iter();
        let ranges = ranges.map(|range| range.parse().with_context(|| format!("policy.privateNetworks: {range:?}")));
        Ok(Self { private_networks: ranges.collect::<anyhow::Result<_>>()? })
    }

    fn resolver(&self, purpose: Purpose) -> Resolver {
        Resolver { purpose, allowed: self.private_networks.clone() }
    }

    /// The far end of a tunnel.
    pub async fn open(&self, host: &Host, port: u16) -> Result<TcpStream, Failure> {
        let opening = async { connect(self.resolver(Purpose::Tunnel).addresses(host).await?, port).await };
        let silent = |_| Failure::Unreachable(format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()));
        tokio::time::timeout(CONNECT_TIMEOUT, opening).await.map_err(silent)?
    }
}

async fn connect(addresses: Vec<IpAddr>, port: u16) -> Result<TcpStream, Failure> {
    let attempt = async |(address, place)| {
        if place > 0 {
            tokio::time::sleep(ADDRESS_DELAY * place).await;
        }
        TcpStream::connect(SocketAddr::new(address, port)).await
    };
    let mut attempts: FuturesUnordered<_> = addresses.into_iter().take(MAX_ADDRESSES).zip(0..).map(attempt).collect();
    let mut failure = Failure::Unreachable("it has no address".into());
    while let Some(outcome) = attempts.next().await {
        match outcome.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}
