//! Queries against a plain `GROUP BY` on the ledger, and then every other list, report and page.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde_json::{Value, json};
use sqlx::Row;
use tollbook::protocol::Money;

use crate::measure::{compare, figure, median, memory, milliseconds, time};
use crate::organisation::Organisation;
use crate::support::Laptop;

const OTHER_ZONE: &str = "Asia/Kathmandu";
const TEAMS: &str = "left join memberships m on m.user_id = r.user_id and at >= starts_at and at < ends_at";

/// The last days before today, in a zone.
#[derive(Clone, Copy)]
struct Span<'a>(&'a Organisation, u32, &'a str);

impl Span<'_> {
    fn dates(self) -> [jiff::civil::Date; 2] {
        let company = &self.0.company;
        [company.date(company.days - 1 - self.1), company.date(company.days - 1)]
    }

    fn query(self) -> String {
        let [start, end] = self.dates();
        format!("starting_at={start}&ending_at={end}&timezone={}", self.2)
    }

    fn condition(self) -> String {
        let [start, end] = self.dates();
        format!("where state = 0 and at >= '{start} 00:00 {0}' and at < '{end} 00:00 {0}'", self.2)
    }

    fn sum(self, sum: &str) -> i64 {
        self.0.number(&format!("select {sum}::bigint from requests {}", self.condition()))
    }
}

/// The median time of an answer that must hold `expected`.
fn timed(organisation: &Organisation, path: &str, body: Option<&Value>, expected: &str) -> Duration {
    median(|| {
        let mut text = String::new();
        let took = time(|| text = std::io::read_to_string(organisation.fetch(path, body)).unwrap());
        assert!(text.contains(expected), "{path} lacks {expected}: {text:.400}");
        took
    })
}

pub fn queries(organisation: &Organisation) {
    let [month, year] = [30, 364].map(|days| Span(organisation, days, "UTC"));
    let [far_month, far_year] = [30, 364].map(|days| Span(organisation, days, OTHER_ZONE));
    let (daily, top) = ("usage?group_by=model&bucket_width=1d", "sort=-cost_usd&limit=50");
    let day = |zone: &str| format!("date_trunc('day', at, '{zone}'), model_id");
    let mut slowest = Duration::ZERO;
    for (work, span, path, keys, joins) in [
        ("Model by day, 30 days", month, daily.into(), day("UTC"), ""),
        ("Model by day, a year", year, format!("{daily}&limit=10000"), day("UTC"), ""),
        (
            "Team by month, a year",
            year,
            "usage?group_by=team&bucket_width=1mo".into(),
            "date_trunc('month', at, 'UTC'), team_id".into(),
            TEAMS,
        ),
        ("Top people, 30 days", month, format!("usage?group_by=user&{top}"), "user_id, 0::int".into(), ""),
        (
            "Top projects, 30 days",
            month,
            format!("usage?group_by=project&{top}"),
            "project_id, 0::int".into(),
            "",
        ),
        ("Model by day in another zone, 30 days", far_month, daily.into(), day(OTHER_ZONE), ""),
        (
            "Model by day in another zone, a year",
            far_year,
            format!("{daily}&limit=10000"),
            day(OTHER_ZONE),
            "",
        ),
        ("Dearest sessions, 30 days", month, format!("sessions?{top}"), "user_id, session_key".into(), ""),
    ] {
        let limit = if path.contains(top) { "order by sum(cost) desc limit 50" } else { "" };
        let plain = format!(
            "select {keys}, count(*), sum(uncached_input), sum(cache_read), sum(cache_write_5m + cache_write_1h),
                    sum(output), sum(reasoning), count(*) filter (where price_source = 0), sum(cost), sum(list_cost),
                    (sum(sum(cost)) over ())::bigint as total
             from requests r {joins} {} group by 1, 2 {limit}",
            span.condition()
        );
        let mut total = Money::ZERO;
        let reference = median(|| {
            let query = sqlx::query(sqlx::AssertSqlSafe(plain.as_str()))
                .persistent(false)
                .fetch_all(&organisation.pool);
            time(|| total = organisation.runtime.block_on(query).unwrap()[0].get("total"))
        });
        let ours =
            timed(organisation, &format!("/v1/{path}&{}", span.query()), None, &format!("\"{total}\""));
        compare(work, ours, "`GROUP BY`", reference);
        slowest = slowest.max(ours);
    }
    everything_else(organisation, month, slowest);
    terminal(organisation, month);
}

