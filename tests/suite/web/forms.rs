use jiff::ToSpan;

use super::*;

struct Admin {
    server: Server,
    cookie: String,
}

impl Admin {
    fn signed_in() -> Self {
        let Office { server, .. } = Office::open();
        Self { cookie: sign_in(&server, &server.admin), server }
    }

    /// `body` is as a browser sends it, with blank fields too.
    #[track_caller]
    fn send(&self, path: &str, body: &str, status: u16) -> String {
        let fields = Vec::from_iter(body.split('&').map(|field| field.split_once('=').unwrap()));
        let answer = submit(&self.server, &self.cookie, path, &fields);
        assert_eq!(answer.status, status, "{body}: {}", answer.text.split("<main").last().unwrap());
        answer.text
    }

    #[track_caller]
    fn only(&self, path: &str) -> Value {
        <[Value; 1]>::try_from(self.server.rows(path)).unwrap()[0].take()
    }
}

#[test]
fn each_kind_of_record_is_added_changed_and_deleted() {
    let admin = Admin::signed_in();
    let rates = "uncached_input=1&cache_read=0.1&cache_write_5m=1.25&cache_write_1h=2&output=5";
    for (path, list, form, delete, fields, (name, first, second)) in [
        (
            "/settings/prices",
            "/v1/prices",
            "price",
            "delete-price",
            &*format!("provider=&since=2026-01-01&until=&{rates}"),
            ("model", "one", "two"),
        ),
        (
            "/settings/prices",
            "/v1/discounts",
            "discount",
            "delete-discount",
            "provider=anthropic&model=&since=2026-01-01&until=",
            ("percent", "10", "12.5"),
        ),
        (
            "/settings/prices",
            "/v1/aliases",
            "alias",
            "delete-alias",
            "recorded_model=fast&provider=",
            ("model", "claude-haiku-4-5", "claude-sonnet-4-5"),
        ),
        (
            "/settings/seats",
            "/v1/seats",
            "seat",
            "delete",
            "user=dev@example.com&plan=Max&harness=claude&provider=&since=2026-01-01&until=",
            ("usd_per_month", "100", "200"),
        ),
        (
            "/budgets",
            "/v1/budgets",
            "budget",
            "delete",
            "name=All&period=1w&alert_at=50%, 90&webhook_url=&team=",
            ("limit_usd", "100", "250.5"),
        ),
        (
            "/settings/people/one?email=other%40example.com",
            "/v1/memberships?user=other@example.com",
            "membership",
            "leave",
            "team=Shop&until=",
            ("since", "2026-01-01", "2026-02-01"),
        ),
    ] {
        admin.send(path, &format!("do={form}&{fields}&{name}= {first} "), 303);
        let made = admin.only(list);
        assert_eq!(made[name], first);
        let id = &made["id"];
        let editing = format!("{path}{}edit={form}-{id}", if path.contains('?') { '&' } else { '?' });
        let page = html(open(&admin.server, &admin.cookie, &editing));
        assert!(
            between(&page, &format!("id=\"{form}\""), "</form>").contains(&format!("value=\"{first}\"")),
            "{form}"
        );
        admin.send(&editing, &format!("do={form}&id={id}&{fields}&{name}={second}"), 303);
        assert_eq!(admin.only(list)[name], second);
        admin.send(path, &format!("do={delete}&id={id}"), 303);
        assert!(admin.server.rows(list).is_empty(), "{list}");
    }
}

#[test]
fn a_refused_form_keeps_what_was_typed_and_says_why() {
    let admin = Admin::signed_in();
    let page = admin.send("/budgets", "do=budget&name=Shop's month&period=1w&limit_usd=plenty", 400);
    assert!(between(&page, "role=\"alert\"", "</div>").contains("plenty"));
    let form = between(&page, "id=\"budget\"", "</form>");
    assert!(form.contains("s month\"") && form.contains("value=\"1w\" selected"), "{form}");
    assert!(admin.server.rows("/v1/budgets").is_empty());
}

