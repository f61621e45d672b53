//! Prices stored rows again after a change, in the background and a user at a time.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::{checks, current_book};
use crate::server::database::Nullable;
use crate::server::ledger::{self, Change, Model, Selection};
use crate::server::org::{Admin, Caller, Scope, audit};
use crate::server::paging::{Count, List, Paging};
use crate::server::pricing::PriceBook;
use crate::server::pricing::terms::days;
use crate::server::{App, Result};

/// A new release may bundle a catalogue that knows more models.
const UPGRADE: &str = concat!("upgrade to ", env!("CARGO_PKG_VERSION"));

/// Which requests to price again. Each condition is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Extent {
    /// A `model` or a `recorded_model`.
    pub model: Option<String>,
    pub provider: Option<String>,
    pub since: Option<Date>,
    /// Exclusive.
    pub until: Option<Date>,
    pub unpriced_only: bool,
}

#[derive(Clone, Debug, Serialize, ToSchema, sqlx::FromRow)]
pub struct Restatement {
    pub id: i32,
    /// The change that called for it.
    #[schema(example = "discount.create")]
    pub reason: String,
    #[sqlx(json)]
    pub extent: Extent,
    /// Set when it is for one person's requests.
    pub user: Option<String>,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub created_at: Timestamp,
    /// Absent while it is waiting or under way.
    #[sqlx(try_from = "Nullable<jiff_sqlx::Timestamp>")]
    pub finished_at: Option<Timestamp>,
    pub changed_requests: i64,
}

#[derive(sqlx::FromRow)]
struct Pending {
    id: i32,
    #[sqlx(json)]
    extent: Extent,
    user_id: Option<i32>,
    done_through: i32,
}

/// Newest first.
pub async fn list(app: &App, caller: &Caller, paging: &Paging) -> Result<List<Restatement>> {
    caller.require(Scope::ReadAll)?;
    let window = paging.window()?;
    let count = sqlx::query_scalar("select count(*) from restatements").fetch_one(&app.database.main).await?;
    let rows = sqlx::query_as(
        "select r.*, users.email as user from restatements r left join users on users.id = r.user_id
         order by r.id desc offset $1 limit $2",
    );
    let rows = rows.bind(window.offset).bind(window.limit).fetch_all(&app.database.main).await?;
    Ok(window.page(rows, count, Count { count }))
}

/// Prices requests again although no term has changed, as after a catalogue has corrected a rate.
pub async fn request(app: &App, admin: &Admin, mut extent: Extent) -> Result<Restatement> {
    checks::optional_name("model", &mut extent.model)?;
    checks::optional_name("provider", &mut extent.provider)?;
    checks::period(extent.since.unwrap_or(checks::FIRST_DAY), extent.until)?;
    let mut transaction = app.database.begin_shared().await?;
    let restatement = schedule(&mut transaction, "restatement.create", None, &extent).await?;
    audit::record(&mut transaction, admin, "restatement.create", &extent).await?;
    transaction.commit().await?;
    app.wake_jobs();
    Ok(restatement)
}

pub(super) async fn schedule(
    transaction: &mut PgConnection,
    reason: &str,
    user_id: Option<i32>,
    extent: &Extent,
) -> Result<Restatement> {
    let inserting = sqlx::query_as(
        "insert into restatements (reason, user_id, extent) values ($1, $2, $3) returning *, null::text as user",
    );
    Ok(inserting.bind(reason).bind(user_id).bind(Json(extent)).fetch_one(transaction).await?)
}

pub(super) async fn any_pending(connection: &mut PgConnection) -> Result<bool> {
    let pending = sqlx::query_scalar("select exists (select from restatements where finished_at is null)");
    Ok(pending.fetch_one(connection).await?)
}

/// Finishes every restatement. It can be interrupted at any point, and run by several servers at once.
pub async fn run_pending(app: &App) -> Result<()> {
    let known = sqlx::query_scalar::<_, bool>("select exists (select from restatements where reason = $1)");
    if !known.bind(UPGRADE).fetch_one(&app.database.main).await? {
        let write = sqlx::query(
            "insert into restatements (reason, extent) select $1, $2
             where not exists (select from restatements where reason = $1)",
        )
        .bind(UPGRADE)
        .bind(Json(Extent { unpriced_only: true, ..Extent::default() }));
        app.database.write_shared(write).await?;
    }
    let oldest =
        || sqlx::query_as("select * from restatements where finished_at is null order by id limit 1");
    while let Some(pending) = oldest().fetch_optional(&app.database.main).await? {
        run(app, &pending).await?;
    }
    Ok(())
}

async fn run(app: &App, pending: &Pending) -> Result<()> {
    // A push stores its models before it reads the book, so any that was priced under an older book is listed.
    let (book, models) = (current_book(app).await?, Model::all(&app.database.main).await?);
    rename(app, &book, &models).await?;
    let selection = select(&book, &models, &pending.extent);
    let user_ids = match pending.user_id {
        Some(user_id) => vec![user_id],
        None => ledger::user_ids(app).await?,
    };
    for user_id in user_ids.into_iter().filter(|user_id| *user_id > pending.done_through) {
        let changed = ledger::rewrite(app, user_id, &selection, Change::Reprice).await?;
        let write = sqlx::query(
            "update restatements set done_through = greatest(done_through, $2), changed_requests = changed_requests + $3
             where id = $1",
        )
        .bind(pending.id)
        .bind(user_id)
        .bind(changed as i64);
        app.database.write_shared(write).await?;
    }
    // A push that was under way may have named a new model by the older book.
    rename(app, &*current_book(app).await?, &Model::all(&app.database.main).await?).await?;
    let finishing = sqlx::query("update restatements set finished_at = now() where id = $1").bind(pending.id);
    app.database.write_shared(finishing).await?;
    Ok(())
}

fn select(book: &PriceBook, models: &[Model], extent: &Extent) -> Selection {
    let is_concerned = |model: &&Model| {
        let tariff = book.tariff(&model.provider, &model.recorded, model.resolved());
        book.concerns(&tariff, extent.model.as_deref(), extent.provider.as_deref())
    };
    let is_narrowed = extent.model.is_some() || extent.provider.is_some();
    let start = |day| days(day, None, &book.terms.zone).start;
    Selection {
        starting_at: extent.since.map(start),
        ending_at: extent.until.map(start),
        model_ids: is_narrowed.then(|| models.iter().filter(is_concerned).map(|model| model.id).collect()),
        unpriced_only: extent.unpriced_only,
        ..Selection::default()
    }
}

async fn rename(app: &App, book: &PriceBook, models: &[Model]) -> Result<()> {
    let renamed = models.iter().filter(|model| !model.unknown).filter_map(|model| {
        let name = book.model_name(&model.provider, &model.recorded, model.resolved());
        (name != model.name).then_some((model.id, name))
    });
    let (ids, names): (Vec<_>, Vec<_>) = renamed.unzip();
    if !ids.is_empty() {
        let write = sqlx::query("update models set name = new.name from unnest($1, $2) as new (id, name) where models.id = new.id")
            .bind(ids)
            .bind(names);
        app.database.write_shared(write).await?;
    }
    Ok(())
}
