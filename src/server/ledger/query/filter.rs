//! Which usage a caller asks about.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Period;
use crate::protocol::Harness;
use crate::protocol::usage::{Arrival, Billing, Dimension, PriceSource};
use crate::server::org::Organisation;
use crate::server::{Error, Result};

/// Different parameters must all match. One that is repeated matches any of its values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// An RFC 3339 instant, or a date in `timezone`. Absent: unbounded.
    #[param(example = "2026-12-01")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starting_at: Option<String>,
    /// Like `starting_at`, and exclusive.
    #[param(example = "2027-01-01")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending_at: Option<String>,
    /// An IANA name. Default: the organisation's.
    #[param(example = "Europe/Berlin")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// The model's name, the same through any gateway.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub model: Vec<String>,
    /// The model's id as the harness wrote it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recorded_model: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub provider: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub harness: Vec<Harness>,
    /// An email address.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub user: Vec<String>,
    /// The team its user was in at the time. Here and below, an empty value matches usage with none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub team: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub project: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub branch: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skill: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub billing: Vec<Billing>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub price_source: Vec<PriceSource>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arrival: Vec<Arrival>,
}

impl Filter {
    pub fn between(self, start: Timestamp, end: Timestamp) -> Self {
        Self { starting_at: Some(start.to_string()), ending_at: Some(end.to_string()), ..self }
    }

    pub fn zone(&self, organisation: &Organisation) -> Result<TimeZone> {
        let Some(name) = &self.timezone else { return organisation.zone() };
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        zone.ok_or_else(|| {
            Error::Invalid(format!("`timezone`: `{name}` is not an IANA name such as Europe/Berlin"))
        })
    }

    pub fn period(&self, zone: &TimeZone) -> Result<Period> {
        let bound =
            |name, text: &Option<String>| text.as_deref().map(|text| instant(name, text, zone)).transpose();
        let (start, end) = (bound("starting_at", &self.starting_at)?, bound("ending_at", &self.ending_at)?);
        if start.zip(end).is_some_and(|(start, end)| end < start) {
            return Err(Error::invalid("`ending_at` is before `starting_at`"));
        }
        Ok(Period::new(start, end))
    }

    /// The values asked for in one dimension, as its rows spell them.
    pub fn values(&self, dimension: Dimension) -> Vec<String> {
        fn spelt(values: &[impl ToString]) -> Vec<String> {
            values.iter().map(ToString::to_string).collect()
        }
        match dimension {
            Dimension::Model => spelt(&self.model),
            Dimension::RecordedModel => spelt(&self.recorded_model),
            Dimension::Provider => spelt(&self.provider),
            Dimension::Harness => spelt(&self.harness),
            Dimension::User => self.user.iter().map(|email| email.trim().to_lowercase()).collect(),
            Dimension::Team => spelt(&self.team),
            Dimension::Project => spelt(&self.project),
            Dimension::Branch => spelt(&self.branch),
            Dimension::Agent => spelt(&self.agent),
            Dimension::Command => spelt(&self.command),
            Dimension::Skill => spelt(&self.skill),
            Dimension::Billing => spelt(&self.billing),
            Dimension::PriceSource => spelt(&self.price_source),
            Dimension::Arrival => spelt(&self.arrival),
        }
    }
}

pub fn instant(name: &str, text: &str, zone: &TimeZone) -> Result<Timestamp> {
    // An unescaped `+` in an address arrives as a space.
    let exact = text.parse().or_else(|_| text.replace(' ', "+").parse()).ok();
    // A year of fewer digits would be in antiquity, and so select everything.
    let date = Date::strptime("%Y-%m-%d", text).ok();
    let midnight =
        || date.filter(|_| text.find('-') == Some(4))?.to_zoned(zone.clone()).ok().map(|day| day.timestamp());
    exact.or_else(midnight).ok_or_else(|| {
        Error::Invalid(format!(
            "`{name}`: `{text}` is neither a date (2026-12-01) nor an instant (2026-12-01T09:00:00Z)"
        ))
    })
}
