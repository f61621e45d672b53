use serde_json::{Value, json};

use crate::support::{Server, batch, request};

const NOON: &str = "2026-03-09T12:00:00Z";

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn days_follow_the_time_zone_and_single_days_add_up() {
    let server = Server::start();
    let calls = [("2026-03-09T18:15:00Z", 100), ("2026-03-09T18:45:00Z", 200), ("2026-03-10T12:00:00Z", 400)];
    for _ in 0..2 {
        server.push(&server.admin, &calls.map(|(at, output)| request(at, at, output)));
    }
    for (zone, days) in [("Asia/Kolkata", [100, 600]), ("UTC", [300, 400])] {
        let period = |start: u8, end: u8| {
            format!("timezone={zone}&starting_at=2026-03-{start:02}&ending_at=2026-03-{end:02}")
        };
        let rows = server.rows(&format!("/v1/usage?bucket_width=1d&{}", period(9, 11)));
        assert_eq!(column(&rows, "output_tokens"), json!(days));
        let alone = [(9, 10), (10, 11), (9, 11)]
            .map(|(start, end)| server.totals(&period(start, end))["output_tokens"].clone());
        assert_eq!(alone, [days[0], days[1], 700]);
    }
    let hours = server.rows("/v1/usage?bucket_width=1h&timezone=Asia/Kolkata");
    assert_eq!(
        column(&hours, "ending_at"),
        json!(["2026-03-09T18:30:00Z", "2026-03-09T19:30:00Z", "2026-03-10T12:30:00Z"])
    );
    assert_eq!(server.totals("starting_at=2026-03-10T00:00:00+05:30")["output_tokens"], 600);
}

#[test]
fn every_dimension_groups_filters_and_adds_up_to_the_total() {
    let server = Server::start();
    let mut detailed = request("a", NOON, 1_000);
    for field in ["branch", "agent", "command", "skill"] {
        detailed[field] = format!("some-{field}").into();
    }
    server.push(&server.admin, &[detailed]);
    let mut other = batch("ses_2", "", &[request("b", NOON, 30)]);
    other["sessions"][0]["harness"] = "codex".into();
    other["requests"][0]["model"] = "unheard-of".into();
    other["requests"][0]["provider"] = "gateway".into();
    server.push_batch(&server.token("other@example.com", "member"), &other);

    let document = server.get("/openapi.json").json();
    for dimension in document["components"]["schemas"]["Dimension"]["enum"].as_array().unwrap() {
        let dimension = dimension.as_str().unwrap();
        let groups = server.by(dimension, "output_tokens");
        let groups = groups.as_object().unwrap();
        assert_eq!(groups.values().map(|output| output.as_u64().unwrap()).sum::<u64>(), 1_030, "{dimension}");
        for (value, output) in groups {
            assert_eq!(
                server.totals(&format!("{dimension}={value}"))["output_tokens"],
                *output,
                "{dimension}={value}"
            );
        }
    }
    assert_eq!(server.by("price_source", "unpriced_requests"), json!({ "catalogue": 0, "unpriced": 1 }));
    assert_eq!(server.totals("user=Other@Example.com&user=admin@example.com")["requests"], 2);
    assert_eq!(server.totals("model=claude-sonnet-4-5&harness=codex")["requests"], 0);
    assert_eq!(server.totals("project=nowhere")["requests"], 0);
}

#[test]
fn a_mistake_is_named_and_never_gives_a_total() {
    let server = Server::start();
    for (query, named) in [
        ("modle=gpt-5", "modle"),
        ("group_by=colour", "colour"),
        ("harness=opencod3", "opencod3"),
        ("harness=", "harness"),
        ("billing=free", "free"),
        ("timezone=Mars/Olympus", "Mars/Olympus"),
        ("starting_at=soon", "soon"),
        ("starting_at=26-03-01", "26-03-01"),
        ("ending_at=1-2-2026", "1-2-2026"),
        ("starting_at=03/01/2026", "03/01/2026"),
        ("starting_at=2026-03-09T12:00:00", "starting_at"),
        ("starting_at=2026-03-09&ending_at=2026-03-08", "ending_at"),
        ("starting_at=2026-03-09&starting_at=2026-03-08", "starting_at"),
        ("bucket_width=2d", "2d"),
        ("sort=model", "model"),
        ("sort=1;drop", "1;drop"),
        ("limit=0", "limit"),
        ("limit=10001", "10000"),
        ("page=2", "page"),
        ("format=xml", "xml"),
        ("project=%00", "NUL"),
    ] {
        let detail = server.get(&format!("/v1/usage?{query}")).problem(400);
        assert!(detail.contains(named), "{query}: {detail}");
    }
    server.get("/v1/nothing").problem(404);
    server.call(&server.admin, "DELETE", "/v1/usage", None).problem(405);
}

