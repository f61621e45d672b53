//! Three developers, two servers behind a balancer, and a Postgres of their own to kill.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::json;
use tollbook::server::embedded::Cluster;

use super::balancer::Balancer;
use crate::opencode::database::Database;
use crate::support::{Laptop, Running, Server, TestDatabase, UPLOADER, isolated, succeed, wait_for};

pub struct Developer {
    pub email: String,
    pub agent: Database,
    pub laptop: Laptop,
}

pub struct Site {
    pub random: Rng,
    pub developers: Vec<Developer>,
    pub balancer: Balancer,
    pub servers: [Server; 2],
    /// The percentage off everything, and where to change it.
    pub discount: i64,
    pub discount_path: String,
    /// How long the developers' pushes take together on this machine.
    push_time: Duration,
    postgres: Cluster,
}

impl Site {
    pub fn new(seed: u64) -> Self {
        let postgres = Cluster::throwaway().unwrap();
        let first = Server::on(Arc::new(TestDatabase::existing(&postgres.url())), &[]);
        let servers = [first.twin(), first];
        let balancer = Balancer::start(servers.each_ref().map(|server| server.url.clone()));
        let developer = |index: u64| {
            let (email, mut laptop) = (format!("dev{index}@example.com"), Laptop::offline());
            let token = servers[0].token(&email, "member");
            laptop.variables =
                vec![("TOLLBOOK_URL".into(), balancer.url.clone()), ("TOLLBOOK_TOKEN".into(), token)];
            Developer { email, agent: Database::in_home(laptop.home(), seed * 10 + index), laptop }
        };
        let discount = servers[0].post("/v1/discounts", json!({ "percent": "10", "since": "2000-01-01" }));
        let mut site = Self {
            random: Rng::with_seed(seed),
            developers: (0..3).map(developer).collect(),
            balancer,
            servers,
            discount: 10,
            discount_path: format!("/v1/discounts/{}", discount["id"]),
            push_time: Duration::ZERO,
            postgres,
        };
        // The first pushes also set everything up, so the second ones are timed.
        for _ in 0..2 {
            site.work();
            let started = Instant::now();
            site.start_pushes().iter_mut().for_each(|push| assert!(push.0.wait().unwrap().success()));
            site.push_time = started.elapsed();
        }
        site
    }

    pub fn work(&mut self) {
        for developer in &mut self.developers {
            developer.agent.append(self.random.usize(1..40));
        }
    }

    /// Until a random moment of the pushes that were just started.
    pub fn pause(&mut self) {
        std::thread::sleep(self.push_time.mul_f64(self.random.f64()));
    }

    pub fn start_pushes(&self) -> Vec<Running> {
        self.start_pushes_under("exec")
    }

    /// `prefix` is shell that ends by running its arguments.
    pub fn start_pushes_under(&self, prefix: &str) -> Vec<Running> {
        let start = |Developer { laptop, .. }: &Developer| {
            let mut shell = isolated("sh", laptop.home());
            shell.envs(laptop.variables.iter().cloned()).args([
                "-c",
                &format!("{prefix} \"$0\" push"),
                UPLOADER,
            ]);
            Running(shell.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        };
        self.developers.iter().map(start).collect()
    }

    /// All its processes at once, as a crash would. They are stopped first so that none can tidy up.
    pub fn kill_postgres(&self) {
        self.signal_postgres("kill -STOP $0; kill -KILL $(pgrep -P $0) $0 2>/dev/null; true");
    }

    pub fn stop_postgres(&self) {
        self.signal_postgres("kill -INT $0");
        wait_for("Postgres has stopped", || self.postgres.process_id().is_none());
    }

    fn signal_postgres(&self, script: &str) {
        succeed(Command::new("sh").args(["-c", script, &self.postgres.process_id().unwrap().to_string()]));
    }

    /// The servers are left to find it again by themselves.
    pub fn recover_postgres(&self) {
        wait_for("both servers are ready", || {
            self.postgres.ensure_running().is_ok()
                && self.servers.iter().all(|server| server.get("/readyz").status == 200)
        });
        // A connection from before may be trusted for a second more.
        std::thread::sleep(Duration::from_secs(1));
    }
}
