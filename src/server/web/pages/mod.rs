//! The pages that report.

mod breakdown;
pub mod budgets;
mod choices;
mod components;
pub mod coverage;
mod overview;
mod savings;
mod session;
mod sessions;
mod statement;
mod trend;
mod usage_tables;

use axum::Router;
use axum::routing::get;

use super::{page, page_with_forms};
use crate::protocol::usage::Dimension;
use crate::server::App;

pub fn router() -> Router<App> {
    use Dimension::{Agent, Branch, Command, Harness, Model, Project, Skill, Team, User};
    let breakdowns = [Team, User, Project, Model, Branch, Agent, Harness, Command, Skill];
    let router = breakdowns.into_iter().fold(Router::new(), |router, dimension| {
        router.route(&breakdown::path(dimension), page(move |visit| breakdown::show(visit, dimension)))
    });
    router
        .route("/", page(overview::show))
        .route("/choices/{dimension}", get(choices::list))
        .route("/sessions", page(sessions::show))
        .route("/sessions/{id}", get(session::show))
        .route("/components", page(components::show))
        .route("/statement", page_with_forms(statement::show, statement::act))
        .route("/budgets", page_with_forms(budgets::show, budgets::act))
        .route("/savings", page(savings::seats))
        .route("/savings/caching", page(savings::caching))
        .route("/savings/what-if", page(savings::what_if))
        .route("/coverage", page(coverage::show))
}
