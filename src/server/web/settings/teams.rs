use super::{edit_or_delete, editing, frame};
use crate::server::Result;
use crate::server::org::teams::{self, TeamChange};
use crate::server::web::address::Address;
use crate::server::web::parts::{Cell, Field, Form, Notice, Page, Posted, Table};
use crate::server::web::visit::Visit;

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let listed = visit.paging().list(teams::list(&visit.app, &admin).await?)?;
    let old = editing(&visit, "team", &listed.data, |team| team.name.clone());
    let fields = [
        Field::text("name", "Name").maybe(old.map(|old| &old.name)),
        Field::text("cost_centre", "Cost centre")
            .optional()
            .maybe(old.and_then(|old| old.cost_centre.as_ref())),
    ];
    let table = Table::of("Teams", &listed.data)
        .text("Name", |team| team.name.as_str())
        .text("Cost centre", |team| team.cost_centre.as_deref())
        .figure("Members", |team| {
            Cell::from(team.members).link(Address::new("/settings/people").with("search", &team.name))
        })
        .actions(|team| edit_or_delete(&visit, "team", "delete", &team.name, &team.name))
        .done()
        .note("Put people in teams on their own pages, or with a roster.")
        .empty("No teams yet.")
        .source(visit.source("/v1/teams", ()))
        .out_of(listed.totals.count)
        .pages(&visit.address, &listed);
    Ok(page
        .with(Form::saving("team", "a team", old.map(|old| &old.name), fields).keeping(&posted))
        .with(table))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin) = (&visit.app, &visit.caller.admin()?);
    match (posted.action.as_str(), posted.text("id")) {
        ("team", None) => drop(teams::create(app, admin, posted.read(&[])?).await?),
        ("team", Some(name)) => {
            let cost_centre = Some(posted.text("cost_centre").unwrap_or_default().into());
            teams::change(app, admin, name, TeamChange { cost_centre, ..posted.read(&["id"])? }).await?;
        }
        ("delete", Some(name)) => teams::delete(app, admin, name).await?,
        _ => return Err(posted.unknown()),
    }
    Ok(None)
}
