//! Contract prices, discounts and aliases.

use jiff::civil::Date;

use super::{edit_or_delete, editing, frame};
use crate::protocol::{Money, ServiceTier};
use crate::server::finance::explain::PriceQuestion;
use crate::server::finance::terms::{self, Term};
use crate::server::finance::{explain, restatements};
use crate::server::ledger::query::Filter;
use crate::server::org::Admin;
use crate::server::paging::Paging;
use crate::server::pricing::terms::{Alias, ContractPrice, Discount, TokenRates};
use crate::server::web::pages::coverage::unpriced_table;
use crate::server::web::parts::{Cell, Columns, Field, Form, Notice, Page, Posted, Table, Tone};
use crate::server::web::visit::{PAGE_ROWS, Visit};
use crate::server::{App, Result};

type Rate = (&'static str, &'static str, fn(&TokenRates) -> Money);

const RATES: [Rate; 5] = [
    ("uncached_input", "Input", |rates| rates.uncached_input),
    ("cache_read", "Cache read", |rates| rates.cache_read),
    ("cache_write_5m", "Cache write, 5 min", |rates| rates.cache_write_5m),
    ("cache_write_1h", "Cache write, 1 h", |rates| rates.cache_write_1h),
    ("output", "Output", |rates| rates.output),
];

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let (app, ever, first) = (&visit.app, Filter::default(), Paging::first(PAGE_ROWS));
    let (unpriced, prices, discounts, aliases, restating) = tokio::try_join!(
        unpriced_table(&visit, &ever),
        terms::list(app, &admin),
        terms::list(app, &admin),
        terms::list(app, &admin),
        restatements::list(app, &admin, &first),
    )?;
    let busy = restating.data.iter().any(|restatement| restatement.finished_at.is_none());
    let busy = busy.then(|| {
        Notice::new(Tone::Warning, "Past usage is being priced again. Totals change until that is done")
            .link("Reload", &visit.address)
    });
    let asks_tier = has_standard_price(&visit).await?;
    let sections = [
        ("/v1/prices", price_section(&visit, &prices, asks_tier)),
        ("/v1/discounts", discount_section(&visit, &discounts)),
        ("/v1/aliases", alias_section(&visit, &aliases)),
    ];
    Ok(sections.into_iter().fold(page.with_all(busy).with(unpriced), |page, (path, (table, form))| {
        page.with(table.source(visit.source(path, ()))).with(form.keeping(&posted))
    }))
}

/// If the unpriced model that the page was opened for has one, only some other service tier lacks a price.
async fn has_standard_price(visit: &Visit) -> Result<bool> {
    let Some(model) = visit.address.get("model") else { return Ok(false) };
    let provider = visit.address.get("provider").map(Into::into);
    let question = PriceQuestion { model: model.into(), provider, ..PriceQuestion::default() };
    Ok(explain::explain(&visit.app, &visit.caller, &question).await?.rates.is_some())
}

pub fn date_fields(visit: &Visit, old: Option<(Date, Option<Date>)>) -> [Field; 2] {
    let (since, until) = old.unwrap_or((visit.now.date().first_of_month(), None));
    [Field::date("since", "From").value(since), Field::date("until", "Ends before").optional().maybe(until)]
}

pub fn date_columns<Row>(
    columns: Columns<'_, Row>,
    dates: fn(&Row) -> (Date, Option<Date>),
) -> Columns<'_, Row> {
    columns.text("From", |row| dates(row).0).text("Ends before", |row| dates(row).1)
}

pub fn provider_field(old: Option<&Option<String>>) -> Field {
    Field::text("provider", "Provider").optional().hint("Any").maybe(old.and_then(Option::as_ref))
}

/// The same id may already have a price through another provider.
fn linked_provider(visit: &Visit) -> Option<String> {
    visit.address.get("provider").map(Into::into)
}

pub fn any(name: Option<&str>) -> Cell {
    Cell::from(name.unwrap_or("any")).faint(name.is_none())
}

fn price_section(visit: &Visit, prices: &[ContractPrice], asks_tier: bool) -> (Table, Form) {
    let columns = Table::of("Contract prices", prices)
        .text("Model", |row| {
            let tier = serde_json::json!(row.service_tier).as_str().unwrap_or_default().to_owned();
            let cell = Cell::from(row.model.as_str()).badge_if(
                row.service_tier != ServiceTier::default(),
                tier,
                Tone::Plain,
            );
            cell.badge_if(!row.long_context.is_empty(), "long-context rates", Tone::Plain)
        })
        .text("Provider", |row| any(row.provider.as_deref()));
    let columns = RATES.into_iter().fold(
        date_columns(columns, |row| (row.since, row.until)),
        |columns, (_, label, rate)| {
            columns.figure(label, |row| {
                Cell::figure(format!("${}", rate(&row.usd_per_mtok)), rate(&row.usd_per_mtok))
            })
        },
    );
    let table =
        columns.actions(|row| edit_or_delete(visit, "price", "delete-price", row.id, "this price")).done();
    let old = editing(visit, "price", prices, |row| row.id);
    let mut fields = vec![
        Field::text("model", "Model").maybe(old.map(|old| old.model.as_str()).or(visit.address.get("model"))),
        provider_field(old.map(|old| &old.provider).or(Some(&linked_provider(visit)))),
    ];
    if asks_tier && old.is_none() {
        let tiers = ["fast", "priority", "flex", "batch", "standard"].map(|tier| (tier, tier));
        fields.push(Field::select("service_tier", "Service tier", tiers));
    }
    // A model that has no price yet needs one for all its past.
    let first_price = visit.address.get("model").map(|_| (jiff::civil::date(2020, 1, 1), None));
    fields.extend(date_fields(visit, old.map(|old| (old.since, old.until)).or(first_price)));
    fields.extend(
        RATES.map(|(name, label, rate)| {
            Field::text(name, label).maybe(old.map(|old| rate(&old.usd_per_mtok)))
        }),
    );
    let form = Form::saving("price", "a price", old.map(|old| old.id), fields);
    (
        table.empty("None: the catalogue's list prices apply."),
        form.note("In USD per million tokens. Usage in open months is priced again."),
    )
}

