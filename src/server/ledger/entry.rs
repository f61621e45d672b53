//! A request with its names spelt out, and the conversions to and from its stored row.

use anyhow::Context;
use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use sqlx::PgConnection;
use uuid::Uuid;

use super::dictionary::{Dictionary, model_key};
use super::row::{Row, State, StoredCall};
use super::sessions;
use crate::protocol::{
    Call, ComponentKind, Harness, Money, Request, Seniority, ServiceTier, Tokens, tool_calls,
};
use crate::server::Result;
use crate::server::pricing::Price;

#[derive(Clone, Debug)]
pub struct Entry {
    /// The ledger's id for it. The sender's own is not kept, so `request.id` is empty once stored.
    pub id: Uuid,
    pub user_id: i32,
    pub harness: Harness,
    pub project: Option<String>,
    /// What reports call its model. Empty until stored.
    pub model_name: String,
    /// Its `replaces` is the ledger's id for that record.
    pub request: Request,
    pub price: Price,
    pub(super) device: i32,
    pub(super) session_key: i64,
    pub(super) session_started_at: Timestamp,
}

impl Entry {
    /// Takes in another record of this request from the same user.
    pub(super) fn merge(&mut self, other: Self) {
        let (my_session, their_session) = (self.request.session_id.clone(), other.request.session_id.clone());
        let mine = Seniority(self.session_started_at, &my_session);
        if self.request.merge(mine, other.request, Seniority(other.session_started_at, &their_session)) {
            self.harness = other.harness;
            self.session_key = other.session_key;
            self.session_started_at = other.session_started_at;
            self.project = other.project.or(self.project.take());
        } else {
            self.project = self.project.take().or(other.project);
        }
    }

    pub(super) fn replaces(&self) -> Option<Uuid> {
        self.request.replaces.as_deref()?.parse().ok()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let Request { branch, agent, command, skill, calls, .. } = &self.request;
        let dimensions = [&self.project, branch, agent, command, skill].into_iter().flatten();
        dimensions.chain(calls.iter().map(|call| &call.name)).map(String::as_str)
    }

    /// Counts were checked to fit when the batch was read.
    pub(super) fn encode(&self, dictionary: &Dictionary) -> Row {
        let request = &self.request;
        let calls = request.calls.iter().map(|call| StoredCall {
            kind: call.kind as i16,
            name_id: dictionary.id(Some(&call.name)),
            count: call.count,
            failures: call.failures,
        });
        let small = |count: u32| i16::try_from(count).unwrap_or(i16::MAX);
        Row {
            id: self.id,
            at: request.at.to_sqlx(),
            session_key: self.session_key,
            cost: self.price.cost.nanos(),
            list_cost: self.price.list_cost.nanos(),
            harness_cost: request.harness_cost_usd.unwrap_or_default().nanos(),
            user_id: self.user_id,
            device: self.device,
            model_id: dictionary.model_id(model_key(request)).expect("the model was defined"),
            project_id: dictionary.id(self.project.as_deref()),
            branch_id: dictionary.id(request.branch.as_deref()),
            agent_id: dictionary.id(request.agent.as_deref()),
            command_id: dictionary.id(request.command.as_deref()),
            skill_id: dictionary.id(request.skill.as_deref()),
            uncached_input: request.tokens.uncached_input as i32,
            cache_read: request.tokens.cache_read as i32,
            cache_write_5m: request.tokens.cache_write_5m as i32,
            cache_write_1h: request.tokens.cache_write_1h as i32,
            output: request.tokens.output as i32,
            reasoning: request.tokens.reasoning as i32,
            web_searches: small(request.web_searches.into()),
            prompts: small(request.prompts.into()),
            tool_calls: small(tool_calls(&request.calls)),
            harness: self.harness as i16,
            billing: self.price.billing as i16,
            price_source: self.price.source as i16,
            arrival: self.price.arrival as i16,
            service_tier: request.service_tier as i16,
            revision: request.revision.into(),
            state: State::Live,
            from_total: request.from_total,
            compaction: request.compaction,
            replaces: self.replaces().map(Into::into).unwrap_or_default(),
            calls: StoredCall::encode(calls.collect()),
        }
    }

    pub(super) async fn decode(
        connection: &mut PgConnection,
        dictionary: &mut Dictionary,
        rows: &[Row],
    ) -> Result<Vec<Self>> {
        dictionary.learn(connection, rows).await?;
        let sessions =
            sessions::load(connection, rows.iter().map(|row| (row.user_id, row.session_key)).collect())
                .await?;
        let decode = |row: &Row| {
            let session =
                &sessions.get(&(row.user_id, row.session_key)).context("a request has no session")?.session;
            Ok(Self {
                id: row.id,
                user_id: row.user_id,
                harness: session.harness,
                project: dictionary.text(row.project_id),
                model_name: dictionary.model(row.model_id).name.clone(),
                request: Request { session_id: session.id.clone(), ..request_of(row, dictionary) },
                price: row.price(),
                device: row.device,
                session_key: row.session_key,
                session_started_at: session.started_at,
            })
        };
        rows.iter().map(decode).collect()
    }
}

fn request_of(row: &Row, dictionary: &Dictionary) -> Request {
    let model = dictionary.model(row.model_id);
    let calls = StoredCall::decode(&row.calls).into_iter().filter_map(|call| {
        let (kind, name) = (ComponentKind::from_repr(call.kind)?, dictionary.text(call.name_id)?);
        Some(Call { kind, name, count: call.count, failures: call.failures })
    });
    Request {
        at: row.time(),
        provider: model.provider.clone(),
        model: model.recorded.clone(),
        resolved_model: model.resolved().map(Into::into),
        model_unknown: model.unknown,
        tokens: Tokens {
            uncached_input: row.uncached_input as u64,
            cache_read: row.cache_read as u64,
            cache_write_5m: row.cache_write_5m as u64,
            cache_write_1h: row.cache_write_1h as u64,
            output: row.output as u64,
            reasoning: row.reasoning as u64,
        },
        service_tier: ServiceTier::from_repr(row.service_tier).unwrap_or_default(),
        web_searches: row.web_searches as u16,
        harness_cost_usd: (row.harness_cost != 0).then_some(Money::from_nanos(row.harness_cost)),
        from_total: row.from_total,
        compaction: row.compaction,
        branch: dictionary.text(row.branch_id),
        agent: dictionary.text(row.agent_id),
        command: dictionary.text(row.command_id),
        skill: dictionary.text(row.skill_id),
        prompts: row.prompts as u16,
        calls: calls.collect(),
        revision: row.revision as u8,
        replaces: Uuid::from_slice(&row.replaces).ok().map(Into::into),
        ..Request::default()
    }
}
