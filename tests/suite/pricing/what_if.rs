use jiff::Timestamp;
use serde_json::{Value, json};
use tollbook::protocol::Money;

use super::{change, flat_rates, on, sonnet, table, usd};
use crate::support::Server;

fn by_agent(agent: &str, mut request: Value) -> Value {
    request["agent"] = agent.into();
    request
}

#[test]
fn one_agent_is_priced_on_a_cheaper_model() {
    let server = Server::start();
    let member = server.token("dev@example.com", "member");
    let unpriced = on("gateway", "novel", sonnet("c", "2026-03-01"));
    server.push(
        &server.admin,
        &[by_agent("explore", sonnet("a", "2026-03-01")), by_agent("explore", unpriced)],
    );
    server.push(&member, &[by_agent("explore", sonnet("b", "2026-03-02")), sonnet("d", "2026-03-02")]);
    let path = "/v1/reports/what-if?on_model=claude-haiku-4-5";
    let fields =
        "group/agent requests uncompared_requests cost_usd what_if_cost_usd saving_usd list_saving_usd";
    let rows = || table(&server, &format!("{path}&group_by=agent"), fields);
    assert_eq!(rows(), ["explore 3 1 30 10 20 20", "- 1 0 15 5 10 10"]);
    assert_eq!(server.get_as(&member, &format!("{path}&agent=explore")).json()["totals"]["saving_usd"], "10");
    assert_eq!(server.get(&format!("{path}&ending_at=2020-01-01")).json()["totals"]["requests"], 0);

    let seat = json!({ "user": "dev@example.com", "plan": "Max", "usd_per_month": "200", "harness": "opencode", "since": "2026-01-01" });
    change(&server, "POST", "/v1/seats", seat);
    assert_eq!(rows(), ["explore 3 1 15 5 10 20", "- 1 0 0 0 0 10"]);
    assert!(server.get("/v1/reports/what-if?on_model=hiaku").problem(400).contains("hiaku"));
    assert!(server.get("/v1/reports/what-if").problem(400).contains("on_model"));
}

/// Prompts on both sides of every band, on days around a change of list price, at all hours.
fn varied(prefix: &str, provider: &str, model: &str, without_cache: bool) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(5);
    let one = |index: usize| {
        let at = Timestamp::from_second(random.i64(1_772_000_000..1_775_000_000)).unwrap();
        let [fresh, read, short, long, output] =
            [100_000, 250_000, 9000, 9000, 5000].map(|most| random.u64(0..most));
        let edge = [100_000, 100_001, 200_000, 200_001, 272_000, 272_001].get(index);
        let (fresh, read) = edge.map_or((fresh, read), |prompt| (0, prompt - short - long));
        let tokens = match without_cache {
            true => json!({ "uncached_input": fresh + read + short + long, "output": output }),
            false => {
                json!({ "uncached_input": fresh, "cache_read": read, "cache_write_5m": short, "cache_write_1h": long, "output": output })
            }
        };
        json!({ "id": format!("{prefix}-{index}"), "at": at, "provider": provider, "model": model, "tokens": tokens,
                "branch": prefix, "web_searches": index % 3, "from_total": index % 10 == 9 })
    };
    (0..300).map(one).collect()
}

#[track_caller]
fn assert_same_but_for_rounding(compared: &Value, ledger: &Value) {
    for field in ["cost_usd", "list_cost_usd"] {
        let difference = usd(&compared[format!("what_if_{field}")]) - usd(&ledger[field]);
        assert!(difference.nanos().abs() <= 300 && usd(&ledger[field]) > Money::ZERO, "{compared} {ledger}");
    }
}

#[test]
fn a_what_if_equals_what_the_ledger_charges_for_those_very_requests() {
    // The rollups keep prompts apart at the first length, and not at the second.
    for above_tokens in [100_000, 123_456] {
        assert_what_ifs_equal_the_ledger(above_tokens);
    }
}

fn assert_what_ifs_equal_the_ledger(above_tokens: u64) {
    let server = Server::start();
    let band = json!({ "above_tokens": above_tokens, "usd_per_mtok": flat_rates("3") });
    let price = json!({ "model": "gpt-5.4", "since": "2026-03-10", "until": "2026-03-20", "usd_per_mtok": flat_rates("1"), "long_context": [band] });
    server.post("/v1/prices", price);
    change(&server, "POST", "/v1/discounts", json!({ "percent": "7.5", "since": "2026-03-05" }));
    server.push(&server.admin, &varied("actual", "anthropic", "claude-sonnet-4-5", false));
    for (provider, model) in
        [("anthropic", "claude-opus-4-6"), ("openai", "gpt-5.4"), ("deepseek", "deepseek-chat")]
    {
        server.push(&server.admin, &varied(model, provider, model, false));
        let compared =
            server.get(&format!("/v1/reports/what-if?branch=actual&on_model={model}&group_by=team")).json();
        assert_same_but_for_rounding(&compared["totals"], &server.totals(&format!("branch={model}")));

        server.push(&server.admin, &varied(&format!("uncached-{model}"), provider, model, true));
        let compared = server.get(&format!("/v1/reports/caching?branch={model}&group_by=model")).json();
        assert_same_but_for_rounding(
            &compared["totals"],
            &server.totals(&format!("branch=uncached-{model}")),
        );
        assert!(usd(&compared["totals"]["saving_usd"]) > Money::ZERO);
    }
}

#[test]
fn a_band_that_exists_only_in_mid_period_is_honoured() {
    let server = Server::start();
    let tiered = json!({ "base": 1, "tiers": [{ "start": 50_000, "price": 9 }] });
    let prices = json!([
        { "prices": { "input_mtok": 1 } },
        { "constraint": { "start_date": "2026-03-10" }, "prices": { "input_mtok": tiered } },
        { "constraint": { "start_date": "2026-03-20" }, "prices": { "input_mtok": 1 } },
    ]);
    let models = json!([{ "id": "m", "match": { "equals": "m" }, "prices": prices }]);
    change(
        &server,
        "PUT",
        "/v1/catalogue",
        json!([{ "id": "acme", "name": "Acme", "api_pattern": "x", "models": models }]),
    );
    server.push(&server.admin, &varied("actual", "acme", "m", false));
    let compared = server.get("/v1/reports/what-if?on_model=m&on_provider=acme").json();
    assert_same_but_for_rounding(&compared["totals"], &server.totals(""));
}

#[test]
fn only_the_ends_of_a_period_are_read_from_the_ledger() {
    let server = Server::start();
    let mut requests = varied("actual", "openai", "gpt-5.4", false);
    requests.iter_mut().step_by(3).for_each(|request| request["service_tier"] = "batch".into());
    server.push(&server.admin, &requests);
    let answers = || {
        ["what-if?on_model=claude-haiku-5-5&group_by=agent", "caching?group_by=model"]
            .map(|report| server.get(&format!("/v1/reports/{report}")).json())
    };
    let before = answers();
    assert_eq!(before[0]["totals"]["cost_usd"], server.totals("")["cost_usd"]);
    server.database.sql("delete from requests where at between '2026-03-01' and '2026-03-28'");
    assert_eq!(answers(), before);
}
