use serde_json::{Value, json};

use super::failure;
use crate::support::{Laptop, Server, request};

fn reporter() -> (Server, Laptop) {
    let server = Server::start();
    let mut unknown = request("c", "2026-03-10T12:00:00Z", 5);
    unknown["model"] = "never-heard-of".into();
    unknown["calls"] = json!([{"kind": "tool", "name": "bash", "count": 2, "failures": 1}]);
    let priced =
        [request("a", "2026-03-09T18:15:00Z", 100_000), request("b", "2026-03-09T18:45:00Z", 20_000)];
    server.push(&server.admin, &[priced[0].clone(), priced[1].clone(), unknown]);
    let laptop = Laptop::of(&server, &server.admin);
    (server, laptop)
}

/// The cells of the line that starts with `first`.
#[track_caller]
fn line(table: &str, first: &str) -> String {
    let line = table.lines().find(|line| line.starts_with(first)).unwrap_or_else(|| panic!("{table}"));
    Vec::from_iter(line.split_whitespace()).join(" ")
}

#[test]
fn the_table_is_aligned_and_never_shows_unpriced_usage_as_free() {
    let (_server, laptop) = reporter();
    let expected = "\
Model              Requests  Input  Cache read  Cache write   Output    Total      Cost
---------------------------------------------------------------------------------------
claude-sonnet-4-5         2      0           0            0  120,000  120,000     $1.80
never-heard-of            1      0           0            0        5        5  unpriced
Total                     3      0           0            0  120,005  120,005   > $1.80

Costs leave out 1 request with no known price.
";
    assert_eq!(laptop.run(&["report"]), expected);
}

#[test]
fn periods_sessions_and_components_have_their_own_tables() {
    let (_server, laptop) = reporter();
    let report =
        |arguments: &str| laptop.run(&Vec::from_iter(["report"].into_iter().chain(arguments.split(' '))));
    let days = report("daily --timezone Asia/Kolkata --where model=claude-sonnet-4-5");
    assert_eq!(line(&days, "2026-03-10"), "2026-03-10 1 0 0 0 20,000 20,000 $0.30");
    let months = report("monthly --by user,harness --since 2026-03-09 --until 2026-03-09");
    assert_eq!(line(&months, "2026-03"), "2026-03 admin@example.com opencode 2 0 0 0 120,000 120,000 $1.80");
    assert!(line(&report("weekly"), "2026-03-09").starts_with("2026-03-09 3 "));
    assert!(
        line(&report("sessions"), "2026-03-10 12:00")
            .contains("ses_1 admin@example.com opencode example.com/acme/shop")
    );
    assert_eq!(line(&report("components"), "tool"), "tool bash OpenCode 2026-03-10 2 1 1 -");
    assert_eq!(report("--since 2026-04-01"), "No usage.\n");
    assert!(failure(&mut laptop.command(&["report", "--where", "modle=x"])).contains("modle"));
}

#[test]
fn json_and_csv_hold_every_row_of_every_page() {
    let (server, laptop) = reporter();
    let many = (0..1100).map(|number| {
        let mut one = request(&format!("many-{number}"), "2026-03-09T12:00:00Z", 1);
        one["branch"] = format!("branch-{number}").into();
        one
    });
    server.push(&server.admin, &Vec::from_iter(many));
    let page: Value = serde_json::from_str(&laptop.run(&["report", "--by", "branch", "--json"])).unwrap();
    assert_eq!(page["data"], json!(server.rows("/v1/usage?group_by=branch&sort=-cost_usd")));
    assert_eq!((page["data"].as_array().unwrap().len(), &page["totals"]), (1101, &server.totals("")));
    let csv = server.get("/v1/usage?group_by=branch&sort=-cost_usd&format=csv").text;
    assert_eq!(laptop.run(&["report", "--by", "branch", "--csv"]), csv);
    assert!(laptop.run(&["report", "--by", "branch", "--limit", "2"]).contains("rows that are not shown"));
}
