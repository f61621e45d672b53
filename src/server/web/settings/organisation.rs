//! The organisation itself, its price catalogue, and repairs of the ledger.

use super::frame;
use crate::server::Result;
use crate::server::finance::catalogue;
use crate::server::org::organisation::{self, OrganisationChange};
use crate::server::org::repairs;
use crate::server::web::format;
use crate::server::web::parts::{Field, Form, Notice, Page, Posted, Tone};
use crate::server::web::visit::Visit;

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let (held, catalogue) = (&admin.organisation, catalogue::show(&visit.app, &admin).await?);
    let fields = [
        Field::text("name", "Name").value(&held.name),
        Field::text("timezone", "Time zone").hint("Europe/Berlin").value(&held.timezone),
        Field::new("textarea", "remotes", "Projects that uploaders may send")
            .optional()
            .hint("All. To narrow, one a line: github.com/acme")
            .value(held.remotes.join("\n")),
    ];
    let details = Form::new("details", "Save", fields)
        .title("Organisation")
        .note("Days, months and memberships begin at the time zone's midnights.");

    let origin = catalogue
        .loaded_at
        .map_or("built into the server".into(), |at| format!("loaded {}", format::ago(at)));
    let newer = Form::new(
        "catalogue",
        "Load",
        [Field::new("url", "url", "Address of a newer one").maybe(catalogue.url)],
    )
    .title("Price catalogue")
    .note(format!(
        "{}, {origin}. A newer one prices only what has no price yet.",
        format::counted(catalogue.models as i64, "model")
    ));

    let fields = [
        Field::select(
            "action",
            "Action",
            [("void", "Void"), ("unvoid", "Count again"), ("reassign", "Reassign")],
        ),
        Field::text("user", "Person's email").optional(),
        Field::text("device", "Device id").optional(),
        Field::text("project", "Project").optional(),
        Field::date("starting_at", "From").optional(),
        Field::date("ending_at", "Ends before").optional(),
        Field::text("to_user", "Reassign to").optional(),
    ];
    let repair = Form::new("repair", "Repair", fields)
        .title("Repair the ledger")
        .note("Stops counting the requests that match, counts them again, or gives them to someone else.")
        .confirm("Change every request that matches?");
    Ok(page.with_all([details, newer, repair].map(|form| form.keeping(&posted))))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin) = (&visit.app, &visit.caller.admin()?);
    match posted.action.as_str() {
        "details" => {
            let remotes = Some(posted.items("remotes").map(Into::into).collect());
            organisation::change(app, admin, OrganisationChange { remotes, ..posted.read(&["remotes"])? })
                .await?;
        }
        "catalogue" => drop(catalogue::fetch(app, admin, posted.required("url")?).await?),
        "repair" => {
            let changed = repairs::run(app, admin, posted.read(&[])?).await?.rows;
            return Ok(Some(Notice::new(
                Tone::Good,
                &format!("Changed {}", format::counted(changed as i64, "row")),
            )));
        }
        _ => return Err(posted.unknown()),
    }
    Ok(None)
}
