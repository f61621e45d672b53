use std::collections::BTreeMap;

use jiff::Timestamp;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::{csv_rows, patch};
use crate::support::{Server, batch, request, wait_for};

type Row = BTreeMap<String, String>;

/// What version 1.2 does not allow to be null in a row of usage or a purchase that is no correction.
const NEVER_NULL: &str = "BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd \
    BillingPeriodStart ChargeCategory ChargeDescription ChargeFrequency ChargePeriodEnd ChargePeriodStart \
    ContractedCost ContractedUnitPrice EffectiveCost InvoiceIssuerName ListCost ListUnitPrice PricingCategory \
    PricingQuantity PricingUnit ProviderName PublisherName ServiceCategory ServiceName ServiceSubcategory SkuId \
    SkuMeter SkuPriceId";
const NULLABLE: &str = "ChargeClass ConsumedQuantity ConsumedUnit InvoiceId SkuPriceDetails Tags";

fn assert_conforms(row: &Row) {
    let number = |column: &str| Decimal::from_str_exact(&row[column]).unwrap();
    let time = |column: &str| {
        let time: Timestamp = row[column].parse().unwrap();
        assert_eq!(time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(), row[column]);
        time
    };
    let mut specified = Vec::from_iter(NEVER_NULL.split(' ').chain(NULLABLE.split(' ')));
    specified.sort_unstable();
    assert_eq!(Vec::from_iter(row.keys().filter(|column| !column.starts_with("x_"))), specified);
    for column in NEVER_NULL.split(' ') {
        assert!(!row[column].trim().is_empty(), "{column} is null in {row:?}");
    }
    let kind = (row["ChargeCategory"].as_str(), row["ChargeFrequency"].as_str());
    assert!(matches!(kind, ("Usage", "Usage-Based") | ("Purchase", "Recurring")));
    assert_eq!(
        [&row["ConsumedQuantity"], &row["ConsumedUnit"]].map(String::is_empty),
        [kind.0 != "Usage"; 2]
    );
    assert!(["Standard", "Other"].contains(&row["PricingCategory"].as_str()));
    for (price, cost) in [("ListUnitPrice", "ListCost"), ("ContractedUnitPrice", "ContractedCost")] {
        assert_eq!((number(price) * number("PricingQuantity")).round_dp(9), number(cost));
    }
    assert!(time("ChargePeriodStart") < time("ChargePeriodEnd"));
    assert!(time("BillingPeriodStart") <= time("ChargePeriodStart"));
    assert!(time("ChargePeriodEnd") <= time("BillingPeriodEnd"));
    assert_eq!(serde_json::from_str::<Value>(&row["Tags"]).unwrap()["user"], row["x_User"]);
}

fn export(server: &Server, token: &str, query: &str) -> Vec<Row> {
    let rows = csv_rows(&server.get_as(token, &format!("/v1/exports/focus?{query}")).text);
    rows.iter().for_each(assert_conforms);
    rows
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Row>, column: &str) -> String {
    rows.into_iter()
        .map(|row| row[column].parse::<Decimal>().unwrap())
        .sum::<Decimal>()
        .normalize()
        .to_string()
}

#[test]
fn every_kind_of_charge_conforms_and_each_teams_month_equals_the_cost_report() {
    let server = Server::start();
    patch(&server, "/v1/organisation", json!({ "timezone": "Europe/Berlin" }));
    let [dev, seated] = ["dev@example.com", "seated@example.com"].map(|user| server.token(user, "member"));
    for user in ["dev@example.com", "seated@example.com"] {
        server.join(user, "web", "2026-01-01");
        server.join(user, "data", "2026-03-16");
    }
    patch(&server, "/v1/teams/web", json!({ "cost_centre": "CC-1" }));
    server.post("/v1/seats", json!({
        "user": "seated@example.com", "plan": "Max", "usd_per_month": "200", "harness": "opencode", "since": "2026-02-10",
    }));
    let mut mixed = request("mixed", "2026-03-20T10:00:00Z", 7);
    mixed["tokens"]["cache_read"] = 30_001.into();
    let mut unpriced = request("unpriced", "2026-03-02T10:00:00Z", 5);
    unpriced["model"] = "=home-grown".into();
    server.push(&dev, &[request("first hour", "2026-02-28T23:30:00Z", 200_000), mixed, unpriced]);
    server.push(&seated, &[request("covered", "2026-03-05T10:00:00Z", 1_000_000)]);
    wait_for("the seat applies", || server.totals("billing=subscription")["requests"] == 1);

    let march = export(&server, &server.admin, "starting_at=2026-03-01&ending_at=2026-04-01");
    let report = server.rows("/v1/reports/costs?month=2026-03");
    assert_eq!(report.len(), 2);
    for team in report {
        let rows = || march.iter().filter(|row| team["team"] == row["x_Team"]);
        assert_eq!(
            [sum(rows(), "BilledCost"), sum(rows(), "EffectiveCost")],
            [team["total_usd"].as_str().unwrap(); 2]
        );
        assert!(rows().all(|row| row["x_CostCentre"] == team["cost_centre"].as_str().unwrap_or_default()));
    }
    assert!(march.iter().all(|row| row["BillingPeriodStart"] == "2026-02-28T23:00:00Z"));
    assert_eq!(sum(march.iter().filter(|row| row["ChargeCategory"] == "Purchase"), "BilledCost"), "200");
    let covered = march.iter().find(|row| row["PricingCategory"] == "Other").unwrap();
    assert_eq!([&covered["BilledCost"], &covered["ListCost"]], ["0", "15"]);
    let unpriced = march.iter().find(|row| row["x_PriceSource"] == "unpriced").unwrap();
    assert_eq!([&unpriced["x_UnpricedRequests"], &unpriced["x_Model"]], ["1", "'=home-grown"]);
    assert!(unpriced["ChargeDescription"].contains("no known price"));

    let web = export(&server, &server.admin, "starting_at=2026-03-01&ending_at=2026-04-01&team=WEB");
    assert!(web.iter().any(|row| row["ChargeCategory"] == "Purchase"));
    assert_eq!(sum(&web, "BilledCost"), sum(march.iter().filter(|row| row["x_Team"] == "web"), "BilledCost"));
    assert!(export(&server, &dev, "").iter().all(|row| row["x_User"] == "dev@example.com"));
    let by_project = export(&server, &server.admin, "project=example.com/acme/shop");
    assert_eq!(sum(&by_project, "BilledCost"), server.totals("")["cost_usd"]);
    let fees = export(&server, &server.admin, "project=");
    assert_eq!(fees[0]["ChargePeriodStart"], "2026-02-09T23:00:00Z");
    assert!(
        fees.iter().all(|row| row["ChargePeriodStart"].parse::<Timestamp>().unwrap() <= Timestamp::now())
    );
}

#[test]
fn a_period_that_cuts_a_day_says_so_and_an_empty_one_has_only_the_heading() {
    let server = Server::start();
    let requests =
        [request("a", "2026-03-01T08:00:00Z", 200_000), request("b", "2026-03-01T13:00:00Z", 400_000)];
    server.push_batch(&server.admin, &batch("ses_1", "shop", &requests));

    let rows = export(&server, &server.admin, "starting_at=2026-03-01T12:00:00.5Z");
    assert_eq!([&rows[0]["ChargePeriodStart"], &rows[0]["BilledCost"]], ["2026-03-01T12:00:00Z", "6"]);
    let empty = server.get("/v1/exports/focus?ending_at=2020-01-01").text;
    assert!(empty.contains("BilledCost,") && empty.lines().count() == 1);
}
