//! The filter row, and the switches between ways to show one thing. Every choice is a link.

use askama::Template;
use strum::IntoEnumIterator;

use crate::protocol::usage::Dimension;
use crate::server::org::Scope;
use crate::server::web::address::Address;
use crate::server::web::format;
use crate::server::web::period::{self, Days, Preset};
use crate::server::web::view::{View, selects_usage};

#[derive(Clone)]
pub struct Link {
    pub label: String,
    pub href: String,
    pub current: bool,
}

impl Link {
    pub fn new(label: impl Into<String>, href: impl ToString) -> Self {
        Self { label: label.into(), href: href.to_string(), current: false }
    }

    pub fn current(self, current: bool) -> Self {
        Self { current, ..self }
    }
}

#[derive(Template)]
#[template(path = "switch.html", whitespace = "minimize")]
pub struct Switch {
    label: &'static str,
    links: Vec<Link>,
}

impl Switch {
    pub fn new(label: &'static str, links: impl IntoIterator<Item = Link>) -> Self {
        Self { label, links: links.into_iter().collect() }
    }

    /// Between the values of one parameter.
    pub fn between<T: ToString + PartialEq + Copy>(
        here: &Address,
        name: &'static str,
        chosen: T,
        values: impl IntoIterator<Item = T>,
        label: impl Fn(T) -> String,
    ) -> Self {
        let link = |value| Link::new(label(value), here.with(name, value)).current(value == chosen);
        Self::new(name, values.into_iter().map(link))
    }
}

#[derive(Template)]
#[template(path = "search.html", whitespace = "minimize")]
pub struct Search {
    here: Address,
    what: &'static str,
}

impl Search {
    pub fn new(here: &Address, what: &'static str) -> Self {
        Self { here: here.clone(), what }
    }
}

struct Menu {
    dimension: Dimension,
    chosen: Option<String>,
    /// Where the script gets the values, when the menu is opened.
    choices: Address,
}

#[derive(Template)]
#[template(path = "filters.html", whitespace = "minimize")]
pub struct Filters {
    here: Address,
    days: Days,
    menus: Vec<Menu>,
    search: Option<Search>,
}

impl Filters {
    pub fn new(view: &View) -> Self {
        use Dimension::{Harness, Model, Project, Team, User};
        Self::offering(view, &[Team, User, Project, Model, Harness])
    }

    /// Other dimensions get a menu while they are filtered by.
    pub fn offering(view: &View, offered: &[Dimension]) -> Self {
        let here = view.visit.address.without(&[]);
        let sees_others =
            [Scope::ReadTeam, Scope::ReadAll].into_iter().any(|scope| view.visit.caller.may(scope));
        let others = Dimension::iter().filter(|dimension| !offered.contains(dimension));
        let menu = |dimension: Dimension| {
            let chosen = match &view.filter.values(dimension)[..] {
                [] => None,
                [only] => Some(format::name(dimension, only)),
                several => Some(format!("{} chosen", several.len())),
            };
            let useful = sees_others || !matches!(dimension, Dimension::Team | Dimension::User);
            let choices = Address::new(&format!("/choices/{dimension}")).with("for", &here);
            (chosen.is_some() || useful && offered.contains(&dimension)).then_some(Menu {
                dimension,
                chosen,
                choices,
            })
        };
        let menus = offered.iter().copied().chain(others).filter_map(menu).collect();
        Self { days: view.days.clone(), menus, search: None, here }
    }

    pub fn searching(self, what: &'static str) -> Self {
        Self { search: Some(Search::new(&self.here, what)), ..self }
    }

    fn period(&self) -> String {
        self.days
            .preset
            .map_or_else(|| format::days(self.days.first, self.days.last), |preset| preset.label().into())
    }

    fn undated(&self) -> Address {
        self.here.without(&period::PARAMETERS)
    }

    fn presets(&self) -> Vec<Link> {
        let link = |preset: Preset| {
            Link::new(preset.label(), self.undated().with("period", preset))
                .current(self.days.preset == Some(preset))
        };
        Preset::iter().map(link).collect()
    }

    fn cleared(&self) -> Option<Address> {
        let kept =
            |name: &str| period::PARAMETERS.contains(&name) || !selects_usage(name) && name != "search";
        Some(self.here.at(&self.here.path, kept)).filter(|cleared| *cleared != self.here)
    }
}
