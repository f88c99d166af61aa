//! What can be learned of a token without asking the API server. It only decides whether asking is worthwhile.

use agentrun_protocol::pod::TOKEN_AUDIENCE;
use aws_lc_rs::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::Value;

pub struct Jwt<'a> {
    /// As claimed, and so to be believed only if the signature is good.
    pub pod_uid: String,
    signed: &'a str,
    signature: Vec<u8>,
}

/// The cluster's public keys, as `/openid/v1/jwks` gives them.
#[derive(Default, Deserialize)]
pub struct Keys {
    keys: Vec<Value>,
}

impl<'a> Jwt<'a> {
    /// `None` unless it claims to be a pod's token for this gateway.
    pub fn parse(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.')?.1)?).ok()?;
        let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        audiences.iter().find(|audience| *audience == TOKEN_AUDIENCE)?;
        let pod_uid = claims.pointer("/kubernetes.io/pod/uid")?.as_str()?.into();
        Some(Self { pod_uid, signed, signature: decode(signature)? })
    }

    pub fn is_signed_by(&self, keys: &Keys) -> bool {
        keys.keys.iter().any(|key| self.verify(key).is_some())
    }

    fn verify(&self, key: &Value) -> Option<()> {
        let (part, message) = (|name: &str| decode(key[name].as_str()?), self.signed.as_bytes());
        let curve = match key["crv"].as_str() {
            Some("P-256") => &signature::ECDSA_P256_SHA256_FIXED,
            Some("P-384") => &signature::ECDSA_P384_SHA384_FIXED,
            Some("P-521") => &signature::ECDSA_P521_SHA512_FIXED,
            _ => {
                let key = RsaPublicKeyComponents { n: part("n")?, e: part("e")? };
                return key.verify(&signature::RSA_PKCS1_2048_8192_SHA256, message, &self.signature).ok();
            }
        };
        let point = [vec![4], part("x")?, part("y")?].concat();
        UnparsedPublicKey::new(curve, point).verify(message, &self.signature).ok()
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{EcdsaKeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_read_only_if_it_is_for_us_and_signed_only_by_its_own_key() {
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let [own, other] =
            [(); 2].map(|()| EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap());
        let token = |claims: Value, key: &EcdsaKeyPair| {
            let signed = format!("e30.{}", encode(claims.to_string().as_bytes()));
            let signature = key.sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes()).unwrap();
            format!("{signed}.{}", encode(signature.as_ref()))
        };
        let (x, y) = own.public_key().as_ref()[1..].split_at(32);
        let keys = Keys { keys: vec![json!({"crv": "P-256", "x": encode(x), "y": encode(y)})] };
        let read = |token: String| Jwt::parse(&token).map(|jwt| jwt.is_signed_by(&keys));
        let claims = |audience| json!({"aud": [audience], "kubernetes.io": {"pod": {"uid": "u"}}});

        assert_eq!(read(token(claims(TOKEN_AUDIENCE), &own)), Some(true));
        assert_eq!(read(token(claims(TOKEN_AUDIENCE), &other)), Some(false));
        assert_eq!(read(token(claims("another"), &own)), None);
        assert_eq!(read(token(json!({"aud": TOKEN_AUDIENCE}), &own)), None);
        assert_eq!(read("a.b.c".into()), None);
    }
}
