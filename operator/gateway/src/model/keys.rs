//! An endpoint's Secrets: reading them, showing them to the server, and understanding its complaints about them.

use std::collections::HashMap;

use agentrun_crds::{Cause, ModelEndpointSpec, Reason, SecretKeyRef};
use agentrun_protocol::wire::Code;
use agentrun_service::secrets;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use kube::ResourceExt;
use secrecy::{ExposeSecret, SecretString};

use super::endpoint::{self, KeyHeaders};
use super::redact::Redactor;
use crate::auth::Attempt;
use crate::error::{Result, refuse};
use crate::{Gateway, status};

/// Local servers take any word as a key, and blanking a word such as `EMPTY` would damage replies.
const MIN_SECRET_BYTES: usize = 12;

#[derive(Default)]
pub struct Keys(pub HashMap<SecretKeyRef, SecretString>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    Cached,
    Fresh,
}

/// A Secret that goes missing holds the run up, and shows in its status, until it is back.
pub async fn read(gateway: &Gateway, attempt: &Attempt, endpoint: &ModelEndpointSpec, age: Age) -> Result<Keys> {
    let (mut all, cache) = (Keys::default(), &gateway.providers.keys);
    for to in endpoint.secret_refs() {
        let id = (attempt.run.namespace().unwrap_or_default(), to.clone());
        let found = match cache.get(&id).filter(|_| age == Age::Cached) {
            Some(key) => Ok(key),
            None => secrets::read(&gateway.client, &id.0, to).await?.inspect(|key| cache.insert(id, key.clone())),
        };
        match found {
            Ok(key) => all.0.insert(to.clone(), key),
            Err(cause) => {
                status::set_obstacle(gateway, &attempt.slot, cause.clone()).await;
                return Err(refuse(Code::Unavailable, cause.message));
            }
        };
    }
    let is_ours = |obstacle: &Cause| matches!(obstacle.reason, Reason::SecretNotFound | Reason::SecretUnusable);
    status::clear_obstacle(gateway, &attempt.slot, is_ours).await;
    Ok(all)
}

impl Keys {
    fn get(&self, to: Option<&SecretKeyRef>) -> Option<&str> {
        self.0.get(to?).map(ExposeSecret::expose_secret)
    }

    pub fn headers(&self, endpoint: &ModelEndpointSpec, form: KeyHeaders) -> Result<HeaderMap> {
        let standard = endpoint::headers(endpoint, self.get(endpoint.api_key_secret_ref.as_ref()), form);
        let own = endpoint.headers.iter().flatten().map(|header| {
            (&*header.name, header.value.as_deref().or(self.get(header.secret_ref.as_ref())).unwrap_or_default())
        });
        let mut all = HeaderMap::new();
        for (name, value) in standard.iter().map(|(name, value)| (*name, value.as_str())).chain(own) {
            let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
                return Err(refuse(Code::Invalid, format!("the header {name} is not valid")));
            };
            value.set_sensitive(true);
            all.insert(name, value);
        }
        Ok(all)
    }

    pub fn redactors(&self) -> impl Iterator<Item = Redactor> {
        self.0.values().map(ExposeSecret::expose_secret).filter(|key| key.len() >= MIN_SECRET_BYTES).map(Redactor::new)
    }
}

/// What a server has against the credentials that it was shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Complaint {
    /// They are wrong, or were revoked.
    Key,
    /// They came in two headers, or in one that it doesn't want.
    Headers,
}

impl Complaint {
    /// `words` is the response's body in lower case. Some servers refuse a key with a 400 or a 403.
    pub fn of(status: StatusCode, words: &str) -> Option<Self> {
        const CREDENTIALS: [&str; 7] = ["authoriz", "authentic", "api-key", "api key", "api_key", "apikey", "credential"];
        const SEVERAL: [&str; 12] = [
            "both", "multiple", "more than one", "only one", "exactly one", "conflict", "ambiguous", "together",
            "same time", "simultaneous", "exclusive", "duplicate",
        ];
        let has = |any: &[&str]| any.iter().any(|word| words.contains(word));
        let is_about_credentials = matches!(status.as_u16(), 401 | 403) || (status == 400 && has(&CREDENTIALS));
        let kind = if has(&SEVERAL) || has(&["authorization", "bearer"]) { Self::Headers } else { Self::Key };
        is_about_credentials.then_some(kind)
    }
}

#[cfg(test)]
mod tests {
    use super::Complaint::*;
    use super::*;

    #[test]
    fn a_complaint_is_known_by_its_sense() {
        for (status, words, expected) in [
            (401, "request must not include both 'authorization' and 'x-api-key' headers", Some(Headers)),
            (400, "multiple authentication methods were provided", Some(Headers)),
            (403, "send only one credential", Some(Headers)),
            (401, "invalid bearer token", Some(Headers)),
            (401, r#"{"type":"authentication_error","message":"invalid x-api-key"}"#, Some(Key)),
            (401, "", Some(Key)),
            (400, "api key not valid", Some(Key)),
            (400, "temperature and top_p cannot both be specified", None),
            (429, "this api key has had too many requests", None),
        ] {
            assert_eq!(Complaint::of(StatusCode::from_u16(status).unwrap(), words), expected, "{words}");
        }
    }
}