#[test]
fn editing_a_price_keeps_the_rates_that_the_form_does_not_show() {
    let admin = Admin::signed_in();
    let rates = json!({ "uncached_input": "1", "cache_read": "1", "cache_write_5m": "1", "cache_write_1h": "1", "output": "1", "reasoning": "9" });
    let bands = json!([{ "above_tokens": 200_000, "usd_per_mtok": rates }]);
    let price = admin.server.post(
        "/v1/prices",
        json!({ "model": "one", "since": "2026-01-01", "usd_per_mtok": rates, "long_context": bands }),
    );
    let typed =
        "model=one&since=2026-01-01&uncached_input=1&cache_read=1&cache_write_5m=1&cache_write_1h=1&output=2";
    admin.send("/settings/prices", &format!("do=price&id={}&{typed}", price["id"]), 303);
    assert_eq!(
        admin.only("/v1/prices"),
        with(price, json!({ "usd_per_mtok": with(rates, json!({ "output": "2" })) }))
    );
}

#[test]
fn a_token_is_shown_once_and_can_be_revoked() {
    let admin = Admin::signed_in();
    let page = admin.send("/account", "do=create&name=Reports&may=read&days=30", 200);
    let token = between(&page, "<code>", "</code>");
    assert_eq!(admin.server.get_as(token, "/v1/me").json()["role"], "viewer");
    assert!(!html(open(&admin.server, &admin.cookie, "/account")).contains(token));
    let id = between(between(&page, "Reports", "</tr>"), "name=\"id\" value=\"", "\"");
    admin.send("/account", &format!("do=revoke&id={id}"), 303);
    admin.server.get_as(token, "/v1/me").problem(401);
}

#[test]
fn a_roster_is_previewed_and_then_applied() {
    let admin = Admin::signed_in();
    let roster = "do=roster&roster=Email\tTeam\tSince\r\nnew@example.com\tData\t03/04/2026\r\n&since=&date_order=day-first";
    let preview = admin.send("/settings/people", &format!("{roster}&dry_run=true"), 200);
    assert!(preview.contains("would make") && between(&preview, "<textarea", "</textarea>").contains("Data"));
    assert!(preview.contains("value=\"day-first\" selected"));
    assert!(admin.server.rows("/v1/memberships?team=Data").is_empty());
    admin.send("/settings/people", &format!("{roster}&dry_run=false"), 200);
    assert_eq!(admin.only("/v1/memberships?team=Data")["since"], "2026-04-03");
}

#[test]
fn an_admin_runs_the_organisation_from_its_pages() {
    let admin = Admin::signed_in();
    let server = &admin.server;
    admin.send("/settings/teams", "do=team&id=Shop&name=Store&cost_centre=CC-1", 303);
    assert_eq!(admin.only("/v1/teams")["cost_centre"], "CC-1");
    admin.send(
        "/settings/organisation",
        "do=details&name=Acme&timezone=UTC&remotes=example.com/a\r\nexample.com/b",
        303,
    );
    assert_eq!(server.get("/v1/me").json()["remotes"], json!(["example.com/a", "example.com/b"]));
    admin.send(
        "/settings/organisation",
        "do=repair&action=void&user=other@example.com&device=&project=",
        200,
    );
    assert_eq!(server.totals("")["cost_usd"], "21");

    let digest = format!(
        "do=add&name=Weekly&every=1w&hour=9&group_by=user&team=Store&project=&webhook_url={}/hook",
        server.url
    );
    assert!(admin.send("/settings/digests", &digest, 200).contains("whsec_"));
    assert_eq!(admin.only("/v1/digests")["filter"], json!({ "team": ["Store"] }));

    let person = "/settings/people/one?email=dev%40example.com";
    admin.send(person, "do=details&email=dev@example.com&name=&role=lead&kind=person", 303);
    admin.send(person, "do=deactivate", 303);
    let user = server.get("/v1/users/dev@example.com").json();
    assert!(user["role"] == "lead" && user["deactivated_at"].is_string(), "{user}");
    assert!(!admin.send(person, "do=erase", 200).contains("dev@example.com"));
}

#[test]
fn the_statement_equals_the_cost_report_and_closes_its_month() {
    let admin = Admin::signed_in();
    let month = (Timestamp::now().in_tz("UTC").unwrap() - 40.days()).strftime("%Y-%m").to_string();
    let path = format!("/statement?month={month}");
    admin.send(&path, &format!("do=close&month={month}"), 303);
    admin.server.push(&admin.server.admin, &[request("late", &days_ago(40), 1_000_000)]);
    let page = html(admin.server.get(&path));
    let totals = admin.server.get(&format!("/v1/reports/costs?month={month}")).json()["totals"].take();
    assert_eq!([figure_after(&page, "<dt>Total"), figure_after(&page, "<dt>Arrived late")], ["3", "15"]);
    assert_eq!([&totals["total_usd"], &totals["late_usd"]], ["3", "15"]);
}
