//! Writes Claude Code and Codex homes of any size, shaped like real ones, and says what they cost.
//! Field order and the share of bytes that are tool output matter to speed, so lines are spelt out.

use std::fmt::Write as _;
use std::path::Path;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

/// What a reader must find. Input includes cache reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub requests: u64,
    pub input: u64,
    pub output: u64,
    pub files: u64,
    pub bytes: u64,
}

/// Sessions with split replies, sub-agents, forks, and titles that show only in running totals.
pub fn claude(home: &Path, seed: u64, bytes: u64) -> Totals {
    let mut author = Author::new(home, seed);
    while author.totals.bytes < bytes {
        author.claude_session();
    }
    author.totals
}

/// Threads of a release with usage records and of one without, whose forks replay their parents.
pub fn codex(home: &Path, seed: u64, bytes: u64) -> Totals {
    let mut author = Author::new(home, seed);
    while author.totals.bytes < bytes {
        author.codex_thread();
    }
    author.totals
}

/// Uncached input, cache read, cache write and output.
type Usage = [u64; 4];

fn add(sum: &mut Usage, usage: Usage) {
    sum.iter_mut().zip(usage).for_each(|(sum, count)| *sum += count);
}

struct Author<'a> {
    home: &'a Path,
    random: Rng,
    now: Timestamp,
    /// Lines of source code, escaped for JSON.
    code: Vec<String>,
    totals: Totals,
}

struct Transcript {
    text: String,
    /// The fields that end each line.
    context: String,
    is_agent: bool,
}

struct Rollout {
    text: String,
    has_records: bool,
    total: Usage,
}

impl<'a> Author<'a> {
    fn new(home: &'a Path, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let words = [
            "let",
            "total",
            "=",
            "order.items",
            "(\"PRIVATE-CANARY\")",
            "if",
            "return",
            "{",
            "}",
            "née",
            "price;",
        ];
        let mut line = || {
            let words: Vec<_> =
                (0..random.usize(2..14)).map(|_| words[random.usize(..words.len())]).collect();
            let quoted = serde_json::to_string(&format!("    {}\n", words.join(" "))).unwrap();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let code = (0..4096).map(|_| line()).collect();
        Self { home, random, now: "2026-01-05T09:00:00Z".parse().unwrap(), code, totals: Totals::default() }
    }

    fn tick(&mut self) -> String {
        self.now += SignedDuration::from_millis(self.random.i64(50..9_000));
        format!("{:.3}", self.now)
    }

    /// A version 7 UUID of the present moment.
    fn uuid(&mut self) -> String {
        self.tick();
        let (time, random) = (self.now.as_millisecond(), &mut self.random);
        let (one, two, three) = (random.u16(..0x1000), random.u16(..0x1000), random.u64(..1 << 48));
        format!("{:08x}-{:04x}-7{one:03x}-8{two:03x}-{three:012x}", time >> 16, time & 0xffff)
    }

    fn id(&mut self, prefix: &str) -> String {
        format!("{prefix}_{:024x}", self.random.u128(..1 << 96))
    }

    /// Mostly short, now and then up to `most` lines.
    fn text(&mut self, most: usize) -> String {
        let lines = 1 + (self.random.f64().powi(4) * most as f64) as usize;
        let start = self.random.usize(..self.code.len() - lines);
        self.code[start..start + lines].concat()
    }

    fn opaque(&mut self) -> String {
        format!("{:x}", self.random.u128(..)).repeat(self.random.usize(10..70))
    }

    fn bill(&mut self) -> Usage {
        let usage = [1..3_000, 10_000..150_000, 0..6_000, 20..2_000].map(|range| self.random.u64(range));
        self.totals.requests += 1;
        self.totals.input += usage[0] + usage[1] + usage[2];
        self.totals.output += usage[3];
        usage
    }

    fn save(&mut self, path: &str, text: &str) {
        let path = self.home.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self.totals.files += 1;
        self.totals.bytes += text.len() as u64;
    }

