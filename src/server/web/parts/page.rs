//! The frame around every page.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::{Html, Link, Notice, Tone};
use crate::server::org::Scope;
use crate::server::web::address::Address;
use crate::server::web::view::carried;
use crate::server::web::visit::Visit;
use crate::server::web::{assets, guard};
use crate::server::{App, Error};

#[derive(Default)]
pub struct Page {
    title: String,
    caption: Option<String>,
    back: Option<Link>,
    blocks: Vec<Html>,
    status: StatusCode,
}

#[derive(Template)]
#[template(path = "page.html", whitespace = "minimize")]
struct Frame<'a> {
    page: Page,
    demo: bool,
    /// Absent before signing in.
    visit: Option<&'a Visit>,
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<div class="row">{% for block in self.0 %}{{ block }}{% endfor %}</div>"#
)]
struct Row(Vec<Html>);

impl Page {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub fn failed(error: &Error) -> Self {
        let problem = error.problem();
        let title = match problem.status {
            403 => "Not allowed",
            404 => "Not found",
            400..500 => "That did not work",
            _ => "Something went wrong",
        };
        let notice = Notice::new(Tone::Bad, &problem.detail).link("Go to the overview", "/");
        Self::new(title).with(notice).status(problem.status)
    }

    /// Says above the page why what was asked of it was not done.
    pub fn refused(self, error: &Error) -> Self {
        let problem = error.problem();
        self.with_first(Notice::new(Tone::Bad, &problem.detail)).status(problem.status)
    }

    fn status(self, status: u16) -> Self {
        Self { status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), ..self }
    }

    pub fn caption(self, caption: impl Into<String>) -> Self {
        Self { caption: Some(caption.into()), ..self }
    }

    pub fn back(self, label: &str, href: impl ToString) -> Self {
        Self { back: Some(Link::new(label, href)), ..self }
    }

    pub fn with(self, block: impl Into<Html>) -> Self {
        self.with_all([block])
    }

    pub fn with_all(mut self, blocks: impl IntoIterator<Item = impl Into<Html>>) -> Self {
        self.blocks.extend(blocks.into_iter().map(Into::into));
        self
    }

    pub fn with_first(mut self, block: impl Into<Html>) -> Self {
        self.blocks.insert(0, block.into());
        self
    }

    /// Side by side, where there is room.
    pub fn with_row(self, blocks: impl IntoIterator<Item = impl Into<Html>>) -> Self {
        self.with(Row(blocks.into_iter().map(Into::into).collect()))
    }

    pub fn respond(self, app: &App, visit: Option<&Visit>) -> Response {
        let status = self.status;
        let frame = Frame { page: self, demo: app.settings.demo, visit };
        (status, guard::PAGE_HEADERS, axum::response::Html(frame.to_string())).into_response()
    }
}

/// The sections, in groups, each with the path of its icon.
fn navigation(visit: &Visit) -> [Vec<(Link, &'static str)>; 3] {
    let here = &visit.address;
    let section = |label: &str, path: &str, about_usage: bool, icon| {
        let address = if about_usage { carried(here, path) } else { Address::new(path) };
        (Link::new(label, address).current(here.path.split('/').nth(1) == path.split('/').nth(1)), icon)
    };
    let mut groups = [
        vec![
            section("Overview", "/", true, "M3 13V8M8 13V3M13 13V6"),
            section("Teams", "/teams", true, "M6 2h4v4H6zM2 10h4v4H2zM10 10h4v4h-4zM8 6v2M4 10V8h8v2"),
            section("People", "/people", true, "M8 2a2.75 2.75 0 1 0 .01 0M2.5 14c.5-5 10.5-5 11 0"),
            section("Projects", "/projects", true, "M2 3.5h4l1.5 2H14V13H2z"),
            section(
                "Models",
                "/models",
                true,
                "M8 1.5l5.5 3v7L8 14.5l-5.5-3v-7zM2.5 4.5L8 7.5l5.5-3M8 7.5v7",
            ),
            section("Sessions", "/sessions", true, "M2 3h12v10H2zM5 6.5L7 8l-2 1.5M9 10h2"),
            section(
                "Components",
                "/components",
                true,
                "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM11.5 9.5v4M9.5 11.5h4",
            ),
        ],
        vec![
            section(
                "Statement",
                "/statement",
                false,
                "M3.5 2h9v12l-2.25-1L8 14l-2.25-1-2.25 1zM6 5.5h4M6 8.5h4",
            ),
            section("Budgets", "/budgets", false, "M3 12.5a6 6 0 1 1 10 0M8 9.5l2.5-3"),
            section("Savings", "/savings", false, "M2 4l4.5 4.5L9 6l5 5M14 7.5V11h-3.5"),
            section("Coverage", "/coverage", false, "M8 2a6 6 0 1 0 .01 0M5.5 8l2 2 3-3.5"),
        ],
        vec![section("Your devices", "/account", false, "M3 3.5h10V11H3zM1.5 13h13")],
    ];
    if visit.caller.may(Scope::Manage) {
        groups[2].push(section("Settings", "/settings/people", false, "M2 5h12M2 11h12M6 3v4M10.5 9v4"));
    }
    groups[1].retain(|(link, _)| link.href != "/statement" || visit.caller.may(Scope::ReadAll));
    groups
}
