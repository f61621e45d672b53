//! The best peer, in its `usage` mode, which like tollbook keeps no text.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::database::Database;
use crate::laptop::{Figures, month_ago, settled_memory};
use crate::measure::{median, run_once, time};
use crate::support::{Running, TestDatabase, isolated, succeed, wait_for};

pub struct Agentsview<'a> {
    program: &'a Path,
    home: &'a Path,
    database: TestDatabase,
}

impl<'a> Agentsview<'a> {
    pub fn new(program: &'a Path, home: &'a Path) -> Self {
        Self { program, home, database: TestDatabase::empty() }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = isolated(self.program, self.home);
        command.args(arguments).env("AGENTSVIEW_PG_URL", &self.database.url).envs([
            ("AGENTSVIEW_ARCHIVE_CONTENT", "usage"),
            ("AGENTSVIEW_TELEMETRY_ENABLED", "0"),
            ("AGENTSVIEW_DISABLE_UPDATE_CHECK", "1"),
            ("AGENTSVIEW_NO_DAEMON", "1"),
            ("TZ", "UTC"),
        ]);
        command
    }

    fn spawn(&self, arguments: &[&str]) -> Running {
        Running(self.command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    pub fn figures(&self, agent: &mut Database) -> Figures {
        // agentsview needs this table of OpenCode's, which the generator leaves out.
        let projects =
            "create table project as select distinct project_id as id, '/work' as worktree, 'git' as vcs,
                        0 as time_created, 0 as time_updated from session";
        agent.connection.execute_batch(projects).unwrap();
        let (first_push, first_push_memory) = run_once(&self.command(&["pg", "push"]));
        self.database.sql("analyze");
        let push = || time(|| drop(succeed(&mut self.command(&["pg", "push"]))));
        let no_change = median(push);
        let ten_new = median(|| {
            agent.append(10);
            push()
        });
        let requests: u64 = agent.totals.values().map(|totals| totals.requests).sum();
        let stored = self.database.sql("select count(*) from agentsview.messages where role = 'assistant'");
        assert_eq!(stored, requests.to_string(), "agentsview did not do the same work");
        let daily_usage = self.daily_usage();
        let watcher = self.spawn(&["pg", "push", "--watch"]);
        Figures {
            first_push,
            first_push_memory,
            no_change,
            ten_new,
            daily_usage,
            idle_memory: settled_memory(watcher.0.id()),
        }
    }

    fn daily_usage(&self) -> Duration {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let _server = self.spawn(&["pg", "serve", "--no-browser", "--no-update-check", "--port", &port]);
        let today = jiff::Timestamp::now().strftime("%F");
        let url = format!(
            "http://127.0.0.1:{port}/api/v1/usage/summary?timezone=UTC&from={}&to={today}",
            month_ago()
        );
        let client = tollbook::outbound::client(&url.parse().unwrap(), Duration::from_secs(120));
        let fetch = || {
            client
                .get(&url)
                .call()
                .and_then(|mut answer| answer.body_mut().read_to_string())
                .unwrap_or_default()
        };
        wait_for("agentsview serves", || fetch().contains("totalCost"));
        median(|| time(|| assert!(fetch().contains("totalCost"))))
    }
}
