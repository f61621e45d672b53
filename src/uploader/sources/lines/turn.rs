//! Which command and skill a request ran under, and what it called.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Output, Place, decode, names};
use crate::protocol::limits::CALLS_PER_REQUEST;
use crate::protocol::{ComponentKind, Request};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribution {
    pub command: Option<String>,
    pub skill: Option<String>,
}

impl Attribution {
    pub fn of(request: &Request) -> Self {
        Self { command: request.command.clone(), skill: request.skill.clone() }
    }
}

/// What the next request of a conversation will run under and answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Turn {
    pub attribution: Attribution,
    prompts: u16,
    typed: Vec<(ComponentKind, String)>,
}

impl Turn {
    /// Starts a turn, under what a sub-agent inherits. Prompts that nothing has answered carry over.
    pub fn start(&mut self, inherited: Attribution) {
        self.attribution = inherited;
    }

    pub fn prompt(&mut self) {
        self.prompts = self.prompts.saturating_add(1);
    }

    /// The person named a command or skill.
    pub fn typed(&mut self, kind: ComponentKind, name: &str) {
        let Some(name) = names::name(name) else { return };
        let Attribution { command, skill } = &mut self.attribution;
        *(if kind == ComponentKind::Skill { skill } else { command }) = Some(name.into());
        if self.typed.len() < CALLS_PER_REQUEST / 2 {
            self.typed.push((kind, name.into()));
        }
    }

    /// A request loaded a skill, which those after it run under.
    pub fn loaded(&mut self, skill: &str) {
        if let Some(skill) = names::name(skill) {
            self.attribution.skill = Some(skill.into());
        }
    }

    /// Takes back [`Self::loaded`] when `request`'s call of `skill` turns out to have failed.
    pub fn not_loaded(&mut self, skill: &str, request: &Request) {
        if self.attribution.skill.as_deref() == Some(skill) {
            self.attribution.skill.clone_from(&request.skill);
        }
    }

    /// Begins the turn's next request.
    pub fn next_request(&mut self) -> OpenRequest {
        let Attribution { command, skill } = self.attribution.clone();
        let prompts = std::mem::take(&mut self.prompts);
        let mut request = Request { command, skill, prompts, ..Request::default() };
        for (kind, name) in self.typed.drain(..) {
            request.add_call(kind, &name, false);
        }
        OpenRequest::from(request)
    }
}

/// A request that later lines may still add to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenRequest {
    #[serde(serialize_with = "to_json", deserialize_with = "from_json")]
    request: Request,
    calls: Vec<OpenCall>,
    changed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OpenCall {
    id: String,
    /// Into the request's `calls`.
    index: usize,
    failed: bool,
}

impl From<Request> for OpenRequest {
    fn from(request: Request) -> Self {
        Self { request, calls: Vec::new(), changed: true }
    }
}

impl std::ops::Deref for OpenRequest {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl OpenRequest {
    pub fn edit(&mut self) -> &mut Request {
        self.changed = true;
        &mut self.request
    }

    /// Whether the model called anything.
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn has_call(&self, id: &str) -> bool {
        self.calls.iter().any(|call| call.id == id)
    }

    /// Counts a call once, however often its id is logged.
    pub fn call(&mut self, id: &str, kind: ComponentKind, name: &str) {
        if (!id.is_empty() && self.has_call(id)) || self.calls.len() >= CALLS_PER_REQUEST * 16 {
            return;
        }
        let name = names::name(name).unwrap_or(names::UNKNOWN);
        let calls = &self.request.calls;
        let index =
            calls.iter().position(|call| call.kind == kind && call.name == name).unwrap_or(calls.len());
        if index < CALLS_PER_REQUEST {
            self.edit().add_call(kind, name, false);
            self.calls.push(OpenCall { id: id.into(), index, failed: false });
        }
    }

    /// Marks one of its calls as failed. A skill that failed to load is taken back from `turn`.
    pub fn fail(&mut self, id: &str, turn: &mut Turn) {
        let Some(open) = self.calls.iter_mut().rfind(|call| call.id == id && !call.failed) else { return };
        open.failed = true;
        self.changed = true;
        self.request.calls[open.index].failures += 1;
        let call = &self.request.calls[open.index];
        if call.kind == ComponentKind::Skill {
            turn.not_loaded(&call.name, &self.request);
        }
    }

    /// Sends it as it stands, if that is news.
    pub fn flush(&mut self, place: &Place, output: &mut Output<'_>) {
        if std::mem::take(&mut self.changed) && self.says_something() {
            output.request(place, self.request.clone());
        }
    }

    /// As [`Self::flush`], for the last time.
    pub fn close(self, place: &Place, output: &mut Output<'_>) {
        if self.changed && self.says_something() {
            output.request(place, self.request);
        }
    }

    fn says_something(&self) -> bool {
        self.tokens.total() > 0 || self.prompts > 0 || !self.request.calls.is_empty()
    }
}

// A request leaves out its absent fields, which only a self-describing format can read back.
fn to_json<S: Serializer>(request: &Request, serializer: S) -> Result<S::Ok, S::Error> {
    let mut json = Vec::new();
    request.write_json(&mut json);
    serializer.serialize_str(&decode(&json))
}

fn from_json<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Request, D::Error> {
    serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}
