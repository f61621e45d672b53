//! Where a budget's or a digest's messages go, and the key that signs them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Sha256;
use sqlx::PgConnection;
use url::Url;
use utoipa::ToSchema;

use crate::server::{Error, Result, secret};

const SECRET_PREFIX: &str = "whsec_";
const URL_BYTES: usize = 2_048;

/// A webhook's address is a secret, and is never shown.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookStatus {
    /// The last two labels of its host, or its IP address.
    #[schema(example = "slack.com")]
    pub domain: String,
    /// Messages that it has not taken yet.
    pub undelivered: i64,
    /// Why one of those failed.
    #[schema(example = "it answered 404")]
    pub last_failure: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Signed<T> {
    #[serde(flatten)]
    pub item: T,
    /// Verifies its messages. Only the answer that made it has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing_secret: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Owner {
    Budget(i32),
    Digest(i32),
}

#[derive(Default)]
pub(super) struct Hooked {
    /// What changed, for the audit log.
    pub summary: Value,
    pub new_secret: Option<String>,
}

/// Sets what is given and keeps the rest. An empty `url` removes the webhook.
pub(super) async fn set(
    transaction: &mut PgConnection,
    owner: Owner,
    url: Option<String>,
    secret: Option<String>,
) -> Result<Hooked> {
    let (budget_id, digest_id) = match owner {
        Owner::Budget(id) => (Some(id), None),
        Owner::Digest(id) => (None, Some(id)),
    };
    if url.is_none() && secret.is_none() {
        return Ok(Hooked::default());
    }
    if budget_id.is_some() && url.as_deref() == Some("") {
        let removing = sqlx::query("delete from webhooks where budget_id = $1").bind(budget_id);
        let removed = removing.execute(transaction).await?.rows_affected() > 0;
        return Ok(Hooked { summary: json!(removed.then_some("removed")), new_secret: None });
    }
    let url = url.as_deref().map(checked_url).transpose()?;
    let (domain, key) = (url.as_ref().map(domain), secret.as_deref().map(decode_secret).transpose()?);
    let summary = json!({ "domain": domain, "signing_secret_given": key.is_some() });
    let existing: Option<i32> = sqlx::query_scalar(
        "update webhooks set url = coalesce($3, url), domain = coalesce($4, domain), key = coalesce($5, key)
         where budget_id = $1 or digest_id = $2 returning id",
    )
    .bind(budget_id)
    .bind(digest_id)
    .bind(url.as_ref().map(Url::as_str))
    .bind(&domain)
    .bind(&key)
    .fetch_optional(&mut *transaction)
    .await?;
    if let Some(id) = existing {
        let retry = "update deliveries set attempts = 0, next_attempt_at = '-infinity' where webhook_id = $1";
        sqlx::query(retry).bind(id).execute(transaction).await?;
        return Ok(Hooked { summary, new_secret: None });
    }
    let url = url.ok_or_else(|| Error::invalid("`signing_secret` needs a `webhook_url`"))?;
    let random = secret::random::<32>()?;
    sqlx::query("insert into webhooks (budget_id, digest_id, url, domain, key) values ($1, $2, $3, $4, $5)")
        .bind(budget_id)
        .bind(digest_id)
        .bind(url.as_str())
        .bind(domain)
        .bind(key.as_deref().unwrap_or(&random))
        .execute(transaction)
        .await?;
    let new_secret = key.is_none().then(|| format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(random)));
    Ok(Hooked { summary, new_secret })
}

/// The `webhook-signature` header.
pub(super) fn signature(key: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    let tag = mac.chain_update(format!("{id}.{timestamp}.{body}")).finalize();
    format!("v1,{}", BASE64_STANDARD.encode(tag.into_bytes()))
}

fn checked_url(text: &str) -> Result<Url> {
    let usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str().len() <= URL_BYTES
            && url.as_str().parse::<ureq::http::Uri>().is_ok()
    };
    Url::parse(text).ok().filter(usable).ok_or_else(|| {
        Error::Invalid(format!("`webhook_url` must be an http or https address of at most {URL_BYTES} bytes"))
    })
}

/// Some services put the secret in a subdomain.
fn domain(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    let cut = url.domain().and_then(|name| name.rmatch_indices('.').nth(1));
    cut.map_or(host, |(dot, _)| &host[dot + 1..]).into()
}

fn decode_secret(secret: &str) -> Result<Vec<u8>> {
    let key = secret.trim().strip_prefix(SECRET_PREFIX).and_then(|key| BASE64_STANDARD.decode(key).ok());
    key.filter(|key| (24..=64).contains(&key.len())).ok_or_else(|| {
        Error::Invalid(format!("`signing_secret` must be `{SECRET_PREFIX}` and 24 to 64 bytes in base64"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_that_of_the_specifications_own_example() {
        let key = decode_secret("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let signed =
            signature(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
        assert_eq!(signed, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn what_is_shown_of_an_address_holds_no_secret() {
        let addresses = [
            "https://secret.m.example.com/",
            "https://a:secret@example.com/secret?secret",
            "http://127.0.0.1:9/secret",
        ];
        assert_eq!(
            addresses.map(|url| domain(&url.parse().unwrap())),
            ["example.com", "example.com", "127.0.0.1"]
        );
    }
}
