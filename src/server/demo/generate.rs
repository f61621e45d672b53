//! Makes up an organisation's usage from a seed, for the demo and the benchmark.

use std::ops::Range;

use fastrand::Rng;
use jiff::civil::{Date, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use uuid::Uuid;

use crate::protocol::ComponentKind::{self, Command, Mcp, Plugin, Skill, Subagent, Tool};
use crate::protocol::{Batch, Definition, Device, Harness, Inventory, Request, Scope, Session, Tokens};

const TEAMS: [&str; 6] = ["platform", "payments", "mobile", "data", "growth", "security"];
const PROJECTS: [&str; 12] = [
    "api",
    "storefront",
    "checkout",
    "ios",
    "android",
    "warehouse",
    "infra",
    "search",
    "auth",
    "docs",
    "ledger",
    "ranker",
];
/// Commonest first, here and below.
const MODELS: [(Harness, &str, &str); 14] = [
    (Harness::Opencode, "anthropic", "claude-sonnet-4-6"),
    (Harness::Claude, "anthropic", "claude-opus-4-7"),
    (Harness::Codex, "openai", "gpt-5.3-codex"),
    (Harness::Claude, "anthropic", "claude-sonnet-4-6"),
    (Harness::Opencode, "openai", "gpt-5.4"),
    (Harness::Opencode, "anthropic", "claude-opus-4-6"),
    (Harness::Opencode, "google", "gemini-3.1-pro-preview"),
    (Harness::Copilot, "github-copilot", "claude-sonnet-4.6"),
    (Harness::Codex, "openai", "gpt-5.4"),
    (Harness::Opencode, "openrouter", "anthropic/claude-sonnet-4.6"),
    (Harness::Opencode, "amazon-bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    (Harness::Opencode, "openai", "gpt-5-mini"),
    (Harness::Opencode, "google", "gemini-2.5-pro"),
    (Harness::Opencode, "in-house", "acme/coder-1"),
];
const TOOLS: [&str; 7] = ["read", "edit", "bash", "grep", "write", "glob", "webfetch"];
const AGENTS: [&str; 4] = ["explore", "reviewer", "test-writer", "migrator"];
const COMMANDS: [&str; 3] = ["review", "ship", "explain"];
const SKILLS: [&str; 3] = ["release", "database", "design-system"];
const SERVERS: [&str; 3] = ["issues", "docs", "browser"];
const NEVER_USED: [(ComponentKind, &str); 4] =
    [(Subagent, "translator"), (Command, "standup"), (Skill, "old-deploy"), (Plugin, "notifier")];
const CONTEXT_LIMIT: u64 = 170_000;

/// The same values always give the same usage.
#[derive(Clone, Debug)]
pub struct Company {
    pub seed: u64,
    pub people: usize,
    pub teams: usize,
    pub projects: usize,
    pub branches: usize,
    pub days: u32,
    /// On average, over people and days.
    pub requests_per_day: f64,
    /// On average.
    pub requests_per_session: u32,
    /// Nothing happens after this.
    pub now: Timestamp,
}

impl Company {
    pub fn team(&self, person: usize) -> String {
        numbered(&TEAMS, person % self.teams)
    }

    pub fn email(&self, person: usize) -> String {
        format!("{}.{}@example.com", self.team(person), person / self.teams + 1)
    }

    pub fn project(&self, index: usize) -> String {
        format!("example.com/acme/{}", numbered(&PROJECTS, index % self.projects))
    }

    /// Day 0 is the first, and `days - 1` is today.
    pub fn date(&self, day: u32) -> Date {
        TimeZone::UTC.to_datetime(self.now).date() - i64::from(self.days - 1 - day).days()
    }

    /// What one person's device sends for some days.
    pub fn batch(&self, person: usize, days: Range<u32>) -> Batch {
        let device = Device {
            id: Uuid::from_u64_pair(self.seed, person as u64),
            version: Some(env!("CARGO_PKG_VERSION").into()),
            os: Some(["macos", "linux"][person % 2].into()),
            ..Device::default()
        };
        let inventory = (days.start == 0).then(|| self.inventory(person));
        let mut batch = Batch { device, sessions: Vec::new(), requests: Vec::new(), inventory };
        days.for_each(|day| self.add_day(&mut batch, person, day));
        batch.requests.retain(|request| request.at <= self.now);
        batch
    }

    fn add_day(&self, batch: &mut Batch, person: usize, day: u32) {
        let mut random = Rng::with_seed(self.seed ^ (person as u64) << 40 ^ u64::from(day) << 16).fork();
        let date = self.date(day);
        let appetite = 0.25 + 2.25 * Rng::with_seed(self.seed ^ person as u64).fork().f64().powi(2);
        let weekday = if matches!(date.weekday(), Weekday::Saturday | Weekday::Sunday) { 0.2 } else { 1.32 };
        let adoption = 0.7 + 0.6 * f64::from(day) / f64::from(self.days);
        let sessions =
            self.requests_per_day * appetite * weekday * adoption / f64::from(self.requests_per_session);
        let midnight = date.to_zoned(TimeZone::UTC).expect("recent dates are in range").timestamp();
        for _ in 0..(sessions + random.f64()) as u32 {
            let favourite = person % 3 * usize::from(random.bool());
            let (harness, provider, model) =
                MODELS[(favourite + skewed(&mut random, MODELS.len())) % MODELS.len()];
            let at = midnight + SignedDuration::from_secs(random.i64(6 * 3600..18 * 3600));
            let branch = skewed(&mut random, self.branches);
            let template = Request {
                provider: provider.into(),
                model: model.into(),
                branch: Some(if branch == 0 { "main".into() } else { format!("feature-{branch}") }),
                agent: (harness == Harness::Opencode)
                    .then(|| ["build", "build", "plan"][random.usize(..3)].into()),
                ..Request::default()
            };
            let length = random.u32(1..2 * self.requests_per_session);
            let project =
                self.project(person % self.teams * 7 + person / self.teams % 4 + skewed(&mut random, 4));
            let session = Session {
                project: Some(project),
                lines_added: Some(random.u32(..length * 8)),
                lines_removed: Some(random.u32(..length * 3)),
                ..Session::new(harness, format!("ses_{:016x}", random.u64(..)), at)
            };
            Conversation { batch, random: &mut random, at }.run(session, template, length);
        }
    }

    fn inventory(&self, person: usize) -> Inventory {
        let named = |kind, names: &'static [&'static str]| names.iter().map(move |name| (kind, *name));
        let components = named(Subagent, &AGENTS[1..])
            .chain(named(Command, &COMMANDS))
            .chain(named(Skill, &SKILLS))
            .chain(named(Mcp, &SERVERS));
        let definition = |(kind, name): (ComponentKind, &str)| Definition {
            kind,
            name: name.into(),
            harness: Harness::Opencode,
            scope: Scope::User,
            project: None,
            model: (kind == Subagent).then(|| "anthropic/claude-haiku-4-5".into()),
            hash: (kind != Mcp).then(|| {
                let version = format!("{name}{}", person.is_multiple_of(5));
                Uuid::new_v5(&Uuid::NAMESPACE_OID, version.as_bytes()).simple().to_string()
            }),
        };
        Inventory {
            scanned_at: self.now,
            definitions: components.chain(NEVER_USED).map(definition).collect(),
        }
    }
}

struct Conversation<'a> {
    batch: &'a mut Batch,
    random: &'a mut Rng,
    at: Timestamp,
}

