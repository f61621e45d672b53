use serde_json::{Value, json};

use super::{audited, change, flat_rates, on, refusal, restated, sonnet, table};
use crate::support::{Server, request};

#[test]
fn a_contract_price_restates_its_period_when_added_changed_and_deleted() {
    let server = Server::start();
    let times = ["2026-06-30T23:59:00Z", "2026-07-01T00:01:00Z"];
    server.push(&server.admin, &times.map(|at| on("gateway", "gw/m", request(at, at, 1_000_000))));
    let months = || {
        table(
            &server,
            "/v1/usage?bucket_width=1mo&group_by=model&group_by=price_source",
            "model price_source cost_usd",
        )
    };
    assert_eq!(
        table(&server, "/v1/prices/unpriced", "provider recorded_model total_tokens"),
        ["gateway gw/m 2000000"]
    );

    let price = |since, rate| json!({ "model": "m", "since": since, "usd_per_mtok": flat_rates(rate) });
    let first = change(&server, "POST", "/v1/prices", price("2026-01-01", "2"));
    let mut second = change(&server, "POST", "/v1/prices", price("2026-07-01", "1"));
    assert_eq!(months(), ["m contract 2", "m contract 1"]);
    assert_eq!(server.rows("/v1/prices"), [first.clone(), second.clone()]);
    assert_eq!(server.rows("/v1/prices/unpriced"), [Value::Null; 0]);

    second["since"] = "2026-08-01".into();
    change(&server, "PUT", &format!("/v1/prices/{}", second["id"]), second.clone());
    assert_eq!(months(), ["m contract 2", "m contract 2"]);
    for price in [first, second] {
        change(&server, "DELETE", &format!("/v1/prices/{}", price["id"]), Value::Null);
    }
    assert_eq!(months(), ["gw/m unpriced 0", "gw/m unpriced 0"]);
    assert_eq!(audited(&server), "price.create price.create price.update price.delete price.delete");
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn a_discount_reaches_every_server_and_leaves_the_list_cost() {
    let server = Server::start();
    let twin = server.twin();
    let through_gateway = on("gateway", "claude-sonnet-4.5", sonnet("b", "2026-03-02"));
    twin.push(&server.admin, &[sonnet("a", "2026-03-01"), through_gateway]);
    change(
        &server,
        "POST",
        "/v1/discounts",
        json!({ "provider": "anthropic", "percent": "20", "since": "2026-01-01" }),
    );
    twin.push(&server.admin, &[sonnet("c", "2026-03-03")]);
    let rows = table(&server, "/v1/usage?group_by=provider", "provider cost_usd list_cost_usd");
    assert_eq!(rows, ["anthropic 24 30", "gateway 15 15"]);
}

#[test]
fn an_alias_names_and_prices_its_requests() {
    let server = Server::start();
    server
        .push(&server.admin, &[on("gateway", "best", sonnet("a", "2026-03-01")), sonnet("b", "2026-03-01")]);
    let alias = change(
        &server,
        "POST",
        "/v1/aliases",
        json!({ "recorded_model": "best", "model": "claude-sonnet-4-5-20250929" }),
    );
    assert_eq!(server.by("model", "cost_usd"), json!({ "claude-sonnet-4-5": "30" }));
    assert_eq!(server.by("recorded_model", "requests"), json!({ "best": 1, "claude-sonnet-4-5": 1 }));
    change(&server, "DELETE", &format!("/v1/aliases/{}", alias["id"]), Value::Null);
    assert_eq!(server.by("model", "cost_usd"), json!({ "best": "0", "claude-sonnet-4-5": "15" }));
}

#[test]
fn a_price_is_explained() {
    let server = Server::start();
    let alias = server.post("/v1/aliases", json!({ "recorded_model": "best", "model": "claude-sonnet-4-5" }));
    let discount = server
        .post("/v1/discounts", json!({ "provider": "anthropic", "percent": 12.5, "since": "2026-02-01" }));
    let price = server.post(
        "/v1/prices",
        json!({ "model": "claude-sonnet-4.5", "since": "2026-03-01", "usd_per_mtok": flat_rates("1") }),
    );
    let explain = |query: &str| server.get(&format!("/v1/prices/explanation?{query}")).json();

    let listed = explain("model=best&at=2026-01-15");
    assert_eq!((&listed["price_source"], &listed["alias_id"]), (&json!("catalogue"), &alias["id"]));
    assert_eq!(listed["catalogue_entry"], "anthropic/claude-sonnet-4-5");
    assert_eq!(listed["rates"]["usd_per_mtok"]["cache_write_1h"], "6");
    assert_eq!(listed["rates"]["long_context"][0]["above_tokens"], 200_000);
    let discounted = explain("model=best&at=2026-02-15");
    assert_eq!(
        (&discounted["discount_id"], &discounted["discount_percent"]),
        (&discount["id"], &json!("12.5"))
    );
    let agreed = explain("model=best");
    assert_eq!((&agreed["price_id"], &agreed["discount_id"]), (&price["id"], &Value::Null));
    assert_eq!(
        [&agreed["rates"], &agreed["list_rates"]].map(|card| &card["usd_per_mtok"]["output"]),
        ["1", "15"]
    );
    let fast = explain("model=claude-opus-4-6&service_tier=fast");
    assert_eq!(fast["price_source"], "unpriced");
    assert!(fast["reasons"][0].as_str().unwrap().contains("tier"), "{fast}");
}

#[test]
fn a_term_that_makes_no_sense_is_refused_by_name() {
    let server = Server::start();
    let price = json!({ "model": "m", "since": "2026-01-01", "usd_per_mtok": flat_rates("1") });
    let discount = json!({ "percent": "10", "since": "2026-01-01" });
    let seat = json!({ "user": "admin@example.com", "plan": "Max", "usd_per_month": "200", "provider": "p", "since": "2026-01-01" });
    let band = json!({ "above_tokens": 5, "usd_per_mtok": flat_rates("1") });
    let mistakes = [
        ("/v1/prices", &price, "model", json!(" ")),
        ("/v1/prices", &price, "model", json!("a\0b")),
        ("/v1/prices", &price, "since", json!("01/02/2026")),
        ("/v1/prices", &price, "until", json!("2026-01-01")),
        ("/v1/prices", &price, "usd_per_mtok", flat_rates("-1")),
        ("/v1/prices", &price, "usd_per_mtok", flat_rates("1,5")),
        ("/v1/prices", &price, "usd_per_mtok", flat_rates("999999999")),
        ("/v1/prices", &price, "usd_per_mtok", json!({ "output": "1" })),
        ("/v1/prices", &price, "long_context", json!([band, band])),
        ("/v1/prices", &price, "provder", json!("typo")),
        ("/v1/discounts", &discount, "percent", json!("101")),
        ("/v1/discounts", &discount, "percent", json!("-5")),
        ("/v1/discounts", &discount, "percent", json!("0.00001")),
        ("/v1/seats", &seat, "provider", Value::Null),
        ("/v1/seats", &seat, "usd_per_month", json!("-200")),
    ];
    for (path, valid, field, value) in mistakes {
        let mut body = valid.clone();
        body[field] = value;
        let detail = refusal(&server, "POST", path, body, 400);
        assert!(detail.contains(field), "{field}: {detail}");
    }
    assert_eq!(audited(&server), "");

    for (path, valid) in [("/v1/prices", price), ("/v1/discounts", discount), ("/v1/seats", seat)] {
        let id = server.post(path, valid.clone())["id"].to_string();
        assert!(refusal(&server, "POST", path, valid.clone(), 409).contains(&id));
        refusal(&server, "PUT", &format!("{path}/99"), valid, 404);
    }
    refusal(&server, "DELETE", "/v1/aliases/1", Value::Null, 404);
}

#[test]
fn restating_survives_a_crash_and_pushes_made_meanwhile() {
    let mut server = Server::start();
    let tokens = ["a", "b", "c"].map(|name| server.token(&format!("{name}@example.com"), "member"));
    let push = |server: &Server, round: usize, count: usize| {
        for (user, token) in tokens.iter().enumerate() {
            let requests = (0..count)
                .map(|index| request(&format!("{round}-{user}-{index}"), "2026-03-01T12:00:00Z", 1000));
            server.push(token, &Vec::from_iter(requests));
        }
    };
    push(&server, 0, 5_100);
    server.post("/v1/discounts", json!({ "percent": "50", "since": "2026-01-01" }));
    push(&server, 1, 100);
    server.post("/v1/discounts", json!({ "percent": "80", "since": "2026-02-01" }));
    server.restart();
    restated(&server);
    assert_eq!(table(&server, "/v1/usage", "requests cost_usd list_cost_usd"), ["15600 46.8 234"]);
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn terms_start_at_the_organisations_midnight_also_after_its_zone_changes() {
    let server = Server::start();
    server.push(&server.admin, &[request("a", "2026-02-28T20:00:00Z", 1_000_000)]);
    change(&server, "POST", "/v1/discounts", json!({ "percent": "20", "since": "2026-03-01" }));
    assert_eq!(server.totals("")["cost_usd"], "15");
    change(&server, "PATCH", "/v1/organisation", json!({ "timezone": "Asia/Kolkata" }));
    assert_eq!(
        table(&server, "/v1/reports/costs?month=2026-02&through=2026-03", "month total_usd"),
        ["2026-03 12"]
    );
}
