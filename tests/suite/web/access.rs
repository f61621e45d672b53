use serde_json::json;

use super::*;

#[test]
fn without_a_session_browsers_are_sent_to_sign_in_and_programs_refused() {
    let server = Server::start();
    for path in READING_PAGES.iter().chain(ADMIN_PAGES).chain(&["/sessions/any", "/choices/user"]) {
        server.send("GET", path, &[], b"").problem(401);
        let answer = open(&server, "tollbook_session=stale", path);
        assert!(answer.headers["location"].to_str().unwrap().starts_with("/sign-in"), "{path}");
    }
    assert_eq!(
        open(&server, "", "/people?period=7d").headers["location"],
        "/sign-in?next=%2Fpeople%3Fperiod%3D7d"
    );
    for (next, lands) in [("%2Fpeople%3Fperiod%3D7d", "/people?period=7d"), ("//example.com", "/")] {
        let answer = submit(&server, "", &format!("/sign-in?next={next}"), &[("token", &server.admin)]);
        assert_eq!(answer.headers["location"], lands);
    }
    let refused = submit(&server, "", "/sign-in", &[("token", "mistyped")]);
    assert!(refused.status == 401 && !refused.text.contains("mistyped"));
}

#[test]
fn signing_out_ends_the_session_on_the_server() {
    let server = Server::start();
    let cookie = sign_in(&server, &server.admin);
    html(open(&server, &cookie, "/"));
    assert_eq!(submit(&server, &cookie, "/sign-out", &[]).headers["location"], "/sign-in");
    assert_eq!(open(&server, &cookie, "/").status, 303);
}

#[test]
fn a_member_sees_nothing_of_others_and_changes_nothing() {
    let Office { server, member } = Office::open();
    for path in READING_PAGES.iter().chain(&["/choices/user", "/choices/project", "/choices/model"]) {
        let page = html(server.get_as(&member, path));
        assert!(!["other@", "secret", "x-mark"].iter().any(|theirs| page.contains(theirs)), "{path}: {page}");
    }
    let theirs = between(&html(server.get("/sessions?user=other%40example.com")), "href=\"/sessions/", "\"")
        .to_owned();
    html(server.get(&format!("/sessions/{theirs}")));
    assert_eq!(server.get_as(&member, &format!("/sessions/{theirs}")).status, 404);

    let cookie = sign_in(&server, &member);
    for path in ADMIN_PAGES {
        assert_eq!(open(&server, &cookie, path).status, 403, "{path}");
    }
    for path in ["/settings/teams", "/budgets"] {
        assert_eq!(submit(&server, &cookie, path, &[("do", "team"), ("name", "Mine")]).status, 403);
    }
    assert_eq!(server.rows("/v1/teams").len(), 1);
}

#[test]
fn forms_from_other_sites_are_refused() {
    let server = Server::start();
    let cookie = sign_in(&server, &server.admin);
    let body = encoded(&[("do", "team"), ("name", "Theirs"), ("token", &server.admin)]);
    let elsewhere: [&[_]; 4] = [
        &[],
        &[("origin", "https://example.com")],
        &[("origin", "null")],
        &[("origin", &server.url), ("sec-fetch-site", "same-site")],
    ];
    for path in ["/settings/teams", "/account", "/approve?code=A", "/sign-in", "/sign-out", "/invite/any"] {
        for headers in elsewhere {
            let answer =
                server.send("POST", path, &[headers, &[("cookie", &cookie)]].concat(), body.as_bytes());
            assert_eq!(answer.status, 403, "{path} with {headers:?}");
        }
    }
    assert!(server.rows("/v1/teams").is_empty());
}

#[test]
fn names_stay_text_on_every_page_under_a_strict_policy() {
    let Office { server, .. } = Office::open();
    server.post(
        "/v1/memberships",
        json!({ "user": "other@example.com", "team": MARKUP, "since": "2020-01-01" }),
    );
    server.post("/v1/budgets", json!({ "name": MARKUP, "period": "1mo", "limit_usd": "1", "team": MARKUP }));
    let session = between(&html(server.get("/sessions?user=other%40example.com")), "href=\"/sessions/", "\"")
        .to_owned();
    let typed = [
        format!("/sessions/{session}"),
        format!("/sessions?{}", encoded(&[("search", MARKUP), ("team", MARKUP)])),
    ];
    for path in READING_PAGES.iter().chain(ADMIN_PAGES).copied().chain(typed.iter().map(String::as_str)) {
        let answer = server.get(path);
        assert!(
            answer.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
        );
        let page = html(answer);
        assert!(!["<x-mark", " a=\"b\"", " style="].iter().any(|raw| page.contains(raw)), "{path}: {page}");
    }
    assert!(!html(server.get("/choices/project")).contains("<x-mark"));
}

#[test]
fn an_invitation_survives_previews_and_works_once() {
    let server = Server::start();
    let admin = sign_in(&server, &server.admin);
    let page =
        html(submit(&server, &admin, "/settings/people", &[("do", "add"), ("email", "New@example.com")]));
    let link = format!("/invite/{}", between(&page, "/invite/", "<"));
    for _preview in 0..2 {
        assert!(html(open(&server, "", &link)).contains("new@example.com"));
    }
    let accepted = submit(&server, "", &link, &[]);
    assert!(accepted.status == 303 && accepted.headers["set-cookie"].to_str().unwrap().contains("HttpOnly"));
    assert!(!submit(&server, "", &link, &[]).headers.contains_key("set-cookie"));
}

#[test]
fn a_laptop_gets_its_token_only_once_approved() {
    let server = Server::start();
    let cookie = sign_in(&server, &server.token("dev@example.com", "member"));
    let login = server.send("POST", "/v1/logins", &[], b"").json();
    let claim = || {
        server.send(
            "POST",
            "/v1/logins/token",
            &[],
            json!({ "device_code": login["device_code"] }).to_string().as_bytes(),
        )
    };
    let path = format!("/{}", login["approval_path"].as_str().unwrap().trim_start_matches('/'));
    assert!(html(open(&server, &cookie, &path)).contains(login["user_code"].as_str().unwrap()));
    assert_eq!(claim().status, 202);
    html(submit(&server, &cookie, &path, &[("do", "approve")]));
    assert_eq!(
        server.get_as(claim().json()["token"].as_str().unwrap(), "/v1/me").json()["user"],
        "dev@example.com"
    );
}