fn discount_section(visit: &Visit, discounts: &[Discount]) -> (Table, Form) {
    let columns = Table::of("Discounts", discounts)
        .text("Provider", |row| any(row.provider.as_deref()))
        .text("Model", |row| any(row.model.as_deref()));
    let table = date_columns(columns, |row| (row.since, row.until))
        .figure("Off list price", |row| format!("{}%", row.percent))
        .actions(|row| edit_or_delete(visit, "discount", "delete-discount", row.id, "this discount"))
        .done();
    let old = editing(visit, "discount", discounts, |row| row.id);
    let fields = [
        Field::text("percent", "Percent off").maybe(old.map(|old| old.percent)),
        provider_field(old.map(|old| &old.provider)),
        Field::text("model", "Model").optional().hint("Any").maybe(old.and_then(|old| old.model.as_ref())),
    ];
    let fields = fields.into_iter().chain(date_fields(visit, old.map(|old| (old.since, old.until))));
    (table.empty("None."), Form::saving("discount", "a discount", old.map(|old| old.id), fields))
}

fn alias_section(visit: &Visit, aliases: &[Alias]) -> (Table, Form) {
    let table = Table::of("Aliases", aliases)
        .text("Recorded id", |row| row.recorded_model.as_str())
        .text("Provider", |row| any(row.provider.as_deref()))
        .text("Stands for", |row| row.model.as_str())
        .actions(|row| edit_or_delete(visit, "alias", "delete-alias", row.id, "this alias"))
        .done();
    let old = editing(visit, "alias", aliases, |row| row.id);
    let recorded = old.map(|old| old.recorded_model.as_str()).or(visit.address.get("model"));
    let fields = [
        Field::text("recorded_model", "Recorded id").maybe(recorded),
        provider_field(old.map(|old| &old.provider).or(Some(&linked_provider(visit)))),
        Field::text("model", "Stands for").hint("claude-sonnet-4-5").maybe(old.map(|old| &old.model)),
    ];
    (table.empty("None."), Form::saving("alias", "an alias", old.map(|old| old.id), fields))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin, id) = (&visit.app, &visit.caller.admin()?, posted.optional("id")?);
    match (posted.action.as_str(), id) {
        ("price", _) => save(app, admin, id, read_price(app, admin, id, &posted).await?).await,
        ("discount", _) => save(app, admin, id, posted.read::<Discount>(&[])?).await,
        ("alias", _) => save(app, admin, id, posted.read::<Alias>(&[])?).await,
        ("delete-price", Some(id)) => terms::delete::<ContractPrice>(app, admin, id).await,
        ("delete-discount", Some(id)) => terms::delete::<Discount>(app, admin, id).await,
        ("delete-alias", Some(id)) => terms::delete::<Alias>(app, admin, id).await,
        _ => Err(posted.unknown()),
    }?;
    Ok(None)
}

/// What the form has no field for, such as long-context rates, stays as it is.
async fn read_price(app: &App, admin: &Admin, id: Option<i32>, posted: &Posted) -> Result<ContractPrice> {
    #[derive(serde::Deserialize)]
    struct Chosen {
        service_tier: Option<ServiceTier>,
    }

    let old = terms::list::<ContractPrice>(app, admin)
        .await?
        .into_iter()
        .find(|price| Some(price.id) == id)
        .unwrap_or_default();
    let rates: TokenRates = posted.read(&["id", "model", "provider", "service_tier", "since", "until"])?;
    Ok(ContractPrice {
        model: posted.required("model")?,
        provider: posted.optional("provider")?,
        service_tier: posted.read::<Chosen>(&[])?.service_tier.unwrap_or(old.service_tier),
        since: posted.required("since")?,
        until: posted.optional("until")?,
        usd_per_mtok: TokenRates { reasoning: old.usd_per_mtok.reasoning, ..rates },
        ..old
    })
}

async fn save<T: Term>(app: &App, admin: &Admin, id: Option<i32>, term: T) -> Result<()> {
    match id {
        Some(id) => terms::replace(app, admin, id, term).await.map(drop),
        None => terms::create(app, admin, term).await.map(drop),
    }
}