impl Conversation<'_> {
    /// Adds `length` requests in all, some of them in sub-agents' sessions.
    fn run(&mut self, session: Session, mut turn: Request, length: u32) {
        let (mut made, mut context) = (0, 0);
        while made < length {
            let prompted = session.parent_id.is_none() && (made == 0 || self.chance(8));
            if prompted {
                self.at += SignedDuration::from_secs(self.random.i64(20..420));
                (turn.command, turn.skill) = (self.chance(7).then(|| self.pick(&COMMANDS).into()), None);
            }
            self.at += SignedDuration::from_millis(self.random.i64(3_000..25_000));
            let mut request = Request {
                id: format!("{:032x}", self.random.u128(..)),
                session_id: session.id.clone(),
                at: self.at,
                compaction: context > CONTEXT_LIMIT,
                prompts: prompted.into(),
                tokens: self.tokens(&mut context, turn.model.contains("claude")),
                ..turn.clone()
            };
            if let Some(command) = turn.command.as_deref().filter(|_| prompted) {
                request.add_call(Command, command, false);
            }
            for _ in 0..[0, 1, 1, 1, 1, 2, 3][self.random.usize(..7)] {
                let (kind, names): (_, &[_]) = if self.chance(14) { (Mcp, &SERVERS) } else { (Tool, &TOOLS) };
                request.add_call(kind, self.pick(names), self.chance(25));
            }
            if self.chance(50) {
                request.add_call(Skill, turn.skill.insert(self.pick(&SKILLS).into()), false);
            }
            made += 1;
            let agent = (session.parent_id.is_none() && length - made > 3 && self.chance(50))
                .then(|| self.pick(&AGENTS));
            if let Some(agent) = agent {
                request.add_call(Subagent, agent, false);
            }
            self.batch.requests.push(request);
            if let Some(agent) = agent {
                let steps = self.random.u32(3..=16.min(length - made));
                self.delegate(&session, Request { agent: Some(agent.into()), ..turn.clone() }, steps);
                made += steps;
            }
        }
        self.batch.sessions.push(session);
    }

    fn delegate(&mut self, parent: &Session, mut turn: Request, steps: u32) {
        if turn.provider == "anthropic" && self.chance(2) {
            turn.model = "claude-haiku-4-5".into();
        }
        let session = Session::new(parent.harness, format!("ses_{:016x}", self.random.u64(..)), self.at);
        self.run(
            Session { project: parent.project.clone(), parent_id: Some(parent.id.clone()), ..session },
            turn,
            steps,
        );
    }

    /// The context grows with each request, is mostly cached, and starts again when it is compacted.
    fn tokens(&mut self, context: &mut u64, pays_for_cache_writes: bool) -> Tokens {
        let added = if *context == 0 { self.random.u64(9_000..16_000) } else { self.random.u64(200..4_500) };
        let cache_read = if self.chance(30) { 0 } else { *context };
        let (fresh, output) = (*context + added - cache_read, self.random.u64(40..1_400));
        *context = if *context > CONTEXT_LIMIT { 0 } else { *context + added + output };
        match pays_for_cache_writes {
            true => {
                Tokens { uncached_input: 3, cache_read, cache_write_5m: fresh, output, ..Tokens::default() }
            }
            false => Tokens {
                uncached_input: fresh,
                cache_read,
                output,
                reasoning: output / 2,
                ..Tokens::default()
            },
        }
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.random.u32(..one_in) == 0
    }

    fn pick(&mut self, names: &[&'static str]) -> &'static str {
        names[skewed(self.random, names.len())]
    }
}

/// Below `count`, and small more often than large.
fn skewed(random: &mut Rng, count: usize) -> usize {
    (random.f64().powf(2.5) * count as f64) as usize
}

fn numbered(names: &[&str], index: usize) -> String {
    match index / names.len() {
        0 => names[index].into(),
        round => format!("{}-{}", names[index % names.len()], round + 1),
    }
}
