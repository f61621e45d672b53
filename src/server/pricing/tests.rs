use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::rates::Quantity;
use super::terms::{Cover, Terms};
use super::{Catalogue, Price, PriceBook};
use crate::protocol::usage::{Arrival, Billing, PriceSource};
use crate::protocol::{Harness, Money, Request, ServiceTier, Tokens};

const USER: i32 = 7;

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn usd(text: &str) -> Money {
    text.parse().unwrap()
}

/// A million tokens in and a tenth of that out, as a running total so that no long-context rate applies.
fn call(provider: &str, model: &str) -> Request {
    Request {
        at: at("2026-06-15T12:00:00Z"),
        provider: provider.into(),
        model: model.into(),
        tokens: Tokens { uncached_input: 1_000_000, output: 100_000, ..Tokens::default() },
        from_total: true,
        ..Request::default()
    }
}

fn using(model: &str, tokens: Value) -> Request {
    Request { tokens: serde_json::from_value(tokens).unwrap(), from_total: false, ..call("acme", model) }
}

fn price(book: &PriceBook, request: &Request) -> Price {
    book.price(USER, Harness::Opencode, request, None)
}

/// The cost, or `unpriced`.
fn cost(book: &PriceBook, request: &Request) -> String {
    let price = price(book, request);
    if price.source == PriceSource::Unpriced { "unpriced".into() } else { price.cost.to_string() }
}

fn parsed<T: DeserializeOwned>(terms: Value) -> Vec<T> {
    serde_json::from_value(terms).unwrap()
}

fn flat(rate: &str) -> Value {
    json!({"uncached_input": rate, "cache_read": rate, "cache_write_5m": rate, "cache_write_1h": rate, "output": rate})
}

/// A book on a catalogue in which `call("acme", "m")` costs $3.
fn small_book(terms: Terms) -> PriceBook {
    let rates = |input: Value, read: Value, output: Value| {
        json!({"input_mtok": input, "cache_read_mtok": read, "output_mtok": output,
               "cache_write_mtok": 2.5, "cache_write_1h_mtok": 4, "web_searches_kcount": 10})
    };
    let base = rates(json!(2), json!(0.2), json!(10));
    let tiered = |base: f64, price: f64| json!({"base": base, "tiers": [{"start": 272_000, "price": price}]});
    let model = |id: &str, prices: Value| json!({"id": id, "match": {"equals": id}, "prices": prices});
    let provider =
        |id: &str, models: Value| json!({"id": id, "name": id, "api_pattern": id, "models": models});
    let mut maker = provider(
        "acme",
        json!([
            model("m", base.clone()),
            model("big", rates(tiered(2.0, 4.0), tiered(0.2, 0.4), tiered(10.0, 15.0))),
            model(
                "dated",
                json!([{"prices": base}, {"constraint": {"start_date": "2026-07-01"}, "prices": {"input_mtok": 1}}])
            ),
            model("tiny", json!({"input_mtok": 0.0003, "output_mtok": 0.0003})),
        ]),
    );
    maker["model_match"] = json!({"equals": "m"});
    let bedrock = json!([
        model("us.anthropic.m", json!({"input_mtok": 2.2, "output_mtok": 11})),
        model("global.anthropic.m", base),
    ]);
    let subscription = json!([model("m", json!({"input_mtok": 0, "output_mtok": 0}))]);
    let json = json!([provider("github_copilot", subscription), maker, provider("aws", bedrock)]);
    PriceBook::new(Catalogue::from_json(json.to_string().as_bytes()).unwrap(), terms)
}

#[test]
fn a_gateway_prefix_or_a_subscriptions_zero_rate_does_not_hide_the_list_price() {
    let book = small_book(Terms::default());
    for (provider, model) in [("gateway", "gw/m"), ("github_copilot", "m"), ("gateway", "github_copilot/m")] {
        assert_eq!(cost(&book, &call(provider, model)), "3", "{provider} {model}");
        assert_eq!(book.model_name(provider, model, None), "m");
    }
    assert_eq!(cost(&book, &call("gateway", "gw/never-heard-of")), "unpriced");
    assert_eq!(book.model_name("gateway", "gw/Never-Heard-Of", None), "gw/Never-Heard-Of");
}

