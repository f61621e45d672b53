//! A generated organisation, pushed over HTTP to a real server.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use sqlx::PgPool;
use tollbook::protocol::{Batch, BatchAnswer};
use tollbook::server::database::Database;
use tollbook::server::demo::Company;

use crate::measure::{figure, heading, time};
use crate::support::{Server, TestDatabase};

const DAYS: u32 = 365;
/// Everyone pushes this many days before anyone goes on, so that rows lie roughly in time order.
const DAYS_PER_BATCH: u32 = 30;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Shape {
    Mixed,
    LongSessions,
    ShortSessions,
    ManyProjects,
}

pub struct Organisation {
    pub company: Company,
    pub server: Server,
    /// Each person's.
    pub tokens: Vec<String>,
    pub requests: i64,
    /// For plain SQL, under the settings that the server's own queries get.
    pub pool: PgPool,
    pub runtime: tokio::runtime::Runtime,
    client: ureq::Agent,
}

impl Organisation {
    pub fn load(people: usize, shape: Shape, seed: u64, database: Option<&str>) -> Self {
        let (requests_per_session, projects, branches) = match shape {
            Shape::Mixed => (50, people * 3 / 10, 200),
            Shape::LongSessions => (500, people * 3 / 10, 200),
            Shape::ShortSessions => (5, people * 3 / 10, 200),
            Shape::ManyProjects => (50, people * 10, people * 50),
        };
        let company = Company {
            seed,
            people,
            teams: people.div_ceil(25),
            projects: projects.max(1),
            branches,
            days: DAYS,
            requests_per_day: 10_000.0 / f64::from(DAYS),
            requests_per_session,
            now: TimeZone::UTC
                .to_datetime(Timestamp::now())
                .date()
                .to_zoned(TimeZone::UTC)
                .unwrap()
                .timestamp(),
        };
        let settings = [("TOLLBOOK_RATE_LIMIT", "1000000")];
        let server = match database {
            Some(url) => Server::on(Arc::new(TestDatabase::existing(url)), &settings),
            None => Server::with(&settings),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let pool = runtime.block_on(Database::open(&server.database.url, 0)).unwrap().queries;
        let client = tollbook::outbound::client(&server.url.parse().unwrap(), Duration::from_secs(3_600));
        let mut organisation =
            Self { company, server, tokens: Vec::new(), requests: 0, pool, runtime, client };
        heading(&format!("{people} people for a year, {shape:?}"));
        organisation.fill();
        organisation
    }

    fn fill(&mut self) {
        let (company, server) = (&self.company, &self.server);
        let empty = server.totals("")["requests"] == 0;
        for person in (0..company.people).filter(|_| empty) {
            let user = company.email(person);
            server.post("/v1/users", json!({ "email": user }));
            server.post(
                "/v1/memberships",
                json!({ "user": user, "team": company.team(person), "since": company.date(0) }),
            );
            if person < company.teams {
                let team = company.team(person);
                server.post(
                    "/v1/budgets",
                    json!({ "name": team, "team": team, "period": "1mo", "limit_usd": "1000" }),
                );
            }
            if person.is_multiple_of(10) {
                let seat = json!({ "user": user, "plan": "Max", "harness": "claude", "usd_per_month": "100", "since": company.date(0) });
                server.post("/v1/seats", seat);
            }
        }
        self.tokens = (0..company.people).map(|person| self.token(person)).collect();
        if empty {
            let took = time(|| self.push_history());
            figure(
                "Generating and pushing it, a month at a time",
                format_args!("{:.0} s", took.as_secs_f64()),
            );
            self.server.database.sql("vacuum analyze");
            self.server.database.sql("checkpoint");
        }
        self.requests = self.number("select count(*) from requests where state = 0");
        let bytes = self.number("select sum(pg_total_relation_size(relid))::bigint from pg_stat_user_tables");
        figure("Requests", self.requests);
        figure("Postgres bytes per request, with indexes, rollups and tool calls", bytes / self.requests);
    }

    fn push_history(&self) {
        let people = self.company.people;
        let (next, generated) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let push_some = || {
            loop {
                let turn = next.fetch_add(1, Ordering::Relaxed);
                let start = (turn / people) as u32 * DAYS_PER_BATCH;
                if start >= DAYS {
                    return;
                }
                let batch = self.company.batch(turn % people, start..DAYS.min(start + DAYS_PER_BATCH));
                generated.fetch_add(batch.requests.len(), Ordering::Relaxed);
                for requests in batch.requests.chunks(tollbook::protocol::limits::BATCH_ROWS) {
                    let part = Batch { requests: requests.to_vec(), ..batch.clone() };
                    assert_eq!(self.push(&self.tokens[turn % people], &encode(&part)), requests.len());
                }
            }
        };
        std::thread::scope(|threads| drop([(); 3].map(|()| threads.spawn(push_some))));
        assert_eq!(self.server.totals("")["requests"], generated.into_inner());
    }

    pub fn token(&self, person: usize) -> String {
        self.server.post("/v1/tokens", json!({ "user": self.company.email(person) }))["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Returns how many requests were new.
    pub fn push(&self, token: &str, body: &[u8]) -> usize {
        let request =
            self.client.post(format!("{}/v1/batches", self.server.url)).header("content-encoding", "zstd");
        let mut answer = request.header("authorization", format!("Bearer {token}")).send(body).unwrap();
        assert_eq!(answer.status(), 200, "{:?}", answer.body_mut().read_to_string());
        answer.body_mut().read_json::<BatchAnswer>().unwrap().accepted as usize
    }

    /// An admin's GET, or POST of `body`, on a connection that stays open.
    pub fn fetch(&self, path: &str, body: Option<&serde_json::Value>) -> impl Read + use<> {
        let (url, token) = (format!("{}{path}", self.server.url), format!("Bearer {}", self.server.admin));
        let answer = match body {
            None => self.client.get(url).header("authorization", token).call(),
            Some(body) => {
                let request = self.client.post(url).header("accept", "application/json, text/event-stream");
                request.header("authorization", token).send_json(body)
            }
        };
        let mut answer = answer.unwrap();
        assert_eq!(answer.status(), 200, "{path}: {:?}", answer.body_mut().read_to_string());
        answer.into_body().into_reader()
    }

    pub fn number(&self, sql: &str) -> i64 {
        self.runtime.block_on(sqlx::query_scalar(sqlx::AssertSqlSafe(sql)).fetch_one(&self.pool)).unwrap()
    }
}

/// As the uploader sends it.
pub fn encode(batch: &Batch) -> Vec<u8> {
    zstd::bulk::compress(&serde_json::to_vec(batch).unwrap(), 1).unwrap()
}
