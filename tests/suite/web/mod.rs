//! The dashboard, over plain HTTP and in a real browser.

mod access;
mod browser;
mod figures;
mod forms;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{Answer, Server, batch, request, with};

const SHOP: &str = "example.com/acme/shop";
/// Markup wherever a person or an agent chooses a name.
const MARKUP: &str = r#"<x-mark a="b">'&"#;

const READING_PAGES: &[&str] = &[
    "/",
    "/?period=today&measure=tokens&stack=team",
    "/teams",
    "/people",
    "/projects",
    "/models",
    "/agents",
    "/sessions",
    "/components",
    "/budgets",
    "/savings",
    "/savings/caching",
    "/savings/what-if?on_model=claude-haiku-4-5",
    "/coverage",
    "/coverage?list=devices",
    "/account",
    "/approve",
];

const ADMIN_PAGES: &[&str] = &[
    "/statement",
    "/settings/people",
    "/settings/people/one?email=admin%40example.com",
    "/settings/teams",
    "/settings/tokens",
    "/settings/prices",
    "/settings/seats",
    "/settings/digests",
    "/settings/organisation",
    "/settings/audit",
];

fn days_ago(days: i64) -> String {
    (Timestamp::now() - SignedDuration::from_hours(24 * days)).to_string()
}

/// Two people's usage. `dev@example.com`, of the team Shop, spent $18 lately and $3 before;
/// `other@example.com` spent $5, and has a request with no price.
struct Office {
    server: Server,
    member: String,
}

impl Office {
    fn open() -> Self {
        let server = Server::start();
        let member = server.token("dev@example.com", "member");
        server.post(
            "/v1/memberships",
            json!({ "user": "dev@example.com", "team": "Shop", "since": "2020-01-01" }),
        );
        let calls = json!({ "agent": "build", "calls": [{ "kind": "tool", "name": "bash", "count": 3 }] });
        let requests = [
            with(request("one", &days_ago(0), 1_000_000), calls),
            request("two", &days_ago(2), 200_000),
            request("old", &days_ago(40), 200_000),
        ];
        server.push_batch(&member, &batch("ses_shop", SHOP, &requests));

        let calls = json!([{ "kind": "skill", "name": MARKUP, "count": 1 }]);
        let requests = [
            with(
                request("three", &days_ago(0), 1_000_000),
                json!({ "model": "claude-haiku-4-5", "agent": MARKUP, "calls": calls }),
            ),
            with(
                request("four", &days_ago(1), 1_000_000),
                json!({ "provider": "gateway", "model": format!("secret{MARKUP}") }),
            ),
        ];
        let theirs = batch(&format!("ses/{MARKUP}"), &format!("secret{MARKUP}"), &requests);
        server.push_batch(&server.token("other@example.com", "member"), &theirs);
        Self { server, member }
    }
}

#[track_caller]
fn html(answer: Answer) -> String {
    assert_eq!(answer.status, 200, "{}", answer.text);
    answer.text
}

/// What lies between `start` and the next `end`.
#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no `{start}` in {text}"));
    rest.split_once(end).unwrap().0
}

/// The exact value of the first figure after `marker`.
#[track_caller]
fn figure_after<'a>(page: &'a str, marker: &str) -> &'a str {
    between(between(page, marker, "</main>"), "<data value=\"", "\"")
}

fn encoded(fields: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

/// A browser's session, as the value of its `cookie` header.
fn sign_in(server: &Server, token: &str) -> String {
    let answer = submit(server, "", "/sign-in", &[("token", token)]);
    assert_eq!(answer.status, 303, "{}", answer.text);
    answer.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into()
}

fn open(server: &Server, cookie: &str, path: &str) -> Answer {
    server.send("GET", path, &[("cookie", cookie), ("accept", "text/html")], b"")
}

fn submit(server: &Server, cookie: &str, path: &str, fields: &[(&str, &str)]) -> Answer {
    let headers = [("cookie", cookie), ("accept", "text/html"), ("origin", &server.url)];
    server.send("POST", path, &headers, encoded(fields).as_bytes())
}

#[test]
fn the_form_for_unpriced_usage_is_narrowed_to_its_provider_and_tier() {
    let server = Server::start();
    let fast = with(request("fast", &days_ago(1), 1_000), json!({ "service_tier": "fast" }));
    server.push(&server.admin, &[fast]);
    let page = |path: &str| html(server.get(path));
    assert!(page("/coverage").contains("provider=anthropic#price"));
    let form = page("/settings/prices?model=claude-sonnet-4-5&provider=anthropic");
    assert_eq!(form.matches(r#"name="provider" value="anthropic""#).count(), 2);
    assert!(form.contains(r#"name="service_tier""#));
}

#[test]
fn no_price_is_offered_for_usage_whose_model_was_not_recorded() {
    let server = Server::start();
    let on = |id: &str, model: &str, unknown: bool| {
        with(request(id, &days_ago(1), 1_000), json!({ "model": model, "model_unknown": unknown }))
    };
    let requests = [on("a", "stand-in", true), on("b", "in-house", false), on("c", "in-house", true)];
    server.push(&server.admin, &requests);
    for path in ["/coverage", "/settings/prices"] {
        let page = html(server.get(path));
        let (stand_in, real) = (between(&page, "stand-in", "</tr>"), between(&page, "in-house", "</tr>"));
        assert!(stand_in.contains("model not recorded") && !stand_in.contains("<a "), "{stand_in}");
        assert!(real.contains("Set a price") && !real.contains("model not recorded"), "{real}");
    }
}