#[test]
fn a_bedrock_region_keeps_its_premium() {
    let book = small_book(Terms::default());
    let costs = ["us", "global", "mars"]
        .map(|region| cost(&book, &call("bedrock", &format!("{region}.anthropic.m"))));
    assert_eq!(costs, ["3.3", "3", "unpriced"]);
}

#[test]
fn each_bucket_has_its_own_rate() {
    let book = small_book(Terms::default());
    assert_eq!(cost(&book, &using("m", json!({"cache_write_1h": 60_000, "cache_write_5m": 40_000}))), "0.34");
    assert_eq!(cost(&book, &using("m", json!({"cache_write_5m": 100_000}))), "0.25");
    let mixed = json!({"uncached_input": 3000, "cache_read": 6000, "cache_write_5m": 1000, "output": 500, "reasoning": 200});
    assert_eq!(cost(&book, &using("m", mixed.clone())), "0.0147");
    assert_eq!(cost(&book, &Request { web_searches: 3, ..using("m", mixed) }), "0.0447");
}

#[test]
fn a_long_prompt_moves_the_whole_request_to_the_higher_rates() {
    let book = small_book(Terms::default());
    let long = using("big", json!({"uncached_input": 100_000, "cache_read": 200_000, "output": 1000}));
    assert_eq!(cost(&book, &long), "0.495");
    assert_eq!(cost(&book, &Request { from_total: true, ..long }), "0.25");
    let costs =
        [150_000, 272_000, 272_001].map(|input| cost(&book, &using("big", json!({"uncached_input": input}))));
    assert_eq!(costs, ["0.3", "0.544", "1.088004"]);
}

#[test]
fn a_request_has_the_price_of_its_own_time() {
    let book = small_book(Terms::default());
    let request = using("dated", json!({"uncached_input": 1_000_000}));
    let costs = ["2026-07-01T00:01:00Z", "2026-06-30T23:59:00Z", "2026-07-01T00:00:00Z"]
        .map(|time| cost(&book, &Request { at: at(time), ..request.clone() }));
    assert_eq!(costs, ["1", "2", "1"]);
}

#[test]
fn a_request_is_rounded_once() {
    let request = using("tiny", json!({"uncached_input": 1, "output": 1}));
    assert_eq!(cost(&small_book(Terms::default()), &request), "0.000000001");
    let discounts = parsed(json!([{"percent": "25", "since": "2026-01-01"}]));
    assert_eq!(cost(&small_book(Terms { discounts, ..Terms::default() }), &request), "0");
}

