use serde_json::json;

use super::*;
use crate::support::request;

#[test]
fn a_user_is_added_changed_and_renamed_with_their_usage() {
    let server = Server::start();
    let user = server.post("/v1/users", json!({ "email": " Dev@Example.com ", "name": "A  Developer" }));
    assert_eq!([&user["email"], &user["name"], &user["role"]], [DEV, "A Developer", "member"]);
    as_admin(&server, "POST", "/v1/users", json!({ "email": DEV })).problem(409);
    for email in
        ["dev", "a@b@c", "Dev <dev@example.com>", "dev@example.com\u{200b}", "person-9@erased.invalid"]
    {
        as_admin(&server, "POST", "/v1/users", json!({ "email": email })).problem(400);
    }
    let token = server.token(DEV, "member");
    server.push(&token, &[request("a", "2026-01-15T12:00:00Z", 1)]);

    let path = format!("/v1/users/{DEV}");
    as_admin(&server, "PATCH", &path, json!({ "email": "admin@example.com" })).problem(409);
    as_admin(&server, "PATCH", &path, json!({ "email": LEAD, "role": "lead", "name": "" })).json();
    assert_eq!(server.get_as(&token, "/v1/me").json()["role"], "lead");
    assert_eq!(server.by("user", "requests"), json!({ LEAD: 1 }));
    assert_eq!(server.get(&format!("/v1/users/{LEAD}")).json()["name"], Value::Null);
    server.get(&path).problem(404);
}

#[test]
fn a_leaver_is_locked_out_everywhere_and_their_old_tokens_never_come_back() {
    let server = Server::start();
    let (twin, token) = (server.twin(), server.token(DEV, "member"));
    let device = device_token(&server, &token);
    twin.push(&device, &[request("a", "2026-01-15T12:00:00Z", 1)]);
    let approved = start_login(&server).json();
    decide(&server, &token, &approved, "approve").json();

    server.post(&format!("/v1/users/{DEV}/deactivate"), json!({}));
    assert!(twin.get_as(&token, "/v1/usage").problem(401).contains("deactivated"));
    assert_eq!(server.by("user", "requests"), json!({ DEV: 1 }));
    as_admin(&server, "POST", "/v1/tokens", json!({ "user": DEV })).problem(409);
    as_admin(&server, "POST", "/v1/invitations", json!({ "user": DEV })).problem(409);

    server.post(&format!("/v1/users/{DEV}/reactivate"), json!({}));
    assert_eq!([status_of(&twin, &token), status_of(&twin, &device)], [401, 401]);
    claim(&server, &approved).problem(404);
    assert_eq!(status_of(&twin, &server.token(DEV, "member")), 200);
}

/// Each way to stop being an admin: its method, what follows the user's path, and its body.
fn removals() -> [(&'static str, &'static str, Value); 4] {
    [
        ("PATCH", "", json!({ "role": "viewer" })),
        ("PATCH", "", json!({ "kind": "service" })),
        ("POST", "/deactivate", json!({})),
        ("DELETE", "", json!({})),
    ]
}

#[test]
fn the_last_admin_stays_even_beside_a_service_that_is_one() {
    let server = Server::start();
    server.post("/v1/users", json!({ "email": "ci@example.com", "kind": "service", "role": "admin" }));
    for (method, rest, body) in removals() {
        let refusal = as_admin(&server, method, &format!("/v1/users/admin@example.com{rest}"), body);
        assert!(refusal.problem(409).contains("last admin"));
    }
    assert_eq!(server.get("/v1/me").json()["role"], "admin");
}

