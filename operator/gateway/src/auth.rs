//! Who is calling: a token names a pod, and a run's status names the one pod that may act for it.

use std::sync::Arc;
use std::time::Duration;

use agentrun_crds::AgentRun;
use agentrun_protocol::pod::TOKEN_AUDIENCE;
use agentrun_protocol::wire::Code;
use aws_lc_rs::digest;
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::Api;
use kube::api::PostParams;

use crate::Gateway;
use crate::error::{Error, Result, refuse};
use crate::runs::Slot;
use agentrun_service::cache::Cache;

const MAX_TOKEN_BYTES: usize = 8192;

/// The pod that a valid token is bound to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodId {
    pub namespace: String,
    pub uid: String,
}

/// Reviews by the token's hash. A deleted pod's token may live on here, but its run has let go of the pod.
pub struct Tokens(Cache<Vec<u8>, PodId>);

impl Default for Tokens {
    fn default() -> Self {
        Self(Cache::new(Duration::from_secs(300)))
    }
}

impl FromRequestParts<Arc<Gateway>> for PodId {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        let stranger = || refuse(Code::Unauthenticated, "this gateway answers only to a runner's token");
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        let token = token.filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len())).ok_or_else(stranger)?;

        let hash = digest::digest(&digest::SHA256, token.as_bytes()).as_ref().to_vec();
        if let Some(pod) = gateway.tokens.0.get(&hash) {
            return Ok(pod);
        }
        let spec = TokenReviewSpec { audiences: Some(vec![TOKEN_AUDIENCE.into()]), token: Some(token.into()) };
        let review = TokenReview { spec, ..TokenReview::default() };
        let review = Api::<TokenReview>::all(gateway.client.clone()).create(&PostParams::default(), &review).await?;
        let pod = review.status.and_then(bound_pod).ok_or_else(stranger)?;
        gateway.tokens.0.insert(hash, pod.clone());
        Ok(pod)
    }
}

fn bound_pod(review: TokenReviewStatus) -> Option<PodId> {
    // An authenticator that knows nothing of audiences returns none, and its tokens are not meant for us.
    let for_us = review.audiences?.iter().any(|audience| audience == TOKEN_AUDIENCE);
    let user = review.user.filter(|_| for_us && review.authenticated == Some(true))?;
    let (namespace, _) = user.username.as_deref()?.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let uid = user.extra?.remove("authentication.kubernetes.io/pod-uid")?.pop()?;
    Some(PodId { namespace: namespace.into(), uid })
}

/// The current attempt of a run. All that a request may touch follows from this, never from the request.
pub struct Attempt {
    pub run: Arc<AgentRun>,
    pub slot: Arc<Slot>,
}

impl Attempt {
    pub fn number(&self) -> u32 {
        self.run.state().attempts.unwrap_or(0).unsigned_abs()
    }
}

impl FromRequestParts<Arc<Gateway>> for Attempt {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        let pod = PodId::from_request_parts(parts, gateway).await?;
        let slot = gateway.runs.slot(&pod);
        let run =
            slot.run().ok_or_else(|| refuse(Code::Unassigned, "this pod is not the current attempt of any run"))?;
        Ok(Self { run, slot })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_bound_token_for_this_audience_names_a_pod() {
        let good = json!({
            "authenticated": true, "audiences": [TOKEN_AUDIENCE],
            "user": {"username": "system:serviceaccount:ns:default", "extra": {"authentication.kubernetes.io/pod-uid": ["u"]}},
        });
        let read = |review| bound_pod(serde_json::from_value(review).unwrap());
        assert_eq!(read(good.clone()), Some(PodId { namespace: "ns".into(), uid: "u".into() }));
        let flaws = [
            ("/authenticated", json!(false)),
            ("/audiences", json!(null)),
            ("/audiences", json!(["https://kubernetes.default.svc"])),
            ("/user/username", json!("admin")),
            ("/user/extra", json!({})),
        ];
        for (path, value) in flaws {
            let mut review = good.clone();
            *review.pointer_mut(path).unwrap() = value;
            assert_eq!(read(review), None, "{path}");
        }
    }
}
