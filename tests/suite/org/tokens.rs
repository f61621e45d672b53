use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{EncodingKey, decode_header};

use super::*;
use crate::support::{batch, succeed};

fn mint(server: &Server, token: &str, request: Value) -> Answer {
    server.call(token, "POST", "/v1/tokens", Some(&request))
}

#[track_caller]
fn minted(server: &Server, token: &str, request: Value) -> String {
    text(&mint(server, token, request).json()["token"])
}

fn claims(token: &str) -> Value {
    jsonwebtoken::dangerous::insecure_decode_claims(token).unwrap()
}

fn revoke(server: &Server, caller: &str, token: &str) -> Answer {
    server.call(caller, "DELETE", &format!("/v1/tokens/{}", text(&claims(token)["jti"])), None)
}

fn renew(server: &Server, token: &str) -> Answer {
    server.call(token, "POST", "/v1/tokens/renew", None)
}

fn is_due(server: &Server, token: &str) -> bool {
    server.get_as(token, "/v1/me").json()["renew_token"] == true
}

fn key(server: &Server, id: i32) -> Vec<u8> {
    hex::decode(
        server.database.sql(&format!("select encode(secret, 'hex') from signing_keys where id = {id}")),
    )
    .unwrap()
}

/// `claims` under the header of `like`.
fn signed(like: &str, claims: &Value, key: &[u8]) -> String {
    jsonwebtoken::encode(&decode_header(like).unwrap(), claims, &EncodingKey::from_secret(key).unwrap())
        .unwrap()
}

#[test]
fn expired_revoked_and_wrongly_signed_tokens_are_refused_on_every_server() {
    let server = Server::start();
    let twin = server.twin();
    let [good, expired, revoked] =
        ["good", "expired", "revoked"].map(|name| minted(&server, &server.admin, json!({ "name": name })));
    assert_eq!([&good, &expired, &revoked].map(|token| status_of(&twin, token)), [200; 3]);
    server.database.sql("update tokens set expires_at = now() where name = 'expired'");
    revoke(&server, &server.admin, &revoked).json();
    let mut lapsed = claims(&good);
    lapsed["exp"] = 1_000_000_000.into();
    let [header, payload, signature] = Vec::from_iter(good.split('.'))[..] else { panic!("not a JWT") };
    let unsigned = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none","typ":"JWT","kid":"1"}"#);
    let anothers = server.admin.split('.').nth(1).unwrap();

    assert_eq!(status_of(&twin, &signed(&good, &claims(&good), &key(&server, 1))), 200);
    for (token, why) in [
        (expired, "expired"),
        (signed(&good, &lapsed, &key(&server, 1)), "expired"),
        (revoked, "revoked"),
        (signed(&good, &claims(&good), &[7; 64]), "not one that this server issued"),
        (format!("{header}.{anothers}.{signature}"), "not one that this server issued"),
        (format!("{unsigned}.{payload}."), "not one that this server issued"),
        (format!("{header}.{payload}."), "not one that this server issued"),
        ("nonsense".into(), "not one that this server issued"),
    ] {
        let detail = twin.get_as(&token, "/v1/usage").problem(401);
        assert!(detail.contains(why), "{detail}");
    }
}

#[test]
fn scopes_only_narrow_the_role_that_the_user_has_now() {
    let server = Server::start();
    let token = server.token(DEV, "admin");
    let uploading = minted(&server, &token, json!({ "scopes": ["upload"] }));
    let reading = minted(&server, &token, json!({ "scopes": ["read_all"] }));
    server.get_as(&uploading, "/v1/usage").problem(403);
    server.call(&reading, "POST", "/v1/batches", Some(&batch("ses_1", "shop", &[]))).problem(403);
    let mut inflated = claims(&reading);
    inflated["scope"] = "read_all manage".into();
    server.get_as(&signed(&reading, &inflated, &key(&server, 1)), "/v1/audit").problem(403);

    server.get_as(&token, "/v1/audit").json();
    as_admin(&server, "PATCH", &format!("/v1/users/{DEV}"), json!({ "role": "member" })).json();
    server.get_as(&token, "/v1/audit").problem(403);
    server.get_as(&reading, "/v1/usage").problem(403);
}

#[test]
fn nobody_makes_a_token_that_allows_more_than_their_own() {
    let server = Server::start();
    let member = server.token(DEV, "member");
    let reading = minted(&server, &server.admin, json!({ "scopes": ["read_own"] }));
    let managing = minted(&server, &server.admin, json!({ "scopes": ["manage"] }));
    for (caller, request, status) in [
        (&member, json!({ "scopes": ["read_all"] }), 403),
        (&member, json!({ "user": "admin@example.com" }), 403),
        (&reading, json!({ "scopes": ["upload"] }), 403),
        (&managing, json!({ "user": DEV, "scopes": ["upload"] }), 403),
        (&device_token(&server, &member), json!({}), 403),
        (&server.admin, json!({ "user": DEV, "scopes": ["manage"] }), 400),
        (&member, json!({ "scopes": [] }), 400),
        (&member, json!({ "days": 0 }), 400),
    ] {
        mint(&server, caller, request).problem(status);
    }
    assert_eq!(claims(&minted(&server, &reading, json!({})))["scope"], "read_own");
    server
        .call(&managing, "POST", "/v1/invitations", Some(&json!({ "user": "admin@example.com" })))
        .problem(403);
}

