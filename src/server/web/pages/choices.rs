//! The values that a filter's menu offers, dearest first.

use askama::Template;
use axum::extract::Path;
use axum::response::Html;

use crate::protocol::usage::Dimension;
use crate::server::ledger::query::Grouping;
use crate::server::paging::{MAX_LIMIT, Paging};
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::parts::Link;
use crate::server::web::view::{NoOptions, View, carried};
use crate::server::web::visit::Visit;
use crate::server::{Result, signin};

#[derive(Template)]
#[template(path = "choices.html")]
struct Choices(Vec<(Link, String)>);

/// `for` is the page that the menu is on.
pub async fn list(visit: Visit, Path(dimension): Path<Dimension>) -> Result<Html<String>> {
    let target = signin::local_path(visit.address.get("for").unwrap_or("/"));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let (page, name) = (Address::parse(path, query), <&str>::from(dimension));
    let (view, NoOptions {}) = View::read(&visit.at(carried(&page, "/").without(&[name]))).await?;
    let rows = view.usage(&Grouping::by([dimension]).dearest_first(), &Paging::first(MAX_LIMIT)).await?.data;
    let choices = rows.iter().map(|row| {
        let value = row.get(dimension).unwrap_or_default();
        let link = Link::new(format::name(dimension, value), page.toggled(name, value));
        (link.current(page.values(name).any(|chosen| chosen == value)), row.measures.cost_usd.rounded())
    });
    Ok(Html(Choices(choices.collect()).to_string()))
}