#[test]
fn two_admins_cannot_remove_each_other_at_once() {
    let server = Server::start();
    server.post("/v1/users", json!({ "email": "ci@example.com", "kind": "service", "role": "admin" }));
    let service = server.token("ci@example.com", "admin");
    let admins = || {
        server.database.sql(
            "select email from users where role = 'admin' and kind = 'person' and deactivated_at is null",
        )
    };
    for (round, (method, rest, body)) in removals().iter().cycle().take(12).enumerate() {
        let second = json!({ "email": format!("admin{round}@example.com"), "role": "admin" });
        server.call(&service, "POST", "/v1/users", Some(&second)).json();
        let paths = Vec::from_iter(admins().lines().map(|email| format!("/v1/users/{email}{rest}")));
        let remove = &|path: &str| server.call(&service, method, path, Some(body)).status;
        let mut statuses = std::thread::scope(|scope| {
            [&paths[0], &paths[1]]
                .map(|path| scope.spawn(move || remove(path)))
                .map(|removal| removal.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 409]);
    }
}

#[test]
fn erasing_keeps_the_spend_and_leaves_no_name_or_address_in_the_database() {
    let server = Server::start();
    let (first, second) = ("former@example.com", "leaver@example.com");
    server.post("/v1/users", json!({ "email": first, "name": "Former Surname", "role": "admin" }));
    server.post("/v1/users", json!({ "email": "cleaver@example.com" }));
    let token =
        text(&server.post("/v1/tokens", json!({ "user": first, "name": "Nickname's laptop" }))["token"]);
    server.push(&token, &[request("a", "2026-01-15T12:00:00Z", 1000)]);
    server.join(first, "web", "2026-01-01");
    server.call(&token, "POST", "/v1/teams", Some(&json!({ "name": "data" }))).json();
    as_admin(
        &server,
        "PATCH",
        &format!("/v1/users/{first}"),
        json!({ "email": second, "name": "Later Surname" }),
    )
    .json();
    server.post("/v1/tokens", json!({ "name": "for FORMER@example.com and Later Surname" }));
    server.post("/v1/invitations", json!({ "user": second }));
    server.post(
        "/v1/repairs",
        json!({ "action": "reassign", "user": "cleaver@example.com", "to_user": second }),
    );
    let budget = json!({
        "name": "Later Surname's budget", "user": second, "period": "1mo", "limit_usd": "1", "alert_at": [100],
        "webhook_url": format!("{}/healthz", server.url)
    });
    server.post("/v1/budgets", budget);

    let erased = as_admin(&server, "DELETE", &format!("/v1/users/{second}"), json!({})).json();
    let nameless = text(&erased["email"]);
    assert_eq!(server.by("user", "cost_usd"), json!({ &nameless: "0.015" }));
    assert_eq!(server.by("team", "requests"), json!({ "web": 1 }));
    assert_eq!(status_of(&server, &token), 401);
    let dump = server.database.dump().to_lowercase();
    assert_eq!(dump.matches("cleaver@example.com").count(), 3, "another's address, which contains theirs");
    for trace in ["former@", "leaver@", "surname", "nickname"] {
        assert!(!dump.replace("cleaver@", "").contains(trace), "{trace} is still stored");
    }
    assert_eq!(
        table(&server, &server.admin, &format!("/v1/audit?actor={nameless}"), &["action"]),
        ["team.create"]
    );
    as_admin(&server, "POST", &format!("/v1/users/{nameless}/reactivate"), json!({})).problem(409);
    as_admin(&server, "PATCH", &format!("/v1/users/{nameless}"), json!({ "name": "Back" })).problem(409);
}

#[test]
fn every_change_is_in_the_audit_log_and_a_refused_one_is_not() {
    let server = Server::start();
    let path = format!("/v1/users/{DEV}");
    server.post("/v1/users", json!({ "email": DEV }));
    as_admin(&server, "PATCH", &path, json!({ "role": "lead" })).json();
    let membership = format!("/v1/memberships/{}", server.join(DEV, "web", "2026-01-01")["id"]);
    as_admin(&server, "PATCH", &membership, json!({ "until": "2026-02-01" })).json();
    as_admin(&server, "PATCH", &membership, json!({ "team": "never", "until": "2025-01-01" })).problem(400);
    as_admin(&server, "DELETE", &membership, json!({})).json();
    as_admin(&server, "PATCH", "/v1/teams/web", json!({ "cost_centre": "CC-1" })).json();
    as_admin(&server, "DELETE", "/v1/teams/web", json!({})).json();
    as_admin(&server, "PATCH", "/v1/organisation", json!({ "name": "Acme" })).json();
    server.post("/v1/invitations", json!({ "user": DEV }));
    as_admin(&server, "DELETE", &format!("/v1/invitations/{DEV}"), json!({})).json();
    server.post(&format!("{path}/deactivate"), json!({}));

    let actions = |query| table(&server, &server.admin, &format!("/v1/audit?{query}"), &["action"]).join(" ");
    assert_eq!(
        actions("actor=admin@example.com"),
        "user.deactivate invitation.withdraw invitation.create organisation.update team.delete team.update \
         membership.delete membership.update membership.create team.create user.update user.create"
    );
    assert_eq!(actions("action=user&user=DEV@example.com"), "user.deactivate user.update user.create");
    assert_eq!(actions("ending_at=2020-01-01"), "");
    assert_eq!(server.rows("/v1/audit?limit=5").len(), 14);
    assert_eq!(server.get("/v1/audit?format=csv").text.lines().count(), 15);
}

#[test]
fn a_download_of_the_audit_log_has_each_entry_once_while_more_are_recorded() {
    let server = Server::start();
    server.database.sql(
        "insert into audit_log (action, detail) select 'team.create', '{}' from generate_series(1, 25000)",
    );
    let before: usize = server.database.sql("select count(*) from audit_log").trim().parse().unwrap();
    let file = std::thread::scope(|threads| {
        let download = threads.spawn(|| server.get("/v1/audit?format=csv").text);
        for team in (0..500).take_while(|_| !download.is_finished()) {
            server.post("/v1/teams", json!({ "name": format!("Team {team}") }));
        }
        download.join().unwrap()
    });
    let ids = file.lines().skip(1).map(|line| line.split(',').next().unwrap().parse::<usize>().unwrap());
    let ids = Vec::from_iter(ids);
    assert!(ids.len() >= before && ids.is_sorted_by(|newer, older| newer > older));
}
