//! The four tools, each a call of the function behind its REST route.

use std::sync::LazyLock;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};
use utoipa::IntoParams;
use utoipa::openapi::path::Parameter;

use super::arguments::{read, schema};
use crate::protocol::sessions::SessionDetail;
use crate::server::ledger::query::{self, ComponentQuery, Filter, Grouping, SessionOwner, SessionQuery};
use crate::server::org::Caller;
use crate::server::paging::Paging;
use crate::server::{App, Result, api};

/// A component may be on every laptop, and a model needs only a sample of whose.
const USERS_PER_VERSION: usize = 5;

pub static DEFINITIONS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let named = json!(api::document().components.unwrap_or_default().schemas);
    ToolName::iter().map(|tool| tool.define(&named)).collect()
});

#[derive(Clone, Copy, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ToolName {
    GetUsage,
    ListSessions,
    GetSession,
    ListAgentComponents,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SessionId {
    /// As `list-sessions` gives it.
    id: String,
}

impl ToolName {
    /// About five thousand tokens' worth.
    fn page_size(self) -> u32 {
        match self {
            Self::GetUsage => 50,
            Self::GetSession => 30,
            Self::ListSessions | Self::ListAgentComponents => 20,
        }
    }

    fn define(self, named: &Value) -> Tool {
        fn of<T: IntoParams>() -> Vec<Parameter> {
            T::into_params(|| None)
        }
        let (description, parameters) = match self {
            Self::GetUsage => (
                "Sums tokens and cost, by time and by any dimensions, such as model, user, team, project or \
                 agent. Without dates it covers all time. For the biggest spenders, sort by `-cost_usd`.",
                [of::<Filter>(), of::<Grouping>()].concat(),
            ),
            Self::ListSessions => (
                "Lists coding sessions with their cost, prompts, tool calls and models, newest first. \
                 A sub-agent is a session too, with a `parent_id`.",
                [of::<Filter>(), of::<SessionQuery>()].concat(),
            ),
            Self::GetSession => (
                "Gives one session, its sub-agents (`children`) and its requests in order (`timeline`), \
                 each with its model, tokens, cost and tool calls. The two lists are paged together.",
                [of::<SessionId>(), of::<SessionOwner>()].concat(),
            ),
            Self::ListAgentComponents => (
                "Lists sub-agents, commands, skills, MCP servers, plugins and tools, with how often each is \
                 used, by how many people and at what cost. The harness `both` means several harnesses.",
                of::<ComponentQuery>(),
            ),
        };
        let mut parameters = [parameters, of::<Paging>()].concat();
        for limit in parameters.iter_mut().filter(|parameter| parameter.name == "limit") {
            limit.description = Some(format!("Rows in a page. Default: {}.", self.page_size()));
        }
        Tool::new(<&str>::from(self), description, schema(parameters, named))
            .with_annotations(ToolAnnotations::new().read_only(true).open_world(false))
    }

    pub async fn call(self, app: &App, caller: &Caller, arguments: JsonObject) -> Result<Value> {
        let sized = |paging: Paging| Paging { limit: paging.limit.or(Some(self.page_size())), ..paging };
        Ok(match self {
            Self::GetUsage => {
                let (filter, grouping, paging) = read(arguments)?;
                json!(query::usage(app, caller, &filter, &grouping, &sized(paging)).await?)
            }
            Self::ListSessions => {
                let (filter, query, paging) = read(arguments)?;
                json!(query::sessions(app, caller, &filter, &query, &sized(paging)).await?)
            }
            Self::GetSession => {
                let (SessionId { id }, owner, paging) = read(arguments)?;
                page_of_session(query::session(app, caller, &id, &owner).await?, &sized(paging))?
            }
            Self::ListAgentComponents => {
                let (query, paging) = read(arguments)?;
                sample_users(json!(query::components(app, caller, &query, &sized(paging)).await?))
            }
        })
    }
}

fn page_of_session(whole: SessionDetail, paging: &Paging) -> Result<Value> {
    let (children, timeline) = (paging.list(whole.children)?, paging.list(whole.timeline)?);
    let next_page = timeline.next_page.or(children.next_page);
    let mut answer = json!(SessionDetail { children: children.data, timeline: timeline.data, ..whole });
    answer["has_more"] = next_page.is_some().into();
    answer["next_page"] = next_page.into();
    Ok(answer)
}

fn sample_users(mut page: Value) -> Value {
    let components = page["data"].as_array_mut().into_iter().flatten();
    for version in components.filter_map(|component| component["versions"].as_array_mut()).flatten() {
        if let Some(users) = version["users"].as_array_mut().filter(|users| users.len() > USERS_PER_VERSION) {
            version["more_users"] = users.split_off(USERS_PER_VERSION).len().into();
        }
    }
    page
}