    fn claude_session(&mut self) {
        let project = self.random.u8(..12);
        let folder = format!(".claude/projects/-home-dev-work-app{project}");
        let (start, mut total) = (self.now.as_millisecond(), Usage::default());
        let mut copied = String::new();
        loop {
            let session = self.uuid();
            let context = format!(
                r#""userType":"external","entrypoint":"cli","cwd":"/home/dev/work/app{project}","sessionId":"{session}","version":"2.1.358","gitBranch":"main""#
            );
            let mut main = Transcript { text: String::new(), context, is_agent: false };
            let queued = format!(
                r#"{{"type":"queue-operation","operation":"enqueue","timestamp":"{}","sessionId":"{session}"}}"#,
                self.tick()
            );
            for _ in 0..self.random.u8(1..12) {
                self.claude_turn(&mut main, &format!("{folder}/{session}/subagents"), &mut total);
            }
            add(&mut total, self.bill());
            let [input, read, written, output] = total;
            let state = format!(
                r#"{{"type":"cost-state","sessionId":"{session}","totalLinesAdded":0,"totalLinesRemoved":0,"startTime":{start},"modelUsage":{{"claude-sonnet-4-5":{{"inputTokens":{input},"outputTokens":{output},"cacheReadInputTokens":{read},"cacheCreationInputTokens":{written}}}}}}}"#
            );
            copied = copied.replace("\0", &session) + &main.text;
            self.save(&format!("{folder}/{session}.jsonl"), &format!("{queued}\n{copied}{state}\n"));
            if self.random.u8(..10) > 0 {
                return;
            }
            // The fork's own id takes the place of the NUL.
            let own = format!(r#""sessionId":"{session}""#);
            let copy = |line: &str| match line.contains(r#""requestSessionId""#) {
                true => line.replace(&own, "\"sessionId\":\"\0\""),
                false => {
                    line.replace(&own, &format!("\"requestSessionId\":\"{session}\",\"sessionId\":\"\0\""))
                }
            };
            copied = copied.split_inclusive('\n').map(copy).collect();
        }
    }

    fn claude_line(&mut self, transcript: &mut Transcript, body: &str, extra: &str) {
        let (parent, uuid, at) = (self.uuid(), self.uuid(), self.tick());
        let Transcript { text, context, is_agent } = transcript;
        writeln!(
            text,
            r#"{{"parentUuid":"{parent}","isSidechain":{is_agent},{body},"uuid":"{uuid}","timestamp":"{at}",{extra}{context}}}"#
        )
        .unwrap();
    }

    fn claude_turn(&mut self, transcript: &mut Transcript, agents: &str, total: &mut Usage) {
        let user =
            |content: &str| format!(r#""type":"user","message":{{"role":"user","content":{content}}}"#);
        let prompt = match self.random.u8(..5) {
            0 => r"<command-message>ship</command-message>\n<command-name>/ship</command-name>".into(),
            _ => self.text(20),
        };
        self.claude_line(transcript, &user(&format!("\"{prompt}\"")), "");
        let note = format!(
            r#""attachment":{{"type":"edited_text_file","snippet":"{}"}},"type":"attachment""#,
            self.text(200)
        );
        self.claude_line(transcript, &note, "");
        for remaining in (0..self.random.u8(1..16)).rev() {
            let call = self.id("toolu");
            let (tool, input) = match self.random.u8(..40) {
                0 if !transcript.is_agent => ("Agent", r#"{"subagent_type":"scout","prompt":"Look"}"#.into()),
                1 => ("Skill", r#"{"skill":"style"}"#.into()),
                2..5 => ("mcp__notes__search", r#"{"query":"prices"}"#.into()),
                5..15 => (
                    "Edit",
                    format!(r#"{{"old_string":"{}","new_string":"{}"}}"#, self.text(40), self.text(120)),
                ),
                _ => ("Bash", format!(r#"{{"command":"{}"}}"#, self.text(4))),
            };
            let used = format!(r#"{{"type":"tool_use","id":"{call}","name":"{tool}","input":{input}}}"#);
            add(total, self.claude_reply(transcript, (remaining > 0).then_some(used)));
            if remaining == 0 {
                break;
            }
            let (output, failed) = (self.text(450), self.random.u8(..20) == 0);
            let result = match tool {
                "Agent" => {
                    format!(r#"{{"agentId":"{}"}}"#, self.claude_agent(transcript, agents, &call, total))
                }
                _ => format!(r#"{{"stdout":"{output}","stderr":"","interrupted":false}}"#),
            };
            let content = format!(
                r#"[{{"tool_use_id":"{call}","type":"tool_result","content":"{output}","is_error":{failed}}}]"#
            );
            self.claude_line(transcript, &user(&content), &format!(r#""toolUseResult":{result},"#));
        }
    }

    fn claude_reply(&mut self, transcript: &mut Transcript, tool_use: Option<String>) -> Usage {
        let (id, request, usage) = (self.id("msg"), self.id("req"), self.bill());
        let [input, read, written, output] = usage;
        let stop = if tool_use.is_some() { r#""tool_use""# } else { r#""end_turn""# };
        let mut blocks = Vec::new();
        if self.random.bool() {
            blocks.push(format!(
                r#"{{"type":"thinking","thinking":"{}","signature":"{}"}}"#,
                self.text(40),
                self.opaque()
            ));
        }
        if tool_use.is_none() || self.random.bool() {
            blocks.push(format!(r#"{{"type":"text","text":"{}"}}"#, self.text(30)));
        }
        blocks.extend(tool_use);
        for (index, block) in blocks.iter().enumerate() {
            let (output, stop) = if index + 1 == blocks.len() { (output, stop) } else { (3, "null") };
            let body = format!(
                r#""message":{{"id":"{id}","type":"message","role":"assistant","model":"claude-sonnet-4-5","content":[{block}],"stop_reason":{stop},"stop_sequence":null,"usage":{{"input_tokens":{input},"cache_creation_input_tokens":{written},"cache_read_input_tokens":{read},"output_tokens":{output},"server_tool_use":{{"web_search_requests":0,"web_fetch_requests":0}},"service_tier":"standard","cache_creation":{{"ephemeral_1h_input_tokens":0,"ephemeral_5m_input_tokens":{written}}},"inference_geo":"","iterations":[],"speed":"standard"}}}},"requestId":"{request}","type":"assistant""#
            );
            self.claude_line(transcript, &body, "");
        }
        usage
    }

    fn claude_agent(&mut self, parent: &Transcript, agents: &str, call: &str, total: &mut Usage) -> String {
        let id = format!("a{:016x}", self.random.u64(..));
        let context = format!(r#""agentId":"{id}",{}"#, parent.context);
        let mut agent = Transcript { text: String::new(), context, is_agent: true };
        self.claude_turn(&mut agent, agents, total);
        self.save(&format!("{agents}/agent-{id}.jsonl"), &agent.text);
        self.save(
            &format!("{agents}/agent-{id}.meta.json"),
            &format!(r#"{{"agentType":"scout","toolUseId":"{call}"}}"#),
        );
        id
    }

    fn codex_thread(&mut self) {
        let (project, has_records) = (self.random.u8(..12), self.random.bool());
        let version = if has_records { "0.177.4" } else { "0.139.0" };
        let mut rollout = Rollout { text: String::new(), has_records, total: Usage::default() };
        let mut forked_from = String::new();
        loop {
            let (id, at, parent) = (self.uuid(), self.tick(), std::mem::take(&mut rollout.text));
            let path = format!(
                ".codex/sessions/{}/rollout-{}-{id}.jsonl",
                self.now.strftime("%Y/%m/%d"),
                self.now.strftime("%Y-%m-%dT%H-%M-%S")
            );
            let meta = format!(
                r#""id":"{id}",{forked_from}"timestamp":"{at}","cwd":"/home/dev/work/app{project}","cli_version":"{version}","source":"cli","model_provider":"openai","base_instructions":{{"text":"{}"}},"git":{{"branch":"main","repository_url":"https://example.com/acme/app{project}.git"}}"#,
                self.code[..300].concat()
            );
            self.codex_line(&mut rollout, "session_meta", &meta);
            let replayed_at = self.tick();
            for line in parent.split_inclusive('\n').filter(|_| !has_records) {
                let (_, rest) = line.split_once(',').unwrap();
                write!(rollout.text, r#"{{"timestamp":"{replayed_at}",{rest}"#).unwrap();
            }
            for _ in 0..self.random.u8(1..12) {
                self.codex_turn(&mut rollout);
            }
            self.save(&path, &rollout.text);
            if self.random.u8(..10) > 0 {
                return;
            }
            forked_from = format!(r#""forked_from_id":"{id}","#);
        }
    }

    fn codex_line(&mut self, rollout: &mut Rollout, kind: &str, payload: &str) {
        writeln!(
            rollout.text,
            r#"{{"timestamp":"{}","type":"{kind}","payload":{{{payload}}}}}"#,
            self.tick()
        )
        .unwrap();
    }

    fn codex_turn(&mut self, rollout: &mut Rollout) {
        let (turn, prompt) = (self.uuid(), self.text(20));
        let message = |role, text: &str| {
            format!(r#""type":"message","role":"{role}","content":[{{"type":"input_text","text":"{text}"}}]"#)
        };
        let item = |item: &str| format!(r#""type":"item_completed","turn_id":"{turn}","item":{{{item}}}"#);
        self.codex_line(rollout, "event_msg", &format!(r#""type":"task_started","turn_id":"{turn}""#));
        self.codex_line(
            rollout,
            "turn_context",
            &format!(r#""turn_id":"{turn}","model":"gpt-5","summary":"auto""#),
        );
        self.codex_line(rollout, "response_item", &message("user", &prompt));
        let prompted = match rollout.has_records {
            true => item(&format!(r#""type":"UserMessage","content":[{{"type":"text","text":"{prompt}"}}]"#)),
            false => format!(r#""type":"user_message","message":"{prompt}""#),
        };
        self.codex_line(rollout, "event_msg", &prompted);
        if self.random.u8(..8) == 0 {
            self.codex_line(
                rollout,
                "response_item",
                &message("user", r"<skill>\n<name>style</name>\n</skill>"),
            );
        }
        for _ in 0..self.random.u8(1..16) {
            let (call, response, usage) = (self.id("call"), self.id("resp"), self.bill());
            let (output, code) = (self.text(450), u8::from(self.random.u8(..20) == 0));
            let reasoning =
                format!(r#""type":"reasoning","summary":[],"encrypted_content":"{}""#, self.opaque());
            self.codex_line(rollout, "response_item", &reasoning);
            let reply = message("assistant", &self.text(30));
            self.codex_line(rollout, "response_item", &reply);
            add(&mut rollout.total, usage);
            let (last, total) = (codex_usage(usage), codex_usage(rollout.total));
            let kind = if rollout.has_records {
                let called = format!(
                    r#""type":"custom_tool_call","call_id":"{call}","name":"exec","input":"{}""#,
                    self.text(40)
                );
                self.codex_line(rollout, "response_item", &called);
                let record = format!(
                    r#""turn_id":"{turn}","response_id":"{response}","model":"gpt-5","usage":{last},"thread_token_usage":{total}"#
                );
                self.codex_line(rollout, "token_usage_record", &record);
                let status = if code == 0 { "completed" } else { "failed" };
                let ran = format!(
                    r#""type":"CommandExecution","id":"exec-{call}","command":["/bin/bash","-lc","make test"],"status":"{status}","aggregated_output":"{output}","exit_code":{code}"#
                );
                self.codex_line(rollout, "event_msg", &item(&ran));
                "custom_tool_call_output"
            } else {
                let called = format!(
                    r#""type":"function_call","name":"exec_command","arguments":"{{\"cmd\": \"make test\"}}","call_id":"{call}""#
                );
                self.codex_line(rollout, "response_item", &called);
                "function_call_output"
            };
            let answered = format!(
                r#""type":"{kind}","call_id":"{call}","output":"Wall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{output}""#
            );
            self.codex_line(rollout, "response_item", &answered);
            let count = format!(
                r#""type":"token_count","info":{{"total_token_usage":{total},"last_token_usage":{last},"model_context_window":258400}},"rate_limits":null"#
            );
            for _ in 0..1 + u8::from(self.random.u8(..4) == 0) {
                self.codex_line(rollout, "event_msg", &count);
            }
        }
        self.codex_line(rollout, "event_msg", &format!(r#""type":"task_complete","turn_id":"{turn}""#));
    }
}

fn codex_usage([uncached, read, written, output]: Usage) -> String {
    let input = uncached + read + written;
    format!(
        r#"{{"input_tokens":{input},"cached_input_tokens":{read},"cache_write_input_tokens":{written},"output_tokens":{output},"reasoning_output_tokens":0,"total_tokens":{}}}"#,
        input + output
    )
}
