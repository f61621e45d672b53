use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request};

use super::postgres::citus_workers;
use super::{Running, SERVER, TestDatabase, batch, isolated, succeed, wait_for};

/// The real `tollbook-server`, as a process.
pub struct Server {
    pub url: String,
    /// The token of `admin@example.com`.
    pub admin: String,
    pub process: Running,
    pub database: Arc<TestDatabase>,
    variables: Vec<(String, String)>,
    home: TempDir,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    /// The body of an answer that must be a success. Null when it has none.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!((200..300).contains(&self.status), "HTTP {}: {}", self.status, self.text);
        if self.text.is_empty() { Value::Null } else { serde_json::from_str(&self.text).unwrap() }
    }

    /// The `detail` of an answer that must be a problem document with this status.
    #[track_caller]
    pub fn problem(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        serde_json::from_str::<Value>(&self.text).unwrap()["detail"].as_str().unwrap().into()
    }
}

impl Server {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// With these environment variables. `TOLLBOOK_LISTEN` among them fixes the address.
    pub fn with(variables: &[(&str, &str)]) -> Self {
        let server = Self::on(Arc::new(TestDatabase::empty()), variables);
        let workers = citus_workers();
        if !workers.is_empty() {
            let coordinator = url::Url::parse(&server.database.url).unwrap();
            let coordinator = &coordinator[url::Position::BeforeHost..url::Position::AfterPort];
            let mut distribute = server.command(&["distribute", "--coordinator", coordinator]);
            succeed(distribute.args(workers.iter().flat_map(|worker| ["--worker", worker])));
        }
        server
    }

    /// Another server on the same database.
    pub fn twin(&self) -> Self {
        Self::on(self.database.clone(), &[])
    }

    pub fn on(database: Arc<TestDatabase>, variables: &[(&str, &str)]) -> Self {
        let home = TempDir::new().unwrap();
        let defaults = [("DATABASE_URL", database.url.as_str()), ("TOLLBOOK_LISTEN", "127.0.0.1:0")];
        let variables: Vec<_> = defaults
            .iter()
            .chain(variables)
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let (process, address) = launch(&home, &variables);
        let mut server = Self {
            url: format!("http://{address}"),
            admin: String::new(),
            process,
            database,
            variables,
            home,
        };
        server.variables.push(("TOLLBOOK_LISTEN".into(), address));
        server.admin = server.token("admin@example.com", "admin");
        server
    }

    /// Kills it if it is running, and starts it again at the same address, on whatever `database` now is.
    pub fn restart(&mut self) {
        self.process.kill();
        if self.variables.iter().filter(|(name, _)| name == "DATABASE_URL").count() == 1 {
            self.variables[0].1 = self.database.url.clone();
        }
        self.process = launch(&self.home, &self.variables).0;
    }

    pub fn log(&self) -> String {
        read_log(&self.home)
    }

    /// `tollbook-server` with these arguments, on this server's database.
    pub fn command(&self, arguments: &[&str]) -> Command {
        command(&self.home, &self.variables, arguments)
    }

    pub fn token(&self, user: &str, role: &str) -> String {
        succeed(&mut self.command(&["token", "create", "--user", user, "--role", role])).trim().into()
    }

    #[track_caller]
    pub fn assert_rollups_equal_the_ledger(&self) {
        succeed(&mut self.command(&["check"]));
    }

    /// Follows no redirect.
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let client = tollbook::outbound::client(&self.url.parse().unwrap(), Duration::from_secs(120));
        let request = client.configure_request(request.body(body).unwrap()).max_redirects(0).build();
        let (parts, mut body) = client.run(request).unwrap().into_parts();
        let text = body.with_config().limit(u64::MAX).read_to_string().unwrap();
        Answer { status: parts.status.as_u16(), headers: parts.headers, text }
    }

    pub fn call(&self, token: &str, method: &str, path: &str, body: Option<&Value>) -> Answer {
        let headers = [("authorization", &*format!("Bearer {token}")), ("content-type", "application/json")];
        self.send(method, path, &headers, body.map(Value::to_string).unwrap_or_default().as_bytes())
    }

    pub fn get_as(&self, token: &str, path: &str) -> Answer {
        self.call(token, "GET", path, None)
    }

    pub fn get(&self, path: &str) -> Answer {
        self.get_as(&self.admin, path)
    }

    /// An admin's POST, which must succeed.
    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.call(&self.admin, "POST", path, Some(&body)).json()
    }

    /// Pushes `requests` in one session of the project `example.com/acme/shop`.
    /// Returns the membership.
    #[track_caller]
    pub fn join(&self, user: &str, team: &str, since: &str) -> Value {
        self.post("/v1/memberships", serde_json::json!({ "user": user, "team": team, "since": since }))
    }

    #[track_caller]
    pub fn push(&self, token: &str, requests: &[Value]) -> Value {
        self.push_batch(token, &batch("ses_1", "example.com/acme/shop", requests))
    }

    #[track_caller]
    pub fn push_batch(&self, token: &str, batch: &Value) -> Value {
        self.call(token, "POST", "/v1/batches", Some(batch)).json()
    }

    /// Every row of a list, through all its pages.
    #[track_caller]
    pub fn rows(&self, path: &str) -> Vec<Value> {
        let (mut rows, mut next) = (Vec::new(), path.to_owned());
        loop {
            let page = self.get(&next).json();
            rows.extend_from_slice(page["data"].as_array().unwrap());
            let Some(token) = page["next_page"].as_str() else { return rows };
            next = format!("{path}{}page={token}", if path.contains('?') { '&' } else { '?' });
        }
    }

    #[track_caller]
    pub fn totals(&self, query: &str) -> Value {
        self.get(&format!("/v1/usage?{query}")).json()["totals"].take()
    }

    /// One field of usage by one dimension, as a JSON object. The absent value is the key `""`.
    #[track_caller]
    pub fn by(&self, dimension: &str, field: &str) -> Value {
        let rows = self.rows(&format!("/v1/usage?group_by={dimension}"));
        let pair = |row: &Value| (row[dimension].as_str().unwrap_or_default().to_owned(), row[field].clone());
        serde_json::to_value(rows.iter().map(pair).collect::<BTreeMap<_, _>>()).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let trouble = log.lines().filter(|line| !line.contains(r#""level":"INFO""#));
            trouble.take(20).for_each(|line| eprintln!("server: {line}"));
        }
    }
}

fn command(home: &TempDir, variables: &[(String, String)], arguments: &[&str]) -> Command {
    let mut command = isolated(SERVER, home.path());
    command.envs(variables.iter().cloned()).args(arguments);
    command
}

fn read_log(home: &TempDir) -> String {
    std::fs::read_to_string(home.path().join("log")).unwrap()
}

/// Returns once it listens, with its address.
fn launch(home: &TempDir, variables: &[(String, String)]) -> (Running, String) {
    let log = std::fs::File::create(home.path().join("log")).unwrap();
    let mut process = Running(command(home, variables, &["serve"]).stderr(log).spawn().unwrap());
    let mut address = None;
    wait_for("the server listens", || {
        let log = read_log(home);
        assert!(process.0.try_wait().unwrap().is_none(), "the server ended: {log}");
        let mut events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        address = events.find_map(|event| Some(event["address"].as_str()?.to_owned()));
        address.is_some()
    });
    (process, address.unwrap())
}
