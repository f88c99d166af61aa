//! Creates an attempt's pod, after the policy and the claim that it needs.

use std::net::SocketAddr;

use agentrun_crds::{AgentRun, labels};
use agentrun_service::config::RUNNER_PORT;
use agentrun_service::status::has_code;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, Preconditions};
use kube::{Resource, ResourceExt};

use crate::context::{Context, Hindrance, post_params};
use crate::pod::spec::Blueprint;
use crate::policy;
use crate::resolve::{INVALID_SPEC, WORKSPACE_LOST};

pub async fn launch(context: &Context, run: &AgentRun) -> Result<Pod, Hindrance> {
    let (namespace, status) = (run.namespace().unwrap_or_default(), run.state());
    let settings = status.resolved.clone().unwrap_or_default().sandbox;
    let blueprint = Blueprint {
        settings: &settings,
        runner: &context.config.runner,
        gateway: gateway_address(context).await?,
        claim_name: status.claim_name.as_deref(),
    };
    let (policy, claim) = tokio::join!(policy::ensure(context, &namespace), ensure_claim(context, run, &blueprint));
    policy.map_err(|error| refusal("NetworkPolicy", error))?;
    claim?;

    let name = status.pod_name.as_deref().unwrap_or_default();
    let mut pod = Pod { metadata: owned(run, name), spec: Some(blueprint.pod()), status: None };
    let own_labels = std::mem::replace(pod.labels_mut(), blueprint.labels());
    pod.labels_mut().extend(own_labels);
    pod.annotations_mut().insert(labels::ATTEMPT.into(), status.attempts.unwrap_or(0).to_string());

    let pods = context.api::<Pod>(&namespace);
    let error = match pods.create(&post_params(), &pod).await {
        Ok(created) => return Ok(created),
        Err(error) => error,
    };
    // A retried create meets its own pod, either as a conflict or as the last unit of a quota.
    match pods.get_opt(name).await? {
        Some(found) if is_owned(&found, run) => Ok(found),
        Some(_) => Err(in_the_way("Pod", name)),
        // Only the run's own fields can be at fault, and they can't be changed.
        None if matches!(&error, kube::Error::Api(status) if status.message.starts_with(&format!("Pod {name:?} is invalid")))
            && run.spec.sandbox.as_ref().is_some_and(|sandbox| sandbox.profile_ref.is_none()) =>
        {
            Err(refusal("Pod", error).with_reason(INVALID_SPEC))
        }
        None => Err(refusal("Pod", error)),
    }
}

async fn gateway_address(context: &Context) -> Result<SocketAddr, Hindrance> {
    let gateway = &context.config.gateway;
    let service = context.api::<Service>(&gateway.namespace).get_opt(&gateway.service).await?;
    let address = service.and_then(|service| service.spec?.cluster_ip?.parse().ok());
    address.map(|address| SocketAddr::new(address, RUNNER_PORT)).ok_or_else(|| {
        let message =
            format!("Service {}/{} has no cluster IP. Reinstall the chart.", gateway.namespace, gateway.service);
        Hindrance::blocked("GatewayNotFound", message)
    })
}

async fn ensure_claim(context: &Context, run: &AgentRun, blueprint: &Blueprint<'_>) -> Result<(), Hindrance> {
    const KIND: &str = "PersistentVolumeClaim";
    let claims = context.api::<PersistentVolumeClaim>(&run.namespace().unwrap_or_default());
    let Some(name) = blueprint.claim_name.filter(|_| blueprint.settings.existing_claim().is_none()) else {
        return Ok(());
    };
    let wanted = blueprint.claim();
    let found = claims.get_opt(name).await?;
    // An empty volume in its place would have the model carry on as if its files were there.
    if run.state().start_time.is_some()
        && found.as_ref().is_none_or(|claim| claim.metadata.deletion_timestamp.is_some())
    {
        return Err(Hindrance::blocked(
            WORKSPACE_LOST,
            format!("{KIND} {name} was deleted, and the run's files with it."),
        ));
    }
    let Some(found) = found else {
        let claim = PersistentVolumeClaim { metadata: owned(run, name), spec: Some(wanted), status: None };
        return match claims.create(&post_params(), &claim).await {
            Err(error) if !has_code(&error, 409) => Err(refusal(KIND, error)),
            _ => Ok(()),
        };
    };
    if !is_owned(&found, run) {
        return Err(in_the_way(KIND, name));
    }
    // A claim that never got a volume holds no data, so it can make way for a corrected storage class.
    let spec = found.spec.clone().unwrap_or_default();
    let outdated = spec.volume_name.is_none()
        && wanted.storage_class_name.is_some()
        && wanted.storage_class_name != spec.storage_class_name;
    if outdated {
        let unchanged = Preconditions { uid: found.uid(), resource_version: found.resource_version() };
        claims.delete(name, &DeleteParams::default().preconditions(unchanged)).await?;
    }
    if outdated || found.metadata.deletion_timestamp.is_some() {
        return Err(Hindrance::blocked(
            "ClaimTerminating",
            format!("{KIND} {name} is being deleted, and will be made again."),
        ));
    }
    Ok(())
}

fn owned(run: &AgentRun, name: &str) -> ObjectMeta {
    let labels = [(labels::RUN_UID, run.uid().unwrap_or_default()), (labels::MANAGED_BY, labels::MANAGER.into())];
    ObjectMeta {
        name: Some(name.into()),
        labels: Some(labels.map(|(key, value)| (key.into(), value)).into()),
        owner_references: run.controller_owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

fn is_owned(object: &impl ResourceExt, run: &AgentRun) -> bool {
    object.labels().get(labels::RUN_UID) == run.metadata.uid.as_ref()
}

fn in_the_way(kind: &str, name: &str) -> Hindrance {
    Hindrance::blocked(
        "NameTaken",
        format!("{kind} {name} exists and is not this run's. The run goes on once it is gone."),
    )
}

/// Admission's answers are for the run's author to see. Anything else is a fault of the moment.
fn refusal(kind: &str, error: kube::Error) -> Hindrance {
    match &error {
        kube::Error::Api(status) if status.code == 403 && status.message.contains("exceeded quota") => {
            Hindrance::blocked("QuotaExceeded", format!("The run goes on when the quota has room: {}", status.message))
        }
        kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) || status.message.contains("webhook") => {
            Hindrance::blocked("PodRejected", format!("The API server refused the {kind}: {}", status.message))
        }
        _ => error.into(),
    }
}
