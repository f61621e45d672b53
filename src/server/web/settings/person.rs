//! One person: their role, teams, devices and access.

use super::{frame, people};
use crate::server::Result;
use crate::server::org::coverage::{self, Audience};
use crate::server::org::erasure;
use crate::server::org::memberships::{self, MembershipChange, MembershipFilter};
use crate::server::org::users::{self, UserChange, UserKind};
use crate::server::signin::invitations;
use crate::server::web::address::Address;
use crate::server::web::pages::coverage::{audience_params, device_columns};
use crate::server::web::parts::{Cell, Field, Form, Notice, Page, Posted, Table, Tone};
use crate::server::web::settings::{edit_or_delete, editing};
use crate::server::web::visit::Visit;

pub async fn show(visit: Visit, posted: Posted) -> Result<Page> {
    let (page, admin) = frame(&visit)?;
    let (app, email) = (&visit.app, visit.address.get("email").unwrap_or_default());
    let user = match users::get(app, &admin, email).await {
        // They were erased or given another address a moment ago, and the notice says so.
        Err(_) if !posted.action.is_empty() => return Ok(page),
        user => user?,
    };
    let theirs = MembershipFilter { user: Some(user.email.clone()), ..MembershipFilter::default() };
    let audience = Audience { user: vec![user.email.clone()], ..Audience::default() };
    let (teams, devices, invited) = tokio::try_join!(
        memberships::list(app, &admin, &theirs),
        coverage::devices(app, &admin, &audience),
        invitations::list(app, &admin),
    )?;

    let details = Form::new("details", "Save", people::fields(Some(&user))).title(&user.email);
    let team_table = Table::of("Teams", &teams)
        .text("Team", |row| row.team.as_str())
        .text("From", |row| row.since)
        .text("Ends before", |row| row.until)
        .actions(|row| edit_or_delete(&visit, "membership", "leave", row.id, "this membership"))
        .done()
        .empty("In no team yet.")
        .source(visit.source("/v1/memberships", serde_json::json!({ "user": user.email })));
    let old = editing(&visit, "membership", &teams, |row| row.id);
    let fields = [
        Field::text("team", "Team").maybe(old.map(|old| &old.team)),
        Field::date("since", "From").value(old.map_or(visit.now.date(), |old| old.since)),
        Field::date("until", "Ends before").optional().maybe(old.and_then(|old| old.until)),
    ];
    let membership = Form::saving("membership", "a membership", old.map(|old| old.id), fields)
        .note("A new one ends the one before it. Earlier usage stays with the earlier team.");
    let device_table = device_columns(Table::of("Devices", &devices))
        .actions(|row| {
            Cell::of([Form::button("forget", "Forget", "device", row.id)
                .confirm("Forget this device? Its usage stays.")])
        })
        .done()
        .empty("No device has pushed yet.")
        .source(visit.source("/v1/coverage/devices", audience_params(&audience)));

    let button = |action, label| Form::button(action, label, "email", &user.email);
    let active = user.deactivated_at.is_none();
    let access = [
        (
            active && user.kind == UserKind::Person,
            "Make a link that signs them in once.",
            button("invite", "Invite"),
        ),
        (
            invited.iter().any(|one| one.user == user.email),
            "Stop the link that they were sent.",
            button("withdraw", "Withdraw"),
        ),
        (
            active,
            "Stop their tokens at once. Their spend stays.",
            button("deactivate", "Deactivate").confirm("Deactivate them?"),
        ),
        (!active && !user.erased, "Let them sign in and push again.", button("reactivate", "Reactivate")),
        (
            !user.erased,
            "Remove their name and address for good. Their spend stays.",
            button("erase", "Erase").confirm("Erase them? This cannot be undone."),
        ),
    ];
    let access = Vec::from_iter(access.into_iter().filter(|(offered, ..)| *offered));
    let access =
        Table::of("Access", &access).prose("To", |row| row.1).actions(|row| Cell::of([row.2.clone()])).done();
    Ok(page
        .with(details.keeping(&posted))
        .with(team_table)
        .with(membership.keeping(&posted))
        .with(device_table)
        .with(access.link("Their usage", Address::new("/").with("user", &user.email))))
}

pub async fn act(visit: Visit, posted: Posted) -> Result<Option<Notice>> {
    let (app, admin, email) =
        (&visit.app, &visit.caller.admin()?, visit.address.get("email").unwrap_or_default());
    match (posted.action.as_str(), posted.optional("id")?) {
        ("details", _) => {
            let name = Some(posted.text("name").unwrap_or_default().into());
            let user = users::change(app, admin, email, UserChange { name, ..posted.read(&[])? }).await?;
            let moved = Notice::new(Tone::Good, "Saved under the new address")
                .link(&user.email, people::address(&user.email));
            return Ok((user.email != email).then_some(moved));
        }
        ("membership", None) => {
            let (team, since, until) =
                (posted.required("team")?, posted.required("since")?, posted.optional("until")?);
            memberships::create(
                app,
                admin,
                memberships::NewMembership { user: email.into(), team, since, until },
            )
            .await?;
        }
        ("membership", Some(id)) => {
            let change =
                MembershipChange { until: Some(posted.optional("until")?), ..posted.read(&["id", "until"])? };
            memberships::change(app, admin, id, change).await?;
        }
        ("leave", Some(id)) => memberships::delete(app, admin, id).await?,
        ("forget", _) => coverage::forget_device(app, admin, email, posted.required("device")?).await?,
        ("invite", _) => return people::invite(&visit, admin, email).await.map(Some),
        ("withdraw", _) => invitations::withdraw(app, admin, email).await?,
        ("deactivate", _) => drop(users::deactivate(app, admin, email).await?),
        ("reactivate", _) => drop(users::reactivate(app, admin, email).await?),
        ("erase", _) => {
            let erased = erasure::erase(app, admin, email).await?;
            return Ok(Some(Notice::new(
                Tone::Good,
                &format!("Erased. Their spend is now under {}", erased.email),
            )));
        }
        _ => return Err(posted.unknown()),
    }
    Ok(None)
}
