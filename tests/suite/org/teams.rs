use serde_json::json;

use super::*;
use crate::support::{request, wait_for};

#[test]
fn a_move_ends_the_membership_before_it_and_leaves_the_past() {
    let server = Server::start();
    let (dev, lead) = (server.token(DEV, "member"), server.token(LEAD, "lead"));
    let months = [("01", 1), ("02", 2), ("03", 4), ("04", 8)];
    server.push(
        &dev,
        &months.map(|(month, output)| request(month, &format!("2026-{month}-15T12:00:00Z"), output)),
    );
    server.join(LEAD, "web", "2026-01-01");
    server.join(DEV, "Web", "2026-02-01");
    server.join(DEV, "typo", "2026-04-01");
    server.join(DEV, "platform", "2026-04-01");
    let between = server.join(DEV, "data", "2026-03-01");
    assert_eq!(server.join(DEV, "data", "2026-03-10"), between, "they are in it already");

    assert_eq!(server.by("team", "output_tokens"), json!({ "": 1, "web": 2, "data": 4, "platform": 8 }));
    assert_eq!(server.get_as(&lead, "/v1/usage").json()["totals"]["output_tokens"], 2);
    assert_eq!(
        table(&server, &lead, "/v1/memberships", &["user", "team", "until"]),
        ["dev@example.com web 2026-03-01", "lead@example.com web -"]
    );
    assert_eq!(table(&server, &dev, "/v1/memberships?on=2026-03-31", &["team"]), ["data"]);
    assert_eq!(table(&server, &lead, "/v1/teams", &["name", "members"]), ["web 1"]);
    assert_eq!(table(&server, &lead, "/v1/users", &["email"]), [LEAD]);
    server.get_as(&lead, &format!("/v1/users/{DEV}")).problem(404);
}

#[test]
fn a_membership_is_corrected_or_deleted_but_never_overlaps() {
    let server = Server::start();
    server.post("/v1/users", json!({ "email": DEV }));
    let [first, second] = [("web", "2026-01-01"), ("data", "2026-03-01")]
        .map(|(team, since)| format!("/v1/memberships/{}", server.join(DEV, team, since)["id"]));
    assert!(as_admin(&server, "PATCH", &first, json!({ "until": null })).problem(409).contains(DEV));
    as_admin(&server, "PATCH", &second, json!({ "since": "2026-02-28" })).problem(409);
    as_admin(&server, "PATCH", &second, json!({ "since": "9999-12-31" })).problem(400);
    let stranger = json!({ "user": "typo@example.com", "team": "web", "since": "2026-01-01" });
    as_admin(&server, "POST", "/v1/memberships", stranger).problem(404);
    as_admin(&server, "DELETE", "/v1/teams/data", json!({})).problem(409);

    as_admin(&server, "DELETE", &second, json!({})).json();
    as_admin(&server, "PATCH", &first, json!({ "until": null })).json();
    as_admin(&server, "PATCH", "/v1/teams/web", json!({ "name": "DATA" })).problem(409);
    as_admin(&server, "DELETE", "/v1/teams/data", json!({})).json();
    as_admin(&server, "PATCH", "/v1/teams/WEB", json!({ "name": "R&D / Web", "cost_centre": "CC-1" })).json();
    as_admin(&server, "PATCH", "/v1/teams/R%26D%20%2F%20Web", json!({ "cost_centre": "" })).json();
    assert_eq!(memberships(&server), ["dev@example.com R&D / Web 2026-01-01 -"]);
    assert_eq!(table(&server, &server.admin, "/v1/teams", &["cost_centre", "members"]), ["- 1"]);
}

#[test]
fn a_new_time_zone_moves_the_midnight_at_which_someone_changes_team() {
    let server = Server::start();
    let dev = server.token(DEV, "member");
    server.push(
        &dev,
        &[request("before", "2026-01-31T18:14:59Z", 1), request("after", "2026-01-31T18:15:00Z", 2)],
    );
    server.join(DEV, "web", "2026-01-01");
    server.join(DEV, "data", "2026-02-01");
    assert_eq!(server.by("team", "output_tokens"), json!({ "web": 3 }));

    for zone in ["Mars/Olympus", "Etc/Unknown", "localtime", "+05:45", ""] {
        as_admin(&server, "PATCH", "/v1/organisation", json!({ "timezone": zone })).problem(400);
    }
    let changed =
        as_admin(&server, "PATCH", "/v1/organisation", json!({ "timezone": "asia/kathmandu" })).json();
    assert_eq!(changed["timezone"], "Asia/Kathmandu");
    assert_eq!(server.by("team", "output_tokens"), json!({ "web": 1, "data": 2 }));
    wait_for("the days are rebuilt", || server.get("/v1/organisation").json()["days_ready"] == true);
    assert_eq!(server.by("team", "output_tokens"), json!({ "web": 1, "data": 2 }));
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn remotes_are_stored_as_projects_are_named_and_without_credentials() {
    let server = Server::start();
    let spellings = [
        "example.com/acme",
        " Example.com/acme/ ",
        "example.com/acme/*",
        "https://example.com/acme.git",
        "git@example.com:acme.git",
        "ssh://git@example.com:2222/acme",
        "https://me:pass/word@example.com/acme",
        "me:password@example.com/acme",
        "",
    ];
    as_admin(&server, "PATCH", "/v1/organisation", json!({ "remotes": spellings })).json();
    assert_eq!(server.get("/v1/me").json()["remotes"], json!(["example.com/acme"]));
    for wrong in ["example.com/a, example.com/b", "example.com/*/shop", "https://"] {
        as_admin(&server, "PATCH", "/v1/organisation", json!({ "remotes": [wrong] })).problem(400);
    }
}
