//! Names and models as the small integers that the ledger stores.
//!
//! Looked up for each push rather than cached, so a server is right even if its database is restored under it.

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use jiff_sqlx::ToSqlx;
use sqlx::{PgConnection, PgPool};

use super::row::{Row, StoredCall};
use crate::protocol::Request;
use crate::server::org::Caller;
use crate::server::pricing::PriceBook;
use crate::server::{Error, Result};

/// How many names that the server has never seen one user may add in a day.
const NEW_NAMES_PER_DAY: i32 = 50_000;

/// Provider, recorded id, resolved id (or empty), and whether the model is unknown.
pub type ModelKey<Text = String> = (Text, Text, Text, bool);

pub fn model_key(request: &Request) -> ModelKey<&str> {
    let resolved = request.resolved_model.as_deref().unwrap_or_default();
    (&request.provider, &request.model, resolved, request.model_unknown)
}

#[derive(Clone, sqlx::FromRow)]
pub struct Model {
    pub id: i32,
    pub provider: String,
    pub recorded: String,
    resolved: String,
    /// A stand-in, which keeps its recorded name.
    pub unknown: bool,
    pub name: String,
}

impl Model {
    pub async fn all(pool: &PgPool) -> Result<Vec<Self>> {
        Ok(sqlx::query_as("select * from models").fetch_all(pool).await?)
    }

    pub fn resolved(&self) -> Option<&str> {
        Some(self.resolved.as_str()).filter(|id| !id.is_empty())
    }
}

#[derive(Clone, Default)]
pub struct Dictionary {
    ids: HashMap<String, i32>,
    texts: HashMap<i32, String>,
    models: HashMap<i32, Model>,
    models_by_recorded: HashMap<String, Vec<i32>>,
}

impl Dictionary {
    /// Adds what is new to the database. Not for use in a push's transaction, which must lock no shared row.
    pub async fn define(
        connection: &mut PgConnection,
        caller: &Caller,
        book: &PriceBook,
        names: HashSet<&str>,
        models: HashSet<ModelKey<&str>>,
    ) -> Result<Self> {
        let mut dictionary = Self::default();
        let (mut names, mut models) = (Vec::from_iter(names), Vec::from_iter(models));
        dictionary.find(connection, &names, &models).await?;
        names.retain(|name| !dictionary.ids.contains_key(*name));
        models.retain(|model| dictionary.model_id(*model).is_none());
        if names.is_empty() && models.is_empty() {
            return Ok(dictionary);
        }
        count_new_names(connection, caller, names.len() + models.len()).await?;
        // In one order everywhere, so that two pushes cannot deadlock.
        names.sort_unstable();
        models.sort_unstable();
        sqlx::query("insert into names (text) select * from unnest($1) on conflict do nothing")
            .bind(&names)
            .execute(&mut *connection)
            .await?;
        let model_name = |&(provider, recorded, resolved, unknown): &ModelKey<&str>| match unknown {
            true => recorded.to_owned(),
            false => book.model_name(provider, recorded, Some(resolved).filter(|id| !id.is_empty())),
        };
        let (providers, recorded, resolved, unknown): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            models.iter().copied().collect();
        sqlx::query(
            "insert into models (provider, recorded, resolved, unknown, name)
             select * from unnest($1, $2, $3, $4, $5) on conflict do nothing",
        )
        .bind(providers)
        .bind(recorded)
        .bind(resolved)
        .bind(unknown)
        .bind(models.iter().map(model_name).collect::<Vec<_>>())
        .execute(&mut *connection)
        .await?;
        dictionary.find(connection, &names, &models).await?;
        Ok(dictionary)
    }

