//! Contract prices, discounts and aliases: listed, added, changed and removed in the same way.

use rust_decimal::Decimal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};

use super::restatements::Extent;
use super::{PriceChange, checks};
use crate::server::org::{Admin, Caller, Scope};
use crate::server::pricing::terms::{Alias, ContractPrice, Discount, TokenRates};
use crate::server::{App, Error, Result};

const MOST_BANDS: usize = 8;

pub trait Term: Serialize + DeserializeOwned + Send + Sync + Unpin + 'static {
    const KIND: &str;

    /// Refuses what makes no sense, and tidies the rest.
    fn check(&mut self) -> Result<()>;

    /// Two terms with the same subject would contradict each other.
    fn subject(&self) -> Value;

    fn extent(&self) -> Extent;
}

pub async fn list<T: Term>(app: &App, caller: &Caller) -> Result<Vec<T>> {
    caller.require(Scope::ReadAll)?;
    load(&app.database.main, None).await
}

pub async fn create<T: Term>(app: &App, admin: &Admin, mut term: T) -> Result<T> {
    term.check()?;
    let mut change = PriceChange::begin(app, admin, T::KIND, "create").await?;
    let subject = free_subject(&mut change.transaction, &term, None).await?;
    let inserting = sqlx::query_scalar(
        "insert into price_terms (kind, subject, term) values ($1, $2, $3 - 'id') returning id",
    );
    let id =
        inserting.bind(T::KIND).bind(subject).bind(Json(&term)).fetch_one(&mut *change.transaction).await?;
    let saved: T = touch(&mut change, id).await?;
    change.commit(&saved).await?;
    Ok(saved)
}

pub async fn replace<T: Term>(app: &App, admin: &Admin, id: i32, mut term: T) -> Result<T> {
    term.check()?;
    let mut change = PriceChange::begin(app, admin, T::KIND, "update").await?;
    let before: T = touch(&mut change, id).await?;
    let subject = free_subject(&mut change.transaction, &term, Some(id)).await?;
    let updating = sqlx::query("update price_terms set subject = $2, term = $3 - 'id' where id = $1");
    updating.bind(id).bind(subject).bind(Json(&term)).execute(&mut *change.transaction).await?;
    let after: T = touch(&mut change, id).await?;
    change.commit(json!({ "before": before, "after": after })).await?;
    Ok(after)
}

pub async fn delete<T: Term>(app: &App, admin: &Admin, id: i32) -> Result<()> {
    let mut change = PriceChange::begin(app, admin, T::KIND, "delete").await?;
    let term: T = touch(&mut change, id).await?;
    sqlx::query("delete from price_terms where id = $1").bind(id).execute(&mut *change.transaction).await?;
    change.commit(term).await
}

/// Returns the term as it is now, and has what it applies to restated.
async fn touch<T: Term>(change: &mut PriceChange<'_>, id: i32) -> Result<T> {
    let term: Option<T> = load(&mut *change.transaction, Some(id)).await?.pop();
    let term = term.ok_or_else(|| Error::NotFound(format!("there is no {} {id}", T::KIND)))?;
    change.restate(None, term.extent()).await?;
    Ok(term)
}

async fn load<T: Term>(database: impl PgExecutor<'_>, id: Option<i32>) -> Result<Vec<T>> {
    let terms = sqlx::query_scalar(
        "select term || jsonb_build_object('id', id) from price_terms
         where kind = $1 and id = coalesce($2, id) order by subject",
    );
    let terms: Vec<Json<T>> = terms.bind(T::KIND).bind(id).fetch_all(database).await?;
    Ok(terms.into_iter().map(|term| term.0).collect())
}

async fn free_subject<T: Term>(
    transaction: &mut PgConnection,
    term: &T,
    own_id: Option<i32>,
) -> Result<String> {
    let subject = term.subject().to_string().to_lowercase();
    let holder = sqlx::query_scalar("select id from price_terms where kind = $1 and subject = $2");
    match holder.bind(T::KIND).bind(&subject).fetch_optional(transaction).await? {
        Some(id) if Some(id) != own_id => {
            Err(Error::Conflict(format!("{} {id} is already about the same thing; change that one", T::KIND)))
        }
        _ => Ok(subject),
    }
}

impl Term for ContractPrice {
    const KIND: &str = "price";

    fn check(&mut self) -> Result<()> {
        checks::name("model", &mut self.model)?;
        checks::optional_name("provider", &mut self.provider)?;
        checks::period(self.since, self.until)?;
        checks::amount("usd_per_web_search", self.usd_per_web_search.unwrap_or_default())?;
        self.long_context.sort_by_key(|band| band.above_tokens);
        let is_repeated =
            self.long_context.windows(2).any(|pair| pair[0].above_tokens == pair[1].above_tokens);
        if is_repeated || self.long_context.len() > MOST_BANDS {
            let detail =
                format!("`long_context` takes up to {MOST_BANDS} bands, each with another `above_tokens`");
            return Err(Error::Invalid(detail));
        }
        self.long_context
            .iter()
            .map(|band| &band.usd_per_mtok)
            .chain([&self.usd_per_mtok])
            .try_for_each(check_rates)
    }

    fn subject(&self) -> Value {
        json!([self.model, self.provider, self.service_tier, self.since])
    }

    fn extent(&self) -> Extent {
        let (model, provider) = (Some(self.model.clone()), self.provider.clone());
        Extent { model, provider, since: Some(self.since), until: self.until, unpriced_only: false }
    }
}

fn check_rates(rates: &TokenRates) -> Result<()> {
    let TokenRates { uncached_input, cache_read, cache_write_5m, cache_write_1h, output, reasoning } = *rates;
    let rates =
        [uncached_input, cache_read, cache_write_5m, cache_write_1h, output].into_iter().chain(reasoning);
    rates.into_iter().try_for_each(|rate| checks::amount("usd_per_mtok", rate))
}

impl Term for Discount {
    const KIND: &str = "discount";

    fn check(&mut self) -> Result<()> {
        checks::optional_name("model", &mut self.model)?;
        checks::optional_name("provider", &mut self.provider)?;
        self.percent = self.percent.normalize();
        if !(Decimal::ZERO..=Decimal::ONE_HUNDRED).contains(&self.percent) || self.percent.scale() > 4 {
            return Err(Error::invalid("`percent` must be from 0 to 100, with up to four decimal places"));
        }
        checks::period(self.since, self.until)
    }

    fn subject(&self) -> Value {
        json!([self.provider, self.model, self.since])
    }

    fn extent(&self) -> Extent {
        let (model, provider) = (self.model.clone(), self.provider.clone());
        Extent { model, provider, since: Some(self.since), until: self.until, unpriced_only: false }
    }
}

impl Term for Alias {
    const KIND: &str = "alias";

    fn check(&mut self) -> Result<()> {
        checks::name("recorded_model", &mut self.recorded_model)?;
        checks::optional_name("provider", &mut self.provider)?;
        checks::name("model", &mut self.model)
    }

    fn subject(&self) -> Value {
        json!([self.recorded_model, self.provider])
    }

    fn extent(&self) -> Extent {
        Extent {
            model: Some(self.recorded_model.clone()),
            provider: self.provider.clone(),
            ..Extent::default()
        }
    }
}