fn everything_else(organisation: &Organisation, month: Span<'_>, slowest: Duration) {
    let (period, cost) = (month.query(), Money::from_nanos(month.sum("sum(cost)")));
    let all_cost =
        Money::from_nanos(organisation.number("select sum(cost)::bigint from requests where state = 0"));
    let [cost, all_cost] = [cost, all_cost].map(|cost| format!("\"{cost}\""));
    let company = &organisation.company;
    let (person, team, project) = (company.email(0), company.team(0), company.project(0));
    let session =
        organisation.server.get("/v1/sessions?sort=-requests&limit=1").json()["data"][0]["id"].take();
    let session = session.as_str().unwrap();
    let [start, end] = month.dates();
    let last_month = start.strftime("%Y-%m");
    for (path, expected) in [
        ("/v1/usage".to_owned(), all_cost.as_str()),
        (format!("/v1/usage?group_by=agent&group_by=skill&{period}"), &cost),
        ("/v1/usage?group_by=branch&sort=-cost_usd&limit=50".into(), &all_cost),
        (format!("/v1/usage?group_by=project&group_by=model&user={person}"), &project),
        (format!("/v1/usage?group_by=model&bucket_width=1d&format=csv&{period}"), "claude-sonnet-4-6"),
        ("/v1/usage?group_by=user&bucket_width=1mo&format=csv".into(), &person),
        ("/v1/sessions?limit=50".into(), &all_cost),
        ("/v1/sessions?limit=50&sort=-cost_usd".into(), &all_cost),
        (format!("/v1/sessions/{session}"), session),
        (format!("/v1/components?{period}"), "reviewer"),
        ("/v1/components".into(), "reviewer"),
        (format!("/v1/reports/costs?month={last_month}"), &team),
        (format!("/v1/reports/seats?month={last_month}"), &person),
        (format!("/v1/reports/what-if?on_model=claude-haiku-4-5&group_by=agent&{period}"), &cost),
        (format!("/v1/reports/caching?{period}"), &cost),
        ("/v1/reports/what-if?on_model=claude-haiku-4-5".into(), &all_cost),
        ("/v1/reports/caching".into(), &all_cost),
        ("/v1/prices/unpriced".into(), "acme/coder-1"),
        ("/v1/budgets".into(), &team),
        ("/v1/coverage".into(), "unpriced"),
        ("/v1/coverage/users".into(), &person),
        ("/v1/coverage/devices".into(), &person),
        ("/v1/users".into(), &person),
        ("/v1/audit".into(), "token.create"),
    ]
    .into_iter()
    .chain(PAGES.map(|page| (page.to_owned(), "</html>")))
    .chain([(format!("/sessions/{session}"), session)])
    {
        let work = format!("`{}`", path.replace(&period, "(30 days)").replace(session, "ID"));
        compare(&work, timed(organisation, &path, None, expected), "the slowest query above", slowest);
    }
    let arguments =
        json!({ "group_by": ["model"], "bucket_width": "1d", "starting_at": start, "ending_at": end });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "get-usage", "arguments": arguments } });
    figure(
        "MCP `get-usage`, model by day, 30 days",
        milliseconds(timed(organisation, "/mcp", Some(&call), cost.trim_matches('"'))),
    );
}

const PAGES: [&str; 11] = [
    "/",
    "/teams",
    "/people",
    "/projects",
    "/models",
    "/sessions",
    "/components",
    "/statement",
    "/budgets",
    "/savings",
    "/coverage",
];

fn terminal(organisation: &Organisation, month: Span<'_>) {
    let laptop = Laptop::of(&organisation.server, &organisation.server.admin);
    let (since, cost) = (month.dates()[0].to_string(), Money::from_nanos(month.sum("sum(cost)")).rounded());
    let report =
        || assert!(laptop.run(&["report", "daily", "--by", "model", "--since", &since]).contains(&cost));
    figure("`tollbook report daily --by model`, 30 days", milliseconds(median(|| time(report))));
}

/// Each on a few days and then on everything, so that time and memory can be seen to grow or not.
pub fn exports(organisation: &Organisation) {
    for (format, heading) in [("csv", 1), ("jsonl", 0)] {
        for span in [3, 364].map(|days| Span(organisation, days, "UTC")) {
            let lines =
                download(organisation, &format!("/v1/exports/ledger?format={format}&{}", span.query()));
            assert_eq!(lines - heading, span.sum("count(*)"));
        }
    }
    download(organisation, "/v1/exports/focus");
    let sessions = organisation.number("select count(distinct (user_id, session_key)) from usage_quarters");
    assert_eq!(download(organisation, "/v1/sessions?format=csv") - 1, sessions);
}

fn download(organisation: &Organisation, path: &str) -> i64 {
    let (mut lines, mut peak) = (0, 0.0_f64);
    let took = time(|| {
        let mut answer = BufReader::with_capacity(1 << 16, organisation.fetch(path, None));
        while answer.skip_until(b'\n').unwrap() > 0 {
            lines += 1;
            if lines % 10_000 == 1 {
                peak = peak.max(memory(organisation.server.process.0.id(), "VmRSS"));
            }
        }
    });
    let (name, rate) = (path.split('&').next().unwrap(), lines as f64 / took.as_secs_f64());
    figure(
        &format!("`{name}`, {lines} lines"),
        format_args!("{}, {rate:.0} a second, {peak:.0} MiB", milliseconds(took)),
    );
    lines
}