#[test]
fn one_model_has_one_name_and_a_price_however_it_is_spelt() {
    let book = PriceBook::default();
    let spellings = [
        ("anthropic", "claude-sonnet-4-5-20250929", "claude-sonnet-4-5", "4.5"),
        ("anthropic", "Claude-Sonnet-4-5", "claude-sonnet-4-5", "4.5"),
        ("anthropic", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", "4.95"),
        ("amazon-bedrock", "global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", "4.5"),
        ("litellm", "bedrock/eu.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", "8.25"),
        ("google-vertex", "claude-sonnet-4-5@20250929", "claude-sonnet-4-5", "4.5"),
        ("openrouter", "anthropic/claude-sonnet-4.6", "claude-sonnet-4-6", "4.5"),
        ("github-copilot", "claude-sonnet-4.6", "claude-sonnet-4-6", "4.5"),
        ("github-copilot", "claude-sonnet-4.5", "claude-sonnet-4-5", "4.5"),
        ("github-copilot", "claude-opus-4.6-1m", "claude-opus-4-6", "7.5"),
        ("github-copilot", "gpt-4.1", "gpt-4.1", "2.8"),
        ("anthropic", "claude-opus-4-6[1m]", "claude-opus-4-6", "7.5"),
        ("anthropic", "claude-sonnet-4-20250514", "claude-sonnet-4", "4.5"),
        ("anthropic", "claude-sonnet-4-0", "claude-sonnet-4", "4.5"),
        ("anthropic", "claude-3-5-haiku-latest", "claude-3-5-haiku", "1.2"),
        ("my-openai-proxy", "claude-haiku-4-5", "claude-haiku-4-5", "1.5"),
        ("openai", "gpt-5.2-2025-12-11", "gpt-5.2", "3.15"),
        ("azure", "gpt-5-2", "gpt-5.2", "3.15"),
        ("openai", "gpt-5.2-codex", "gpt-5.2-codex", "3.15"),
        ("openai", "gpt-4o-2024-08-06", "gpt-4o", "3.5"),
        ("openai", "gpt-4o-2024-05-13", "gpt-4o-2024-05-13", "6.5"),
        ("google", "models/gemini-2.5-pro", "gemini-2.5-pro", "2.25"),
        ("cursor", "claude-4.5-sonnet-thinking", "claude-sonnet-4-5", "4.5"),
        ("cursor", "claude-4.6-opus-max-thinking", "claude-opus-4-6", "7.5"),
        ("cursor", "gpt-5.1-codex-max-xhigh", "gpt-5.1-codex-max", "2.25"),
        ("cursor", "composer-2.5[fast=true]", "composer-2.5-fast", "4.5"),
        ("cursor", "composer-2.5", "composer-2.5", "0.75"),
    ];
    for (provider, model, name, expected) in spellings {
        let found = (book.model_name(provider, model, None), cost(&book, &call(provider, model)));
        assert_eq!(found, (name.into(), expected.into()), "{provider} {model}");
    }
}

#[test]
fn a_match_that_could_be_wrong_is_not_a_price() {
    let book = PriceBook::default();
    let unsure = [
        ("anthropic", "claude-opus-4-6-fast", "claude-opus-4-6-fast"),
        ("cursor", "claude-4.6-opus-high-thinking-fast", "claude-opus-4-6-fast"),
        ("anthropic", "claude-opus-4-10-20270101", "claude-opus-4-10"),
        ("google", "gemini-2.5-pro-ultra", "gemini-2.5-pro-ultra"),
        ("google", "gemini-pro-latest", "gemini-pro-latest"),
        ("cursor", "auto", "auto"),
        ("openrouter", "openrouter/auto", "openrouter/auto"),
        ("claude-code", "sonnet", "sonnet"),
        ("ollama", "deepseek-r1", "deepseek-r1"),
        ("opencode", "kimi-k2.5", "kimi-k2.5"),
        ("gateway", "acme/coder-1", "acme/coder-1"),
        ("", "", ""),
        ("é", "é./-é@é", "é./-é@é"),
    ];
    for (provider, model, name) in unsure {
        let found = (book.model_name(provider, model, None), cost(&book, &call(provider, model)));
        assert_eq!(found, (name.into(), "unpriced".into()), "{provider} {model}");
    }
}

#[test]
fn a_service_tier_is_priced_only_where_the_catalogue_has_its_rates() {
    let book = PriceBook::default();
    let on = |provider, model, service_tier, day: &str| {
        cost(&book, &Request { service_tier, at: at(&format!("{day}T12:00:00Z")), ..call(provider, model) })
    };
    assert_eq!(on("openai", "gpt-5.2", ServiceTier::Priority, "2026-11-01"), "6.3");
    assert_eq!(on("openai", "gpt-5.2-fast", ServiceTier::Standard, "2026-11-01"), "6.3");
    assert_eq!(on("openai", "gpt-5.2", ServiceTier::Flex, "2026-11-01"), "1.575");
    assert_eq!(on("anthropic", "claude-opus-4-6", ServiceTier::Batch, "2026-11-01"), "3.75");
    assert_eq!(on("openai", "gpt-5.2-fast", ServiceTier::Standard, "2026-06-01"), "unpriced");
    assert_eq!(on("anthropic", "claude-opus-4-6", ServiceTier::Fast, "2026-11-01"), "unpriced");
}

#[test]
fn the_harnesss_figure_is_used_last_and_only_if_plausible() {
    let book = small_book(Terms::default());
    let with = |model, figure| Request { harness_cost_usd: Some(usd(figure)), ..call("acme", model) };
    assert_eq!(price(&book, &with("new", "1.25")).source, PriceSource::Harness);
    let costs =
        [with("m", "1.25"), with("new", "1.25"), with("new", "0"), with("new", "-1"), with("new", "5000")];
    assert_eq!(costs.map(|request| cost(&book, &request)), ["3", "1.25", "unpriced", "unpriced", "unpriced"]);
    assert_eq!(cost(&book, &Request { model_unknown: true, ..with("m", "1.25") }), "unpriced");
}

#[test]
fn an_admins_alias_comes_before_the_laptops() {
    let aliases = parsed(json!([
        {"recorded_model": "best", "model": "tiny"},
        {"recorded_model": "best", "provider": "gateway", "model": "acme/big"},
    ]));
    let book = small_book(Terms { aliases, ..Terms::default() });
    let resolved = |model| Request { resolved_model: Some("m".into()), ..call("gateway", model) };
    assert_eq!([cost(&book, &resolved("other")), cost(&book, &resolved("best"))], ["3", "3"]);
    assert_eq!(book.model_name("gateway", "other", Some("m")), "m");
    assert_eq!(book.model_name("gateway", "best", Some("m")), "acme/big");
    assert_eq!(book.model_name("acme", "best", None), "tiny");
}

#[test]
fn the_most_specific_contract_price_in_force_wins_and_leaves_the_list_cost() {
    let prices = parsed(json!([
        {"model": "m", "since": "2026-01-01", "usd_per_mtok": flat("1")},
        {"model": "m", "since": "2026-07-01", "until": "2026-08-01", "usd_per_mtok": flat("2")},
        {"model": "m", "provider": "Gateway", "since": "2026-01-01", "usd_per_mtok": flat("4")},
        {"model": "us.anthropic.m", "since": "2026-01-01", "usd_per_mtok": flat("5")},
        {"model": "m", "service_tier": "fast", "since": "2026-01-01", "usd_per_mtok": flat("6")},
        {"model": "private", "since": "2026-01-01", "usd_per_mtok": flat("7")},
    ]));
    let book = small_book(Terms { prices, zone: TimeZone::get("Asia/Kolkata").unwrap(), ..Terms::default() });
    let times =
        ["2025-12-31T18:29:00Z", "2026-06-30T18:29:00Z", "2026-06-30T18:30:00Z", "2026-08-01T00:00:00Z"];
    let costs = times.map(|time| cost(&book, &Request { at: at(time), ..call("acme", "m") }));
    assert_eq!(costs, ["3", "1.1", "2.2", "1.1"]);
    assert_eq!(cost(&book, &call("gateway", "gw/m")), "4.4");
    assert_eq!(cost(&book, &call("gateway", "us.anthropic.m")), "5.5");
    assert_eq!(cost(&book, &Request { service_tier: ServiceTier::Fast, ..call("acme", "m") }), "6.6");
    assert_eq!(cost(&book, &Request { web_searches: 1, ..call("acme", "m") }), "1.11");
    let list_costs = ["m", "gw/private"].map(|model| price(&book, &call("acme", model)).list_cost);
    assert_eq!(list_costs, [usd("3"), usd("7.7")]);
    assert_eq!(book.model_name("acme", "gw/private", None), "private");
}

#[test]
fn one_discount_applies_and_not_to_a_contract_price() {
    let discounts = parsed(json!([
        {"percent": "10", "since": "2026-01-01"},
        {"percent": "20", "provider": "acme", "since": "2026-01-01"},
        {"percent": "12.5", "model": "big", "since": "2025-01-01"},
    ]));
    let prices = parsed(json!([{"model": "dated", "since": "2026-01-01", "usd_per_mtok": flat("1")}]));
    let book = small_book(Terms { discounts, prices, ..Terms::default() });
    let calls = [("gateway", "m"), ("acme", "m"), ("acme", "big"), ("acme", "dated"), ("acme", "new")];
    let costs = calls.map(|(provider, model)| cost(&book, &call(provider, model)));
    assert_eq!(costs, ["2.7", "2.4", "2.625", "1.1", "unpriced"]);
    let discounted = price(&book, &call("acme", "m"));
    assert_eq!((discounted.list_cost, discounted.source), (usd("3"), PriceSource::Contract));
}

#[test]
fn a_seat_covers_only_its_holders_matching_requests() {
    let during = at("2026-06-01T00:00:00Z")..at("2026-07-01T00:00:00Z");
    let seat = Cover { harness: Some(Harness::Claude), provider: Some("acme".into()), during };
    let book = small_book(Terms { seats: [(USER, vec![seat])].into_iter().collect(), ..Terms::default() });
    let request = call("acme", "m");
    let covered = book.price(USER, Harness::Claude, &request, None);
    assert_eq!(
        (covered.billing, covered.cost, covered.list_cost),
        (Billing::Subscription, Money::ZERO, usd("3"))
    );
    for metered in [
        book.price(USER + 1, Harness::Claude, &request, None),
        book.price(USER, Harness::Codex, &request, None),
        book.price(USER, Harness::Claude, &call("gateway", "m"), None),
        book.price(
            USER,
            Harness::Claude,
            &Request { at: at("2026-07-01T00:00:00Z"), ..request.clone() },
            None,
        ),
    ] {
        assert_eq!((metered.billing, metered.cost), (Billing::Metered, usd("3")));
    }
}

#[test]
fn a_closed_month_keeps_its_prices_and_marks_newcomers_late() {
    let closed_months = vec![at("2026-06-01T00:00:00Z")..at("2026-07-01T00:00:00Z")];
    let (closed, request) = (small_book(Terms { closed_months, ..Terms::default() }), call("acme", "m"));
    let stored = Price { cost: usd("9"), ..Price::default() };
    assert_eq!(closed.price(USER, Harness::Claude, &request, Some(&stored)), stored);
    let late = price(&closed, &request);
    assert_eq!((late.arrival, late.cost), (Arrival::Late, usd("3")));
    assert_eq!(closed.price(USER, Harness::Claude, &request, Some(&Price { cost: usd("9"), ..late })), late);
    let reopened = small_book(Terms::default()).price(USER, Harness::Claude, &request, Some(&late));
    assert_eq!(reopened.arrival, Arrival::OnTime);
}

#[test]
fn the_largest_counts_and_rates_do_not_overflow() {
    let prices = parsed(json!([{"model": "m", "since": "2026-01-01", "usd_per_mtok": flat("9000000000")}]));
    let book = small_book(Terms { prices, ..Terms::default() });
    let request = using("m", json!({"uncached_input": u64::MAX, "cache_read": u64::MAX, "output": u64::MAX}));
    assert_eq!(price(&book, &request).cost, Money::from_nanos(i64::MAX));
}

#[test]
fn recovered_rates_agree_with_the_catalogues_own_arithmetic() {
    let (calculator, book) = (Calculator::bundled(), PriceBook::default());
    let mut random = fastrand::Rng::with_seed(11);
    let sellers = ["anthropic", "aws", "deepseek", "google", "openai", "perplexity", "x-ai"];
    let mut compared = 0;
    for provider in calculator.providers().filter(|provider| sellers.contains(&provider.id())) {
        for model in provider.models() {
            let Some(listing) = book.tariff(provider.id(), model.id(), None).listing.clone() else {
                continue;
            };
            if (listing.provider.as_str(), listing.id.as_str()) != (provider.id(), model.id()) {
                continue;
            }
            for _ in 0..if provider.id() == "deepseek" { 50 } else { 4 } {
                let mut count = || random.u64(1..150_000);
                let (uncached_input, cache_read, cache_write_5m, cache_write_1h, reasoning) =
                    (count(), count(), count(), count(), count());
                let output = reasoning + count();
                let tokens =
                    Tokens { uncached_input, cache_read, cache_write_5m, cache_write_1h, output, reasoning };
                let time = Timestamp::from_second(random.i64(1_735_000_000..1_810_000_000)).unwrap();
                let usage = Usage::from([
                    (UsageKey::INPUT_TOKENS, tokens.input() as f64),
                    (UsageKey::CACHE_READ_TOKENS, cache_read as f64),
                    (UsageKey::CACHE_WRITE_TOKENS, tokens.cache_write() as f64),
                    (UsageKey::CACHE_WRITE_1H_TOKENS, cache_write_1h as f64),
                    (UsageKey::OUTPUT_TOKENS, output as f64),
                    (UsageKey::OUTPUT_REASONING_TOKENS, reasoning as f64),
                    (UsageKey::WEB_SEARCHES, 2.0),
                ]);
                let asked = PriceRequest::new(model.id(), &usage)
                    .with_provider_id(provider.id())
                    .with_timestamp(time);
                let Ok(theirs) = calculator.calculate(&asked) else { continue };
                let quantity = Quantity { requests: 1, tokens, web_searches: 2, prompt: tokens.input() };
                let ours = listing.card(ServiceTier::Standard, time).unwrap().charge(&quantity).rounded();
                let difference = ours - Money::from_float(theirs.total_price).unwrap();
                assert!(
                    difference.nanos().abs() <= 1,
                    "{} at {time}: {ours}, {}",
                    model.id(),
                    theirs.total_price
                );
                compared += 1;
            }
        }
    }
    assert!(compared > 1000, "{compared}");
}
