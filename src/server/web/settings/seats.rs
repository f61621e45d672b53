use strum::IntoEnumIterator;

use super::prices::{any, date_columns, date_fields, provider_field};
use super::{edit_or_delete, editing, frame};
use crate::protocol::Harness;
use crate::server::Result;
use crate::server::finance::seats;
use crate::server::web::parts::{Field, Form, Notice, Page, Posted, Table};
use crate::server::web::visit::Visit;

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let listed = visit.paging().list(seats::list(&visit.app, &admin).await?)?;
    let old = editing(&visit, "seat", &listed.data, |seat| seat.id);
    let harnesses = Harness::iter().map(|harness| (harness, harness.label()));
    let fields = [
        Field::text("user", "Person's email").maybe(old.map(|old| &old.user)),
        Field::text("plan", "Plan").hint("Claude Max").maybe(old.map(|old| &old.plan)),
        Field::text("usd_per_month", "USD a month").maybe(old.map(|old| old.usd_per_month)),
        Field::select("harness", "Harness", harnesses)
            .optional()
            .hint("Any")
            .maybe(old.and_then(|old| old.harness)),
        provider_field(old.map(|old| &old.provider)),
    ];
    let fields = fields.into_iter().chain(date_fields(&visit, old.map(|old| (old.since, old.until))));
    let form = Form::saving("seat", "a seat", old.map(|old| old.id), fields)
        .note("A seat covers its holder's requests through a harness, a provider or both. Those then cost nothing by the token.");
    let columns = Table::of("Seats", &listed.data)
        .text("Person", |seat| seat.user.as_str())
        .text("Plan", |seat| seat.plan.as_str())
        .figure("A month", |seat| seat.usd_per_month)
        .text("Harness", |seat| any(seat.harness.map(Harness::label)))
        .text("Provider", |seat| any(seat.provider.as_deref()));
    let table = date_columns(columns, |seat| (seat.since, seat.until))
        .actions(|seat| edit_or_delete(&visit, "seat", "delete", seat.id, "this seat, and its past fees"))
        .done()
        .empty("No seats yet.")
        .source(visit.source("/v1/seats", ()))
        .out_of(listed.totals.count)
        .pages(&visit.address, &listed);
    Ok(page.with(form.keeping(&posted)).with(table))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin) = (&visit.app, &visit.caller.admin()?);
    match (posted.action.as_str(), posted.optional("id")?) {
        ("seat", None) => drop(seats::create(app, admin, posted.read(&[])?).await?),
        ("seat", Some(id)) => drop(seats::replace(app, admin, id, posted.read(&[])?).await?),
        ("delete", Some(id)) => seats::delete(app, admin, id).await?,
        _ => return Err(posted.unknown()),
    }
    Ok(None)
}
