use super::*;
use crate::support::{batch, request};

#[test]
fn coverage_shows_who_is_missing_and_only_within_the_callers_reach() {
    let server = Server::start();
    server.post("/v1/users", json!({ "email": "ci@example.com", "kind": "service" }));
    server.post("/v1/users", json!({ "email": "idle-ci@example.com", "kind": "service" }));
    let [dev, quiet, service, leaver] = [DEV, "quiet@example.com", "ci@example.com", "leaver@example.com"]
        .map(|user| server.token(user, "member"));
    let lead = server.token(LEAD, "lead");
    for user in [DEV, LEAD] {
        server.join(user, "web", "2026-01-01");
    }
    for token in [&quiet, &service, &leaver] {
        server.push(token, &[]);
    }
    server.database.sql("update devices set last_seen_at = now() - interval '8 days'");
    server.post("/v1/users/leaver@example.com/deactivate", json!({}));
    let mut troubled =
        batch("ses_1", "shop", &["a", "b", "c", "d"].map(|id| request(id, "2026-01-15T12:00:00Z", 1)));
    troubled["requests"][0]["model"] = "in-house".into();
    troubled["device"] =
        json!({ "id": uuid::Uuid::new_v4(), "version": "1.2.3", "skipped_sessions": 2, "rejected_rows": 3 });
    server.push_batch(&dev, &troubled);

    assert_eq!(
        server.get("/v1/coverage").json(),
        json!({
            "people": 4, "never_pushed": 2, "silent_people": 1, "devices": 3, "silent_devices": 1,
            "skipped_sessions": 2, "rejected_rows": 3, "requests": 4, "unpriced_requests": 1, "unpriced_share": 0.25
        })
    );
    assert_eq!(server.get("/v1/coverage?silent_days=9&starting_at=2026-02-01").json()["silent_devices"], 0);
    for team in ["web", "WEB"] {
        let coverage = server.get(&format!("/v1/coverage?team={team}")).json();
        assert_eq!([&coverage["people"], &coverage["requests"]], [2, 4], "{team}");
    }
    assert_eq!(
        table(&server, &lead, "/v1/coverage/users", &["user", "status"]),
        ["lead@example.com never_pushed", "dev@example.com active"]
    );
    assert_eq!(table(&server, &dev, "/v1/coverage/devices", &["user", "version"]), ["dev@example.com 1.2.3"]);
    let prying = server.get_as(&quiet, &format!("/v1/coverage?user={DEV}")).json();
    assert_eq!([&prying["people"], &prying["skipped_sessions"], &prying["requests"]], [0, 0, 0]);

    let retired = &server.rows("/v1/coverage/devices?user=quiet@example.com")[0];
    let path = format!("/v1/users/quiet@example.com/devices/{}", text(&retired["id"]));
    as_admin(&server, "DELETE", &path, json!({})).json();
    assert_eq!(table(&server, &server.admin, "/v1/coverage/devices", &["silent"]), ["false", "false"]);
}