    async fn find(
        &mut self,
        connection: &mut PgConnection,
        names: &[&str],
        models: &[ModelKey<&str>],
    ) -> Result<()> {
        if !names.is_empty() {
            let found = sqlx::query_as("select id, text from names where text = any($1)").bind(names);
            self.add_names(found.fetch_all(&mut *connection).await?);
        }
        if !models.is_empty() {
            let (providers, recorded): (Vec<_>, Vec<_>) =
                models.iter().map(|model| (model.0, model.1)).unzip();
            let found =
                sqlx::query_as("select * from models where provider = any($1) and recorded = any($2)");
            self.add_models(found.bind(providers).bind(recorded).fetch_all(connection).await?);
        }
        Ok(())
    }

    /// Looks up whatever `rows` refer to that is not known yet.
    pub async fn learn(&mut self, connection: &mut PgConnection, rows: &[Row]) -> Result<()> {
        let names = rows.iter().flat_map(|row| {
            let calls = StoredCall::decode(&row.calls).into_iter().map(|call| call.name_id);
            calls.chain([row.project_id, row.branch_id, row.agent_id, row.command_id, row.skill_id])
        });
        let (names, models) = (names.collect(), rows.iter().map(|row| row.model_id).collect());
        self.learn_ids(connection, names, models).await
    }

    pub async fn learn_ids(
        &mut self,
        connection: &mut PgConnection,
        names: HashSet<i32>,
        models: HashSet<i32>,
    ) -> Result<()> {
        let names: Vec<_> = names.into_iter().filter(|id| *id != 0 && !self.texts.contains_key(id)).collect();
        if !names.is_empty() {
            let found = sqlx::query_as("select id, text from names where id = any($1)").bind(names);
            self.add_names(found.fetch_all(&mut *connection).await?);
        }
        let models: Vec<_> = models.into_iter().filter(|id| !self.models.contains_key(id)).collect();
        if !models.is_empty() {
            let found = sqlx::query_as("select * from models where id = any($1)").bind(models);
            self.add_models(found.fetch_all(connection).await?);
        }
        Ok(())
    }

    pub fn add_names(&mut self, names: Vec<(i32, String)>) {
        for (id, text) in names {
            self.ids.insert(text.clone(), id);
            self.texts.insert(id, text);
        }
    }

    fn add_models(&mut self, models: Vec<Model>) {
        for model in models {
            self.models_by_recorded.entry(model.recorded.clone()).or_default().push(model.id);
            self.models.insert(model.id, model);
        }
    }

    /// Panics for a name that was neither defined nor learnt.
    pub fn id(&self, name: Option<&str>) -> i32 {
        name.map_or(0, |name| self.ids[name])
    }

    pub fn text(&self, id: i32) -> Option<String> {
        self.texts.get(&id).cloned()
    }

    pub fn model_id(&self, (provider, recorded, resolved, unknown): ModelKey<&str>) -> Option<i32> {
        self.models_by_recorded.get(recorded)?.iter().copied().find(|id| {
            let model = &self.models[id];
            model.provider == provider && model.resolved == resolved && model.unknown == unknown
        })
    }

    pub fn model(&self, id: i32) -> &Model {
        &self.models[&id]
    }
}

async fn count_new_names(connection: &mut PgConnection, caller: &Caller, count: usize) -> Result<()> {
    let counted = sqlx::query(
        "insert into accounts as a (user_id, names_day, names_added) values ($1, $2, $3)
         on conflict (user_id) do update
         set names_day = $2, names_added = $3 + case when a.names_day = $2 then a.names_added else 0 end
         where a.names_day is distinct from $2 or a.names_added + $3 <= $4",
    )
    .bind(caller.user_id)
    .bind(TimeZone::UTC.to_datetime(Timestamp::now()).date().to_sqlx())
    .bind(count as i32)
    .bind(NEW_NAMES_PER_DAY);
    let detail =
        format!("you passed the limit of {NEW_NAMES_PER_DAY} new names (of branches, tools and so on) a day");
    if count > NEW_NAMES_PER_DAY as usize {
        return Err(Error::TooLarge(detail));
    }
    match counted.execute(connection).await?.rows_affected() {
        0 => Err(Error::Throttled { detail, retry_seconds: 3600 }),
        _ => Ok(()),
    }
}
