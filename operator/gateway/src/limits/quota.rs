//! What one pod's token may hold at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use agentrun_protocol::wire::Code;
use agentrun_service::cache::lock;
use axum::body::{Body, Bytes, HttpBody};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::busy;
use crate::auth::PodId;
use crate::error::{Result, refuse};

/// A worker that serves hundreds of runs has about three requests open for each.
const REQUESTS_PER_POD: usize = 4096;
/// Twice what a runner's proxy admits, since a closed tunnel takes a moment to be freed.
const TUNNELS_PER_POD: usize = 256;
const TUNNELS: usize = 8192;
const OPENINGS_PER_POD: usize = 16;
const BODY_BYTES_PER_POD: usize = 128 << 20;
const BODY_BYTES: usize = 512 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Quotas {
    by_pod: Mutex<HashMap<PodId, Weak<Quota>>>,
    tunnels: Arc<Semaphore>,
    memory: Arc<Semaphore>,
}

/// It lasts for as long as any of it is held. Each request has its pod's as an extension.
pub struct Quota {
    requests: Arc<Semaphore>,
    openings: Semaphore,
    /// The pod's own, and then the gateway's.
    tunnels: [Arc<Semaphore>; 2],
    memory: [Arc<Semaphore>; 2],
}

/// A part of a quota, which is given back on drop.
pub struct Held {
    _permits: Vec<OwnedSemaphorePermit>,
    _quota: Arc<Quota>,
}

fn pool(size: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(size))
}

impl Default for Quotas {
    fn default() -> Self {
        Self { by_pod: Mutex::default(), tunnels: pool(TUNNELS), memory: pool(BODY_BYTES) }
    }
}

impl Quotas {
    pub fn of(&self, pod: &PodId) -> Arc<Quota> {
        let mut by_pod = lock(&self.by_pod);
        if let Some(quota) = by_pod.get(pod).and_then(Weak::upgrade) {
            return quota;
        }
        if by_pod.len() == by_pod.capacity() {
            by_pod.retain(|_, quota| quota.strong_count() > 0);
        }
        let quota = Arc::new(Quota {
            requests: pool(REQUESTS_PER_POD),
            openings: Semaphore::new(OPENINGS_PER_POD),
            tunnels: [pool(TUNNELS_PER_POD), self.tunnels.clone()],
            memory: [pool(BODY_BYTES_PER_POD), self.memory.clone()],
        });
        by_pod.insert(pod.clone(), Arc::downgrade(&quota));
        quota
    }
}

impl Quota {
    pub fn request(self: &Arc<Self>) -> Result<Held> {
        self.one_of(std::slice::from_ref(&self.requests), "requests at once")
    }

    pub fn tunnel(self: &Arc<Self>) -> Result<Held> {
        self.one_of(&self.tunnels, "open tunnels")
    }

    fn one_of(self: &Arc<Self>, pools: &[Arc<Semaphore>], what: &str) -> Result<Held> {
        let permits = pools.iter().map(|pool| pool.clone().try_acquire_owned().map_err(|_| busy(what)));
        Ok(Held { _permits: permits.collect::<Result<_>>()?, _quota: self.clone() })
    }

    /// Waits for a turn to resolve and connect, so that one pod's slow names can't occupy every resolver thread.
    pub async fn opening(&self) -> Result<SemaphorePermit<'_>> {
        self.openings.acquire().await.map_err(|_| busy("tunnels being opened"))
    }

    /// Waits until there is room.
    pub async fn memory(self: &Arc<Self>, bytes: usize) -> Result<Held> {
        let mut permits = Vec::new();
        for pool in &self.memory {
            let room = pool.clone().acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX));
            let room = tokio::time::timeout(BODY_TIMEOUT, room).await.ok().and_then(|room| room.ok());
            permits.push(room.ok_or_else(|| busy("request bodies in memory"))?);
        }
        Ok(Held { _permits: permits, _quota: self.clone() })
    }

    /// A whole request body, which counts against the quota until its last clone is dropped. One that breaks off is
    /// worth sending again; one that is too large is not.
    pub async fn read_body(self: &Arc<Self>, mut body: Body, max_bytes: usize, what: &str) -> Result<Bytes> {
        struct Counted {
            bytes: Vec<u8>,
            _held: Held,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        let declared = body.size_hint().exact().and_then(|size| usize::try_from(size).ok());
        let room = declared.map_or(max_bytes, |size| size.min(max_bytes));
        let (held, mut bytes) = (self.memory(room).await?, Vec::with_capacity(room));
        let broken = || refuse(Code::Unavailable, format!("{what} broke off"));
        let reading = async {
            while let Some(frame) = body.frame().await {
                let chunk = frame.map_err(|_| broken())?.into_data().unwrap_or_default();
                if bytes.len() + chunk.len() > room {
                    return Err(refuse(Code::TooLarge, format!("{what} may have at most {} MiB", max_bytes >> 20)));
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(())
        };
        tokio::time::timeout(BODY_TIMEOUT, reading).await.map_err(|_| broken())??;
        Ok(Bytes::from_owner(Counted { bytes, _held: held }))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn pod(uid: &str) -> PodId {
        PodId { namespace: "ns".into(), uid: uid.into() }
    }

    #[tokio::test]
    async fn a_pod_that_has_used_its_quota_holds_up_only_itself() {
        let quotas = Quotas::default();
        let tunnels: Vec<_> = std::iter::from_fn(|| quotas.of(&pod("greedy")).tunnel().ok()).collect();
        let requests: Vec<_> = std::iter::from_fn(|| quotas.of(&pod("greedy")).request().ok()).collect();
        assert_eq!((tunnels.len(), requests.len()), (TUNNELS_PER_POD, REQUESTS_PER_POD));

        let (greedy, other) = (quotas.of(&pod("greedy")), quotas.of(&pod("other")));
        let _most = greedy.memory(BODY_BYTES_PER_POD - 4).await.unwrap();
        let body = greedy.read_body("four".into(), 4, "it").await.unwrap();
        assert!(greedy.memory(1).now_or_never().is_none());
        assert!(other.tunnel().is_ok() && other.request().is_ok() && other.memory(BODY_BYTES_PER_POD).await.is_ok());

        drop((body, tunnels));
        assert!(greedy.tunnel().is_ok());
        assert_eq!(greedy.read_body("five!".into(), 4, "it").await.unwrap_err().0.code, Code::TooLarge);
    }
}
