//! The usage that a page is about: its period and filters.

use jiff::SignedDuration;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::address::Address;
use super::colours::Colours;
use super::format;
use super::parts::{Cell, Source};
use super::period::{self, Days, PeriodChoice};
use super::visit::{PAGE_ROWS, Visit};
use crate::protocol::usage::{Dimension, UsagePage};
use crate::server::ledger::query::{self, Filter, Grouping};
use crate::server::paging::Paging;
use crate::server::{Error, Result};

pub struct View {
    pub visit: Visit,
    pub days: Days,
    pub filter: Filter,
    pub paging: Paging,
    pub colours: Colours,
}

/// Whether a parameter says which usage is meant, and so goes along from page to page.
pub fn selects_usage(name: &str) -> bool {
    period::PARAMETERS.contains(&name) || name == "timezone" || name.parse::<Dimension>().is_ok()
}

/// The page at `path`, about the same usage as `here` as far as it can be.
pub fn carried(here: &Address, path: &str) -> Address {
    use Dimension::{Harness, Project, Team, User};
    here.at(path, |name| match name.parse() {
        // A session's `user` is its owner, and a component's `harness` is not that of its usage.
        _ if here.path.starts_with("/sessions/") => false,
        Ok(Harness) if here.path == "/components" => false,
        Ok(dimension) if path == "/components" => [Team, User, Project].contains(&dimension),
        _ => selects_usage(name),
    })
}

/// The overview of one value.
pub fn narrowed(here: &Address, dimension: Dimension, value: &str) -> Address {
    if here.path == "/" { here.clone() } else { carried(here, "/") }.with(dimension.into(), value)
}

impl View {
    /// `Options` are the page's own parameters.
    pub async fn read<Options: DeserializeOwned + IntoParams>(visit: &Visit) -> Result<(Self, Options)> {
        let (options, choice, mut paging, mut filter): (Options, PeriodChoice, Paging, Filter) =
            visit.params()?;
        if filter.starting_at.is_some() || filter.ending_at.is_some() {
            return Err(Error::invalid("pages take their period as `from` and `to`, both inclusive dates"));
        }
        let days = Days::chosen(&choice, visit.now.with_time_zone(filter.zone(&visit.caller.organisation)?))?;
        (filter.starting_at, filter.ending_at) =
            (Some(days.first.to_string()), Some(days.day_after().to_string()));
        paging.limit.get_or_insert(PAGE_ROWS);
        let colours = Colours::load(&visit.app).await?;
        Ok((Self { visit: visit.clone(), days, filter, paging, colours }, options))
    }

    pub fn previous_filter(&self) -> Filter {
        let (start, end) = self.days.previous();
        self.filter.clone().between(start, end)
    }

    pub fn caption(&self) -> String {
        let zone = self.days.now.time_zone().iana_name().unwrap_or("UTC");
        format!("{} ({zone})", format::days(self.days.first, self.days.last))
    }

    pub fn caption_with_previous(&self) -> String {
        let (start, end) = self.days.previous();
        let date = |at| self.days.now.time_zone().to_datetime(at).date();
        let last = (end - SignedDuration::from_secs(1)).max(start);
        format!("{}, compared with {}", self.caption(), format::days(date(start), date(last)))
    }

    pub async fn usage(&self, grouping: &Grouping, paging: &Paging) -> Result<UsagePage> {
        query::usage(&self.visit.app, &self.visit.caller, &self.filter, grouping, paging).await
    }

    pub async fn all_usage(&self, filter: &Filter, grouping: &Grouping) -> Result<UsagePage> {
        query::all_usage(&self.visit.app, &self.visit.caller, filter, grouping).await
    }

    pub fn usage_source(&self, grouping: &Grouping) -> Source {
        self.visit.source("/v1/usage", (&self.filter, grouping))
    }

    /// Another page about the same usage.
    pub fn link(&self, path: &str) -> Address {
        carried(&self.visit.address, path)
    }

    /// A name that filters when clicked.
    pub fn name(&self, dimension: Dimension, value: Option<&str>) -> Cell {
        let value = value.unwrap_or_default();
        let cell =
            Cell::from(format::name(dimension, value)).link(narrowed(&self.visit.address, dimension, value));
        cell.colour(self.colours.fixed(dimension, value)).faint(value.is_empty())
    }
}

#[derive(serde::Deserialize, IntoParams)]
pub struct NoOptions {}