#[test]
fn pages_sorts_and_csv_hold_every_row_and_no_formula() {
    let server = Server::start();
    let names = ["=1+1", "@sum", "comma, \"quote\" é", "plain", "-x'; drop table requests; --"];
    let rows = names.iter().zip(1..).map(|(name, output)| {
        let mut row = request(name, NOON, output * 1_000);
        row["branch"] = (*name).into();
        row
    });
    server.push(&server.admin, &Vec::from_iter(rows));
    let dearest = server.rows("/v1/usage?group_by=branch&sort=-cost_usd&limit=2");
    assert_eq!(column(&dearest, "branch"), Value::from_iter(names.into_iter().rev()));
    assert_eq!(server.totals("group_by=branch&limit=2")["cost_usd"], "0.225");

    let csv = server.get("/v1/usage?group_by=branch&bucket_width=1mo&sort=output_tokens&limit=1&format=csv");
    let mut csv = csv::Reader::from_reader(csv.text.as_bytes());
    let mut columns: Vec<_> = csv.headers().unwrap().iter().map(str::to_owned).collect();
    columns.sort();
    let fields = server.rows("/v1/usage?group_by=branch&bucket_width=1mo").remove(0);
    assert_eq!(columns, Vec::from_iter(fields.as_object().unwrap().keys().cloned()));
    let branches: Vec<_> = csv.records().map(|record| record.unwrap()[2].to_owned()).collect();
    assert_eq!(branches, ["'=1+1", "'@sum", names[2], "plain", "'-x'; drop table requests; --"]);
}

#[test]
fn a_member_reads_only_their_own_usage_through_every_list() {
    let server = Server::start();
    let mut theirs = request("theirs", NOON, 1);
    theirs["calls"] = json!([{ "kind": "skill", "name": "hidden-skill", "count": 1 }]);
    let mut theirs = batch("hidden-session", "hidden-project", &[theirs]);
    let definition =
        json!({ "kind": "command", "name": "hidden-command", "harness": "claude", "scope": "user" });
    theirs["inventory"] = json!({ "scanned_at": NOON, "definitions": [definition] });
    server.push_batch(&server.admin, &theirs);
    let (member, viewer) =
        (server.token("member@example.com", "member"), server.token("viewer@example.com", "viewer"));
    server.push(&member, &[request("mine", NOON, 1)]);
    for path in [
        "usage?group_by=project",
        "usage?group_by=project&user=admin@example.com",
        "sessions?",
        "components?",
    ] {
        for path in [format!("/v1/{path}"), format!("/v1/{path}&format=csv")] {
            assert!(server.get_as(&viewer, &path).text.contains("hidden"), "{path}");
            let seen = server.get_as(&member, &path);
            assert!(seen.status == 200 && !seen.text.contains("hidden"), "{path}");
        }
    }
    server.get_as(&member, "/v1/sessions/hidden-session").problem(404);
    server.get_as(&member, "/metrics").problem(403);
    assert!(
        server
            .get_as(&viewer, "/metrics")
            .text
            .contains(r#"tollbook_pushed_requests_total{outcome="accepted"} 2"#)
    );
}

#[test]
fn each_answer_is_logged_under_its_request_id_without_its_secrets() {
    let server = Server::start();
    let answer = server.get("/v1/usage?project=secret-plans");
    let log = server.log();
    let line =
        log.lines().find(|line| line.contains(answer.headers["x-request-id"].to_str().unwrap())).unwrap();
    let line: Value = serde_json::from_str(line).unwrap();
    assert_eq!((&line["route"], &line["status"]), (&json!("/v1/usage"), &json!(200)));
    assert!(!log.contains(&server.admin) && !log.contains("secret-plans"));
}
