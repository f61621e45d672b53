//! Budgets: how far each is spent, and where it is heading.

use crate::server::budgets::{self, Budget, BudgetChange, BudgetPeriod, NewBudget, WebhookStatus};
use crate::server::org::Scope;
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Field, Form, Notice, Page, Posted, Table, Tone};
use crate::server::web::settings::{edit_or_delete, editing, signing_secret};
use crate::server::web::visit::Visit;
use crate::server::{Error, Result};

const PERIODS: [(&str, &str); 2] = [("1mo", "Month"), ("1w", "Week")];

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    let mut all = budgets::list(&visit.app, &visit.caller).await?;
    all.sort_by_key(|budget| std::cmp::Reverse(budget.percent()));
    let manages = visit.caller.may(Scope::Manage);
    let form = form(editing(&visit, "budget", &all, |budget| budget.id)).keeping(&posted);
    let page = visit.paging().list(all)?;
    let table = Table::of("This period", &page.data)
        .text("Budget", name)
        .text("Progress", |row| {
            let tone = match row.percent() {
                100.. => Tone::Bad,
                _ if is_heading_over(row) => Tone::Warning,
                _ => Tone::Good,
            };
            let partial = row.counted_from.map(|at| format!("counted from {}", format::time(at, visit.now.time_zone())));
            Cell::from(format!("{}%", row.percent())).bar(row.percent() as f64 / 100.0, tone).detail(partial)
        })
        .figure("Spent", |row| Cell::cost(row.outlook.spent_usd, row.outlook.unpriced_requests))
        .figure("Limit", |row| row.limit_usd)
        .figure("Forecast", |row| Cell::from(row.outlook.forecast_usd).badge_if(is_heading_over(row), "over", Tone::Warning))
        .text("Alerts", |row| webhook(format!("at {}", thresholds(row, "%")), row.webhook.as_ref()))
        .when(manages, |columns| columns.actions(|row| edit_or_delete(&visit, "budget", "delete", row.id, &row.name)))
        .done()
        .note("Metered spend, without seat fees. The forecast follows each weekday's mean over the last four weeks.")
        .empty(if manages { "No budgets yet. Add one below." } else { "No budgets apply to you." })
        .source(visit.source("/v1/budgets", ()))
        .out_of(page.totals.count)
        .pages(&visit.address, &page);
    Ok(Page::new("Budgets").with(table).with_all(manages.then_some(form)))
}

fn is_heading_over(budget: &Budget) -> bool {
    budget.outlook.forecast_usd.is_some_and(|forecast| forecast > budget.limit_usd)
}

fn thresholds(budget: &Budget, unit: &str) -> String {
    Vec::from_iter(budget.alert_at.iter().map(|percent| format!("{percent}{unit}"))).join(", ")
}

fn name(budget: &Budget) -> Cell {
    let (preset, period) = match budget.period {
        BudgetPeriod::Week => ("this-week", "weekly"),
        BudgetPeriod::Month => ("this-month", "monthly"),
    };
    let subject = &budget.subject;
    let narrow = |usage: Address, (name, value): (_, &Option<String>)| {
        value.iter().fold(usage, |usage, value| usage.with(name, value))
    };
    let usage = [("team", &subject.team), ("user", &subject.user), ("project", &subject.project)]
        .into_iter()
        .fold(Address::new("/"), narrow);
    Cell::from(budget.name.as_str())
        .link(usage.with("period", preset))
        .detail(format!("{}, {period}", subject.name()))
}

pub fn webhook(text: String, status: Option<&WebhookStatus>) -> Cell {
    let Some(status) = status else { return text.into() };
    let detail =
        status.last_failure.iter().fold(format!("to {}", status.domain), |to, why| format!("{to}: {why}"));
    Cell::from(text)
        .badge_if(status.undelivered > 0, format!("{} undelivered", status.undelivered), Tone::Bad)
        .detail(detail)
}

fn form(old: Option<&Budget>) -> Form {
    let mut fields = vec![
        Field::text("name", "Name").maybe(old.map(|old| &old.name)),
        Field::text("limit_usd", "Limit in USD").hint("5000").maybe(old.map(|old| old.limit_usd)),
        Field::select("period", "Per", PERIODS)
            .maybe(old.filter(|old| old.period == BudgetPeriod::Week).map(|_| "1w")),
        Field::text("alert_at", "Alert at %")
            .optional()
            .hint("80, 100")
            .maybe(old.map(|old| thresholds(old, ""))),
        Field::new("url", "webhook_url", "Webhook").optional().hint(if old.is_some() {
            "Unchanged"
        } else {
            "https://…"
        }),
    ];
    match old {
        Some(old) => {
            fields.push(Field::hidden("id", old.id));
            Form::new("budget", "Save", fields).title(format!("Change {}", old.name))
        }
        None => {
            let subjects = [("team", "Team"), ("user", "Person's email"), ("project", "Project")];
            fields.extend(subjects.map(|(name, label)| Field::text(name, label).optional()));
            let note = "Name one team, person or project, or none for the whole organisation. A Slack webhook works as it is.";
            Form::new("budget", "Add budget", fields).title("Add a budget").note(note)
        }
    }
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin) = (&visit.app, &visit.caller.admin()?);
    let percent = |item: &str| {
        item.trim_end_matches('%')
            .parse()
            .map_err(|_| Error::Invalid(format!("`{item}` is not a whole percentage")))
    };
    let alert_at: Vec<i32> = posted.items("alert_at").map(percent).collect::<Result<_>>()?;
    let alert_at = Some(alert_at).filter(|thresholds| !thresholds.is_empty());
    let saved = match (posted.action.as_str(), posted.optional("id")?) {
        ("budget", None) => {
            budgets::create(app, admin, NewBudget { alert_at, ..posted.read(&["alert_at"])? }).await?
        }
        ("budget", Some(id)) => {
            budgets::change(app, admin, id, BudgetChange { alert_at, ..posted.read(&["alert_at", "id"])? })
                .await?
        }
        ("delete", Some(id)) => return budgets::delete(app, admin, id).await.map(|()| None),
        _ => return Err(posted.unknown()),
    };
    Ok(signing_secret(saved.signing_secret))
}
