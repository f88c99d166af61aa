//! Whether the NetworkPolicy is in force: the allowed port answers, and ports that are known to listen don't.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::settings;

/// Most engines drop packets, so silence is all there is to see. It must last this many times as long as the
/// allowed port took to answer, and no less than the floor.
const SILENCE_FACTOR: u32 = 10;
const MIN_SILENCE: Duration = Duration::from_millis(200);
/// An allowed port that is slower than this is no yardstick.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// More than one, so that a lost packet is not taken for a policy.
const PROBES_PER_TARGET: usize = 2;
const PAUSE: Duration = Duration::from_millis(250);

pub struct Targets {
    allowed: SocketAddr,
    canary: SocketAddr,
    kubelets: Vec<SocketAddr>,
}

impl Targets {
    pub fn from_settings() -> Result<Self> {
        let allowed = settings::gateway()?.parse().context("the gateway's address must be numeric")?;
        Ok(Self { allowed, canary: settings::canary()?, kubelets: settings::kubelets()? })
    }

    /// Says what was tested, or else what is still open after `wait`. While the gateway is down there is no
    /// verdict, and the run could do nothing anyway.
    pub async fn examine(&self, wait: Duration) -> Result<Result<String, String>> {
        let start = Instant::now();
        let mut last_open = None;
        loop {
            match self.round().await? {
                Some(open) if open.is_empty() => return Ok(Ok(self.tested(last_open))),
                Some(open) if start.elapsed() >= wait => return Ok(Err(self.finding(&open, wait))),
                Some(open) => {
                    tracing::info!(?open, "waiting for the NetworkPolicy");
                    last_open = Some(start.elapsed());
                }
                None => tracing::info!("the isolation check is waiting for the gateway"),
            }
            sleep(PAUSE).await;
        }
    }

    /// The targets that accepted. Silence counts only if the allowed port answered before and after it.
    async fn round(&self) -> Result<Option<BTreeSet<SocketAddr>>> {
        let Some(before) = self.answer_time().await else { return Ok(None) };
        let silence = MIN_SILENCE.max(before * SILENCE_FACTOR);
        let targets = self.kubelets.iter().chain([&self.canary]).flat_map(|target| [*target; PROBES_PER_TARGET]);
        let mut probes: JoinSet<_> = targets.map(probe).collect();
        let mut ended = Vec::new();
        let all_ended = async {
            while let Some(probe) = probes.join_next().await {
                ended.push(probe);
            }
        };
        let _ = timeout(silence, all_ended).await;
        // The probes stay out meanwhile. A stall that held them up must also let this later connection overtake them.
        let after = self.answer_time().await;
        tokio::task::yield_now().await;
        ended.extend(std::iter::from_fn(|| probes.try_join_next()));

        let mut open = BTreeSet::new();
        for probe in ended {
            open.extend(probe??);
        }
        let steady = after.is_some_and(|after| after * 2 <= silence);
        Ok((steady || !open.is_empty()).then_some(open))
    }

    async fn answer_time(&self) -> Option<Duration> {
        let start = Instant::now();
        timeout(ANSWER_TIMEOUT, TcpStream::connect(self.allowed)).await.ok()?.ok()?;
        Some(start.elapsed())
    }

    fn tested(&self, last_open: Option<Duration>) -> String {
        let (allowed, canary, kubelets) = (self.allowed, self.canary, list(&self.kubelets));
        let late = last_open.map(|time| format!(" Enforcement came {:.1} s late.", time.as_secs_f32()));
        format!(
            "The gateway ({allowed}) answered, while its canary ({canary}) and the node's kubelet ({kubelets}) \
             accepted no TCP connection.{}",
            late.unwrap_or_default()
        )
    }

    fn finding(&self, open: &BTreeSet<SocketAddr>, wait: Duration) -> String {
        let seconds = wait.as_secs();
        if open.contains(&self.canary) {
            return format!(
                "NetworkPolicy is not enforced: after {seconds} s the pod still reached the gateway's canary ({}). \
                 Use a network plugin that enforces egress policies, and check that no cluster-wide policy allows this.",
                self.canary
            );
        }
        format!(
            "The pod's own node is open to it: after {seconds} s it still reached the kubelet ({}). Have the network \
             plugin apply policies to traffic from pods to their node, or block that in the node's firewall.",
            list(open)
        )
    }
}

/// Gives the target back if it accepts. Nothing is sent.
async fn probe(target: SocketAddr) -> Result<Option<SocketAddr>> {
    match TcpStream::connect(target).await {
        Ok(_) => Ok(Some(target)),
        Err(error) if is_barred(&error) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("can't probe {target}")),
    }
}

/// Any other error, such as a lack of descriptors, says nothing about the network.
fn is_barred(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        ConnectionRefused | HostUnreachable | NetworkUnreachable | AddrNotAvailable | PermissionDenied | TimedOut
    ) || error.raw_os_error() == Some(libc::EAFNOSUPPORT)
}

fn list<'a>(addresses: impl IntoIterator<Item = &'a SocketAddr>) -> String {
    addresses.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn closed_ports_prove_nothing_until_the_allowed_one_answers() {
        let [gateway, closed] = [(); 2].map(|()| TcpSocket::new_v4().unwrap());
        let [allowed, canary] = [&gateway, &closed].map(|socket| {
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket.local_addr().unwrap()
        });
        let targets = Targets { allowed, canary, kubelets: vec![canary] };
        assert_eq!(targets.round().await.unwrap(), None);

        let _listening: TcpListener = gateway.listen(64).unwrap();
        assert!(targets.examine(Duration::ZERO).await.unwrap().is_ok());
    }
}
