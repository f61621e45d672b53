//! The pages that change the organisation, and a person's own devices and tokens.

mod audit;
mod digests;
mod organisation;
mod people;
mod person;
mod prices;
mod seats;
mod teams;
mod tokens;

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;

use super::address::Address;
use super::parts::{Cell, Form, Html, Link, Notice, Page, Switch, Tone};
use super::visit::Visit;
use super::{page, page_with_forms};
use crate::server::org::Admin;
use crate::server::{App, Result};

pub fn router() -> Router<App> {
    Router::new()
        .route("/account", page_with_forms(tokens::account, tokens::act))
        .route("/settings", get(Redirect::to("/settings/people")))
        .route("/settings/people", page_with_forms(people::show, people::act))
        .route("/settings/people/one", page_with_forms(person::show, person::act))
        .route("/settings/teams", page_with_forms(teams::show, teams::act))
        .route("/settings/tokens", page_with_forms(tokens::everyone, tokens::act))
        .route("/settings/prices", page_with_forms(prices::show, prices::act))
        .route("/settings/seats", page_with_forms(seats::show, seats::act))
        .route("/settings/digests", page_with_forms(digests::show, digests::act))
        .route("/settings/organisation", page_with_forms(organisation::show, organisation::act))
        .route("/settings/audit", page(audit::show))
}

/// The start of every page of settings, which only an admin gets.
fn frame(visit: &Visit) -> Result<(Page, Admin)> {
    let tabs = [
        ("People", "/settings/people"),
        ("Teams", "/settings/teams"),
        ("Tokens", "/settings/tokens"),
        ("Prices", "/settings/prices"),
        ("Seats", "/settings/seats"),
        ("Digests", "/settings/digests"),
        ("Organisation", "/settings/organisation"),
        ("Audit log", "/settings/audit"),
    ];
    let links =
        tabs.map(|(label, path)| Link::new(label, path).current(visit.address.path.starts_with(path)));
    Ok((Page::new("Settings").with(Switch::new("Settings", links)), visit.caller.admin()?))
}

/// A row's actions: a link that fills the form named `form` with it, and a button that posts `delete`.
pub fn edit_or_delete(
    visit: &Visit,
    form: &str,
    delete: &'static str,
    id: impl ToString,
    name: &str,
) -> Cell {
    let mut address: Address = visit.address.at(&visit.address.path, |name| name != "edit");
    address.pairs.push(("edit".into(), format!("{form}-{}", id.to_string())));
    let button = Form::button(delete, "Delete", "id", id).confirm(format!("Delete {name}?"));
    Cell::of([Html::from(Cell::from("Edit").link(format!("{address}#{form}"))), button.into()])
}

/// The row whose Edit link was followed.
pub fn editing<'a, Row, Id: ToString>(
    visit: &Visit,
    form: &str,
    rows: &'a [Row],
    id: impl Fn(&Row) -> Id,
) -> Option<&'a Row> {
    let wanted = visit.address.get("edit")?.strip_prefix(form)?.strip_prefix('-')?;
    rows.iter().find(|row| id(row).to_string() == wanted)
}

/// Keeps the rows that hold the text of the page's `search`, in any case.
fn search<Row>(visit: &Visit, rows: &mut Vec<Row>, text: impl Fn(&Row) -> String) {
    if let Some(wanted) = visit.address.get("search").map(|wanted| wanted.trim().to_lowercase()) {
        rows.retain(|row| text(row).to_lowercase().contains(&wanted));
    }
}

fn secret(what: &str, secret: impl Into<String>) -> Notice {
    Notice::new(Tone::Good, &format!("{what}. Copy it now: it is not shown again")).copyable(secret)
}

pub fn signing_secret(made: Option<String>) -> Option<Notice> {
    made.map(|made| secret("Saved. The receiver can verify messages with this secret", made))
}
