//! Everyone in the organisation, and the ways to add more.

use strum::IntoEnumIterator;

use super::{frame, search, secret};
use crate::protocol::account::Role;
use crate::server::Result;
use crate::server::org::Admin;
use crate::server::org::roster::{self, RosterOptions, RosterOutcome};
use crate::server::org::users::{self, User, UserKind};
use crate::server::signin::invitations;
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::{Cell, Field, Form, Notice, Page, Posted, Search, Table, Tone};
use crate::server::web::visit::Visit;

/// Of a roster's changes, as many as are spelt out.
const CHANGES_SHOWN: usize = 40;

pub fn address(email: &str) -> Address {
    Address::new("/settings/people/one").with("email", email)
}

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let (mut all, invited) =
        tokio::try_join!(users::list(&visit.app, &admin), invitations::list(&visit.app, &admin))?;
    search(&visit, &mut all, |user| {
        format!(
            "{} {} {}",
            user.email,
            user.name.as_deref().unwrap_or_default(),
            user.team.as_deref().unwrap_or_default()
        )
    });
    let listed = visit.paging().list(all)?;
    let table = Table::of("People", &listed.data)
        .text("Email", |user| {
            Cell::from(user.email.as_str())
                .link(address(&user.email))
                .badge_if(user.kind == UserKind::Service, "service", Tone::Plain)
                .badge_if(user.deactivated_at.is_some(), "deactivated", Tone::Warning)
                .badge_if(
                    invited.iter().any(|invitation| invitation.user == user.email),
                    "invited",
                    Tone::Good,
                )
        })
        .text("Name", |user| user.name.as_deref())
        .text("Role", |user| format::sentence(user.role))
        .text("Team", |user| user.team.as_deref())
        .actions(|user| Cell::from("Manage").link(address(&user.email)))
        .done()
        .control(Search::new(&visit.address, "Name, email or team"))
        .empty("Nobody matches.")
        .source(visit.source("/v1/users", ()))
        .out_of(listed.totals.count)
        .pages(&visit.address, &listed);
    let add = Form::new("add", "Add and invite", fields(None)).title("Add a person").note(
        "You get a link to send them, which signs them in once. A service account gets tokens instead.",
    );
    Ok(page.with(add.keeping(&posted)).with(table).with(roster_form(&posted)))
}

pub fn fields(old: Option<&User>) -> [Field; 4] {
    let kind = old.filter(|old| old.kind == UserKind::Service).map(|_| "service");
    [
        Field::text("email", "Email").maybe(old.map(|old| &old.email)),
        Field::text("name", "Name").optional().maybe(old.and_then(|old| old.name.as_ref())),
        Field::select("role", "Role", Role::iter().map(|role| (role, format::sentence(role))))
            .maybe(old.map(|old| old.role)),
        Field::select("kind", "Kind", [("person", "Person"), ("service", "Service account")]).maybe(kind),
    ]
}

fn roster_form(posted: &Posted) -> Form {
    let fields = [
        Field::new("textarea", "roster", "CSV, or cells pasted from a spreadsheet")
            .hint("email,name,team,role"),
        Field::date("since", "In their teams since").optional(),
        Field::select("date_order", "03/04 means", [("day-first", "3 April"), ("month-first", "March 4")])
            .optional()
            .hint("As the file shows"),
        Field::select("dry_run", "Then", [("true", "Show what would change"), ("false", "Make the changes")]),
    ];
    let form = Form::new("roster", "Import", fields).title("Import a roster").keeping(posted);
    // After a preview, the same roster is ready to be applied.
    if posted.text("dry_run") == Some("true") { form.filled(posted) } else { form }
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin) = (&visit.app, &visit.caller.admin()?);
    match posted.action.as_str() {
        "add" => match users::create(app, admin, posted.read(&[])?).await? {
            User { kind: UserKind::Service, .. } => Ok(None),
            person => invite(&visit, admin, &person.email).await.map(Some),
        },
        "roster" => {
            let (text, options): (_, RosterOptions) =
                (posted.text("roster").unwrap_or_default(), posted.read(&["roster"])?);
            Ok(Some(describe(roster::import(app, admin, text.as_bytes(), options).await?)))
        }
        _ => Err(posted.unknown()),
    }
}

pub async fn invite(visit: &Visit, admin: &Admin, email: &str) -> Result<Notice> {
    let invitation = invitations::create(&visit.app, admin, email).await?;
    let until = format::time(invitation.expires_at, visit.now.time_zone());
    let link = format!("{}/{}", visit.origin, invitation.path.trim_start_matches('/'));
    Ok(secret(&format!("This link signs {} in once, until {until}", invitation.user), link))
}

fn describe(outcome: RosterOutcome) -> Notice {
    let text = format!(
        "Read {} and {} {}. People not listed are left as they are: {}",
        format::counted(outcome.lines as i64, "line"),
        if outcome.applied { "made" } else { "would make" },
        format::counted(outcome.changes.len() as i64, "change"),
        outcome.not_listed.len()
    );
    let changes = outcome.changes.iter().take(CHANGES_SHOWN);
    let changes = Vec::from_iter(
        changes.map(|change| format!("{}  {}", change.action, super::audit::detail(&change.detail))),
    );
    let notice = Notice::new(Tone::Good, &text);
    if changes.is_empty() { notice } else { notice.copyable(changes.join("\n")) }
}
