use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;

use super::hook::{Hook, Received, SECRET_PATH};
use super::{budget, patch, spend};
use crate::support::{Server, wait_for};

fn is_signed(message: &Received, secret: &str) -> bool {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
    let tag =
        BASE64_STANDARD.decode(message.header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
    let signed = [message.header("webhook-id"), message.header("webhook-timestamp"), &message.body].join(".");
    Hmac::<sha2::Sha256>::new_from_slice(&key).unwrap().chain_update(signed).verify_slice(&tag).is_ok()
}

fn wait_for_failure(server: &Server, reason: &str) {
    let failure = || server.get("/v1/budgets/1").json()["webhook"]["last_failure"].to_string();
    wait_for("the failure shows", || failure().contains(reason));
}

#[test]
fn a_refused_message_is_sent_again_after_a_restart_under_the_same_id() {
    let (mut server, hook) = (Server::start(), Hook::answering(Some(500)));
    let made = budget(&server, "all", json!({ "webhook_url": hook.url }));
    server.push(&server.admin, &[spend("a", 300)]);
    wait_for_failure(&server, "it answered 500");
    server.process.kill();
    hook.answer_with(204);
    server.restart();

    let delivered = json!({ "domain": "127.0.0.1", "undelivered": 0, "last_failure": null });
    wait_for("it is delivered", || server.get("/v1/budgets/1").json()["webhook"] == delivered);
    let attempts = hook.wait_for(2);
    for attempt in &attempts {
        assert!(is_signed(attempt, made["signing_secret"].as_str().unwrap()));
        assert_eq!(attempt.header("content-type"), "application/json");
        assert_eq!(
            (attempt.header("webhook-id"), &attempt.body),
            (attempts[0].header("webhook-id"), &attempts[0].body)
        );
    }
}

#[test]
fn a_silent_webhook_holds_up_no_other() {
    let (server, silent, sound) = (Server::start(), Hook::answering(None), Hook::start());
    budget(&server, "silent", json!({ "alert_at": Vec::from_iter(1..=20), "webhook_url": silent.url }));
    budget(&server, "sound", json!({ "alert_at": [200], "webhook_url": sound.url }));
    server.push(&server.admin, &[spend("a", 300)]);
    silent.wait_for(1);
    server.push(&server.admin, &[spend("b", 300)]);

    // Sent in turn, this would follow twenty time-outs, which outlast any test's patience.
    assert_eq!(sound.data(1, "name"), json!(["sound"]));
    assert_eq!(server.get("/v1/budgets/1").json()["webhook"]["undelivered"], 20);
}

#[test]
fn a_redirect_is_not_followed_and_a_corrected_address_gets_what_was_waiting() {
    let (server, moved, sound) = (Server::start(), Hook::answering(Some(302)), Hook::start());
    budget(&server, "all", json!({ "webhook_url": moved.url }));
    server.push(&server.admin, &[spend("a", 300)]);
    wait_for_failure(&server, "redirects are not followed");
    assert!(moved.received().iter().all(|message| message.path == SECRET_PATH));

    let secret = format!("whsec_{}", BASE64_STANDARD.encode([7; 24]));
    patch(&server, "/v1/budgets/1", json!({ "webhook_url": sound.url, "signing_secret": secret }));
    assert!(is_signed(&sound.wait_for(1)[0], &secret));
    assert!(patch(&server, "/v1/budgets/1", json!({ "webhook_url": "" }))["webhook"].is_null());
}

#[test]
fn an_address_and_its_key_are_never_shown_logged_or_audited() {
    let (server, hook) = (Server::with(&[("TOLLBOOK_LOG", "debug")]), Hook::answering(Some(404)));
    let mut made = budget(&server, "all", json!({ "webhook_url": hook.url }));
    let secret = made["signing_secret"].take();
    server.post(
        "/v1/digests",
        json!({ "name": "daily", "every": "1d", "webhook_url": hook.url, "signing_secret": secret }),
    );
    server.push(&server.admin, &[spend("a", 300)]);
    wait_for_failure(&server, "404");
    let wrong = json!({ "webhook_url": format!("127.0.0.1{SECRET_PATH}") });

    let mut seen = ["/v1/budgets", "/v1/budgets?format=csv", "/v1/digests", "/v1/audit"]
        .map(|path| server.get(path).text)
        .join("");
    seen += &server.call(&server.admin, "PATCH", "/v1/budgets/1", Some(&wrong)).problem(400);
    seen.extend([made.to_string(), server.log(), hook.received()[0].body.clone()]);
    assert!(seen.contains("a webhook failed") && seen.contains("digest.create"));
    assert!(!seen.contains(SECRET_PATH) && !seen.contains(&secret.as_str().unwrap()[6..]));
    let viewer = server.token("viewer@example.com", "viewer");
    assert!(server.get_as(&viewer, "/v1/budgets/1").json()["webhook"].is_null());
}
