//! Turns a host into the addresses that the guard lets through. Callers connect to those, and never resolve again.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use url::Host;

use super::guard::{self, Barred, Purpose};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Barred(Barred),
    #[error("{0}")]
    Unreachable(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

#[derive(Clone)]
pub struct Resolver {
    pub purpose: Purpose,
    pub allowed: Arc<[IpNet]>,
}

impl Resolver {
    pub async fn addresses(&self, host: &Host) -> Result<Vec<IpAddr>, Failure> {
        let mut found = match host {
            Host::Ipv4(address) => vec![IpAddr::from(*address)],
            Host::Ipv6(address) => vec![IpAddr::from(*address)],
            // DNS may not know these names, and a corporate proxy would take them for itself.
            Host::Domain(name) if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") => {
                vec![Ipv4Addr::LOCALHOST.into()]
            }
            Host::Domain(name) => {
                tracing::debug!(name, "resolving");
                let found = tokio::net::lookup_host((query(name, self.purpose), 0)).await;
                let found = found.map_err(|error| Failure::Unreachable(format!("its name does not resolve ({error})")));
                found?.map(|address| address.ip()).collect()
            }
        };
        let mut barred = None;
        found.retain(|address| {
            guard::check(*address, self.purpose, &self.allowed).map_err(|why| barred = Some(why)).is_ok()
        });
        barred.filter(|_| found.is_empty()).map_or(Ok(found), |why| Err(Failure::Barred(why)))
    }
}

impl reqwest::dns::Resolve for Resolver {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let (resolver, host) = (self.clone(), Host::Domain(name.as_str().into()));
        Box::pin(async move {
            let found = resolver.addresses(&host).await?.into_iter().map(|address| SocketAddr::new(address, 0));
            Ok(Box::new(found) as reqwest::dns::Addrs)
        })
    }
}

/// A pod's search path would make `example.org` the Service `example` of a namespace `org`, so a name gets a final
/// dot unless it is written as a Service's. Only a model may be `service` or `service.namespace`: its certificate
/// tells it from a public host.
fn query(name: &str, purpose: Purpose) -> String {
    let is_service = name.ends_with(".svc") || (purpose == Purpose::Model && name.matches('.').count() < 2);
    if is_service || name.ends_with('.') { name.into() } else { format!("{name}.") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_path_applies_only_to_names_written_as_services() {
        let cases = [
            ("example.org", Purpose::Tunnel, "example.org."),
            ("kubernetes", Purpose::Tunnel, "kubernetes."),
            ("mirror.tools.svc", Purpose::Tunnel, "mirror.tools.svc"),
            ("vllm.llm", Purpose::Model, "vllm.llm"),
            ("api.example.org", Purpose::Model, "api.example.org."),
            ("api.example.org.", Purpose::Model, "api.example.org."),
        ];
        for (name, purpose, expected) in cases {
            assert_eq!(query(name, purpose), expected);
        }
    }
}