#[test]
fn what_a_members_token_makes_ends_with_it() {
    let server = Server::start();
    let parent = minted(&server, &server.token(DEV, "member"), json!({ "days": 2 }));
    let child = minted(&server, &parent, json!({ "days": 3650 }));
    let device = device_token(&server, &child);
    assert!(!is_due(&server, &device), "renewing would gain nothing");
    let renewed = text(&renew(&server, &device).json()["token"]);
    for token in [&child, &device, &renewed] {
        assert_eq!(claims(token)["exp"], claims(&parent)["exp"]);
    }
    revoke(&server, &server.admin, &parent).json();
    assert_eq!([&child, &device, &renewed].map(|token| status_of(&server, token)), [401; 3]);
}

#[test]
fn a_service_pushes_with_a_token_that_outlasts_its_makers_and_cannot_sign_in() {
    let server = Server::start();
    server.post("/v1/users", json!({ "email": "ci@example.com", "kind": "service" }));
    as_admin(&server, "POST", "/v1/invitations", json!({ "user": "ci@example.com" })).problem(403);
    let service = minted(&server, &server.admin, json!({ "user": "ci@example.com" }));
    server.call(&server.admin, "DELETE", "/v1/tokens/current", None).json();
    assert_eq!(status_of(&server, &server.admin), 401);
    server.push(&service, &[]);
    decide(&server, &service, &start_login(&server).json(), "approve").problem(403);
}

#[test]
fn people_see_and_revoke_their_own_tokens_and_a_narrow_token_only_itself() {
    let server = Server::start();
    let member = server.token(DEV, "member");
    let narrow = minted(&server, &member, json!({ "scopes": ["read_own"] }));
    let device = device_token(&server, &member);
    let kinds = |token| table(&server, token, "/v1/tokens", &["kind"]).join(" ");
    assert_eq!([kinds(&member), kinds(&narrow), kinds(&device)], ["device api api", "api", "device"]);
    assert_eq!(server.rows(&format!("/v1/tokens?user={DEV}")).len(), 3);
    for (caller, token) in [(&member, &server.admin), (&narrow, &member), (&device, &member)] {
        revoke(&server, caller, token).problem(404);
    }
    revoke(&server, &member, &device).json();
    assert_eq!([&member, &narrow, &device].map(|token| status_of(&server, token)), [200, 200, 401]);
}

#[test]
fn renewal_survives_lost_answers_and_one_revocation_stops_every_generation() {
    let server = Server::start();
    let first = device_token(&server, &server.admin);
    assert!(!is_due(&server, &first));
    let mut aged = claims(&first);
    aged["exp"] = (aged["exp"].as_i64().unwrap() - 31 * 86_400).into();
    let aged = signed(&first, &aged, &key(&server, 1));

    let lost = text(&renew(&server, &aged).json()["token"]);
    assert!(is_due(&server, &aged), "the laptop never heard, so it is asked again");
    let kept = text(&renew(&server, &aged).json()["token"]);
    assert!(!is_due(&server, &kept));
    assert_eq!(claims(&kept)["scope"], "upload read_own");
    renew(&server, &server.admin).problem(403);

    revoke(&server, &server.admin, &first).json();
    assert_eq!([&aged, &lost, &kept].map(|token| renew(&server, token).status), [401; 3]);
}

#[test]
fn a_new_key_takes_over_gently_or_at_once() {
    let server = Server::start();
    let device = device_token(&server, &server.admin);
    succeed(&mut server.command(&["rotate-key"]));
    assert_eq!(status_of(&server, &server.admin), 200);
    assert!(is_due(&server, &device));
    let renewed = text(&renew(&server, &device).json()["token"]);
    assert_eq!(decode_header(&renewed).unwrap().kid.as_deref(), Some("2"));
    assert!(!is_due(&server, &renewed));

    succeed(&mut server.command(&["rotate-key", "--revoke-old"]));
    let fresh = server.token("admin@example.com", "admin");
    let under_leaked_key = signed(&device, &claims(&fresh), &key(&server, 1));
    let statuses =
        [&server.admin, &device, &renewed, &under_leaked_key, &fresh].map(|token| status_of(&server, token));
    assert_eq!(statuses, [401, 401, 401, 401, 200]);
}
