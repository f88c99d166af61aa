//! The two kinds of store: a volume, and an S3 bucket.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use agentrun_service::config::{self, Config, Gateway, Proxy, S3};
use anyhow::{Context, Result, ensure};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

/// Each pair is one way to get credentials. With none, the client would borrow the node's from instance metadata.
const CREDENTIALS: [[&str; 2]; 3] = [
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
];
/// A pod identity agent is on the node, where no proxy can reach it.
const NODE_AGENTS: &str = "169.254.170.23,fd00:ec2::23";
const SILENCE: Duration = Duration::from_secs(30);

pub fn open(config: &Config) -> Result<Arc<dyn ObjectStore>> {
    if let Some(s3) = &config.store.s3 {
        return bucket(s3, &config.gateway).context("store.s3");
    }
    let volume = LocalFileSystem::new_with_prefix(&config.store.path).context("can't open the store's volume")?;
    Ok(Arc::new(volume.with_fsync(true).with_automatic_cleanup(true)))
}

fn bucket(s3: &S3, gateway: &Gateway) -> Result<Arc<dyn ObjectStore>> {
    ensure!(
        CREDENTIALS.iter().any(|pair| pair.iter().all(|name| std::env::var(name).is_ok())),
        "there are no credentials: set store.s3.secretName, or give the gateway's service account an identity"
    );
    // Callers retry for as long as it takes, and an early error lets the run's status say what is wrong.
    let retry = RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::from_env()
        .with_client_options(client_options(s3, gateway)?)
        .with_retry(retry)
        .with_bucket_name(&s3.bucket)
        .with_region(&s3.region)
        .with_virtual_hosted_style_request(!s3.path_style);
    if !s3.endpoint.is_empty() {
        builder = builder.with_endpoint(endpoint(s3)?);
    }
    Ok(Arc::new(PrefixStore::new(builder.build()?, s3.prefix.as_str())))
}

/// The client puts the bucket into the host's name only for AWS's own endpoints.
fn endpoint(s3: &S3) -> Result<String> {
    let mut url = Url::parse(&s3.endpoint).context("endpoint")?;
    if !s3.path_style {
        let host = format!("{}.{}", s3.bucket, url.domain().context("an endpoint that is an address needs pathStyle")?);
        url.set_host(Some(&host))?;
    }
    Ok(url.as_str().trim_end_matches('/').into())
}

fn client_options(s3: &S3, gateway: &Gateway) -> Result<ClientOptions> {
    // A download goes at its reader's pace, so only silence is timed.
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(SILENCE);
    let mut options = options.with_allow_http(s3.endpoint.starts_with("http://"));
    if let Some(bundle) = &gateway.ca_bundle {
        let authorities = Certificate::from_pem_bundle(bundle.as_bytes())?;
        options = authorities.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    if let Some(proxy) = &gateway.proxy {
        let exempt = format!("{NODE_AGENTS},{}", proxy.no_proxy.join(",").replace("*.", "."));
        options = options.with_proxy_url(proxy_url(proxy)?).with_proxy_excludes(exempt);
    }
    Ok(options)
}

fn proxy_url(proxy: &Proxy) -> Result<Url> {
    let mut url = Url::parse(&proxy.url).context("gateway.proxy.url")?;
    // The setters escape every character that needs it but this one.
    let variable =
        |name| std::env::var(name).ok().map(|value| value.trim_end_matches(['\r', '\n']).replace('%', "%25"));
    if let Some((user, password)) = variable("PROXY_USERNAME").zip(variable("PROXY_PASSWORD")) {
        let set = url.set_username(&user).and(url.set_password(Some(&password)));
        set.ok().context("gateway.proxy.url has no host")?;
    }
    Ok(url)
}

/// Starts to remove what a killed gateway was still writing to its volume. A volume has one gateway at a time, so
/// a file from before this one started has no writer.
pub fn tidy(config: &config::Store) {
    if config.s3.is_some() {
        return;
    }
    let (volume, started) = (config.path.clone(), SystemTime::now());
    // Not on the runtime, which would wait for the walk before the process could end.
    std::thread::spawn(move || {
        if let Err(error) = remove_leftovers(&volume, started) {
            tracing::warn!(%error, "can't remove partial files from the store");
        }
    });
}

/// They are named `NAME#NUMBER`, and the store's listings leave them out.
fn remove_leftovers(directory: &std::path::Path, started: SystemTime) -> std::io::Result<()> {
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let staged = name.to_string_lossy().rsplit_once('#').is_some_and(|(_, tail)| tail.parse::<u64>().is_ok());
        let removal = || match entry.file_type()? {
            kind if kind.is_dir() && name != "lost+found" => remove_leftovers(&entry.path(), started),
            _ if staged && entry.metadata()?.modified()? < started => std::fs::remove_file(entry.path()),
            _ => Ok(()),
        };
        match removal() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_earlier_gateway_left_half_written_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        let folder = directory.path().join("uploads/ns");
        std::fs::create_dir_all(&folder).unwrap();
        let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let files = [("killed.tar#1", 1), ("writing.tar#1", 3), ("whole.tar", 1)];
        for (name, written) in files {
            std::fs::File::create(folder.join(name)).unwrap().set_modified(time(written)).unwrap();
        }
        remove_leftovers(directory.path(), time(2)).unwrap();
        assert_eq!(files.map(|(name, _)| folder.join(name).exists()), [false, true, true]);
    }

    #[test]
    fn the_bucket_goes_into_the_host_unless_the_style_is_path() {
        let s3 = |url: &str, path_style| S3 { bucket: "b".into(), endpoint: url.into(), path_style, ..S3::default() };
        assert_eq!(endpoint(&s3("https://s3.test:9000/", false)).unwrap(), "https://b.s3.test:9000");
        assert_eq!(endpoint(&s3("https://s3.test:9000/", true)).unwrap(), "https://s3.test:9000");
        assert!(endpoint(&s3("http://127.0.0.1", false)).is_err());
    }
}
