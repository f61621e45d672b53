use super::{frame, signing_secret};
use crate::protocol::usage::Dimension;
use crate::server::Result;
use crate::server::budgets::Cadence;
use crate::server::budgets::digests::{self, NewDigest};
use crate::server::web::format;
use crate::server::web::pages::budgets::webhook;
use crate::server::web::parts::{Cell, Field, Form, Notice, Page, Posted, Table, Tone};
use crate::server::web::visit::Visit;

const TERMS: [&str; 5] = ["name", "every", "hour", "group_by", "webhook_url"];

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    use Dimension::{Harness, Model, Project, Team, User};
    let (page, admin) = frame(&visit)?;
    let all = digests::list(&visit.app, &admin).await?;
    let fields = [
        Field::text("name", "Name"),
        Field::select("every", "Every", [("1w", "Week"), ("1d", "Day"), ("1mo", "Month")]),
        Field::new("number", "hour", "At the hour").value(9),
        Field::select(
            "group_by",
            "By",
            [Model, Team, User, Project, Harness].map(|by| (by, format::singular(by))),
        ),
        Field::new("url", "webhook_url", "Webhook").hint("https://…"),
        Field::text("team", "Only the team").optional(),
        Field::text("project", "Only the project").optional(),
    ];
    let form = Form::new("add", "Add digest", fields)
        .title("Add a digest")
        .note("A scheduled report. A Slack webhook works as it is.");
    let table = Table::of("Digests", &all)
        .text("Name", |row| row.terms.name.as_str())
        .text("By", |row| Vec::from_iter(row.terms.group_by.iter().copied().map(format::singular)).join(", "))
        .text("Sent", |row| {
            let every = match row.terms.every {
                Cadence::Day => "Daily",
                Cadence::Week => "Weekly",
                Cadence::Month => "Monthly",
            };
            webhook(every.into(), Some(&row.webhook))
        })
        .figure("Next", |row| Cell::time(row.next_at, visit.now.time_zone()))
        .actions(|row| {
            let delete =
                Form::button("delete", "Delete", "id", row.id).confirm(format!("Delete {}?", row.terms.name));
            Cell::of([Form::button("send", "Send now", "id", row.id), delete])
        })
        .done()
        .empty("No digests yet.")
        .source(visit.source("/v1/digests", ()));
    Ok(page.with(form.keeping(&posted)).with(table))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin) = (&visit.app, &visit.caller.admin()?);
    match (posted.action.as_str(), posted.optional("id")?) {
        ("add", _) => {
            let new = NewDigest { filter: Some(posted.read(&TERMS)?), ..posted.read(&["team", "project"])? };
            Ok(signing_secret(digests::create(app, admin, new).await?.signing_secret))
        }
        ("send", Some(id)) => digests::send_now(app, admin, id)
            .await
            .map(|()| Some(Notice::new(Tone::Good, "It is on its way"))),
        ("delete", Some(id)) => digests::delete(app, admin, id).await.map(|()| None),
        _ => Err(posted.unknown()),
    }
}
