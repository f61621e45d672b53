//! What `GET /v1/usage` answers.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, FromRepr, IntoStaticStr};

use super::{Money, Page};

pub type UsagePage = Page<UsageRow, Measures>;

/// Something that usage can be grouped and filtered by.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
    clap::ValueEnum,
)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Dimension {
    Model,
    RecordedModel,
    Provider,
    Harness,
    User,
    Team,
    Project,
    Branch,
    Agent,
    Command,
    Skill,
    Billing,
    PriceSource,
    /// `on_time`, or `late` for what arrived after its month was closed.
    Arrival,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub enum BucketWidth {
    #[serde(rename = "1h")]
    #[strum(serialize = "1h")]
    Hour,
    #[serde(rename = "1d")]
    #[strum(serialize = "1d")]
    Day,
    /// From Monday.
    #[serde(rename = "1w")]
    #[strum(serialize = "1w")]
    Week,
    #[serde(rename = "1mo")]
    #[strum(serialize = "1mo")]
    Month,
}

/// Declares an enum that is stored by number and shown by its snake-case name.
macro_rules! stored_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $number:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[derive(Display, EnumIter, EnumString, FromRepr, IntoStaticStr)]
        #[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        #[repr(i16)]
        pub enum $name { $($(#[$variant_doc])* $variant = $number,)* }
    };
}

stored_enum! {
    /// Whether a request is paid for by the token or covered by a seat.
    Billing {
        #[default]
        Metered = 0,
        Subscription = 1,
    }
}

stored_enum! {
    /// Where a request's cost comes from.
    PriceSource {
        #[default]
        Unpriced = 0,
        /// The harness's own figure.
        Harness = 1,
        Catalogue = 2,
        /// The organisation's own price or discount.
        Contract = 3,
    }
}

stored_enum! {
    /// Whether a request arrived before its month was closed.
    Arrival {
        #[default]
        OnTime = 0,
        Late = 1,
    }
}

/// Sums over some requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Measures {
    /// Those with tokens.
    pub requests: i64,
    pub uncached_input_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    /// Reasoning included.
    pub output_tokens: i64,
    pub reasoning_tokens: i64,
    pub total_tokens: i64,
    /// Requests with no known price, which add nothing to the costs.
    pub unpriced_requests: i64,
    /// What the organisation pays by the token: contract prices applied, nothing for what a seat covers.
    pub cost_usd: Money,
    /// The same requests at list price.
    pub list_cost_usd: Money,
}

impl AddAssign<&Self> for Measures {
    fn add_assign(&mut self, other: &Self) {
        self.requests += other.requests;
        self.uncached_input_tokens += other.uncached_input_tokens;
        self.cache_read_tokens += other.cache_read_tokens;
        self.cache_write_tokens += other.cache_write_tokens;
        self.output_tokens += other.output_tokens;
        self.reasoning_tokens += other.reasoning_tokens;
        self.total_tokens += other.total_tokens;
        self.unpriced_requests += other.unpriced_requests;
        self.cost_usd += other.cost_usd;
        self.list_cost_usd += other.list_cost_usd;
    }
}

/// One bucket of one group. On the wire it is flat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starting_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending_at: Option<Timestamp>,
    // Before `dimensions`, which takes whatever fields are left.
    #[serde(flatten)]
    pub measures: Measures,
    #[serde(flatten)]
    pub dimensions: BTreeMap<Dimension, Option<String>>,
}

impl UsageRow {
    pub fn get(&self, dimension: Dimension) -> Option<&str> {
        self.dimensions.get(&dimension)?.as_deref()
    }
}

#[cfg(feature = "server")]
impl utoipa::PartialSchema for UsageRow {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        use utoipa::openapi::{AllOfBuilder, KnownFormat, ObjectBuilder, Ref, SchemaFormat, Type};

        let format = SchemaFormat::KnownFormat(KnownFormat::DateTime);
        let instant = || ObjectBuilder::new().schema_type(Type::String).format(Some(format.clone()));
        let name = || {
            ObjectBuilder::new().schema_type(
                [Type::String, Type::Null].into_iter().collect::<utoipa::openapi::schema::SchemaType>(),
            )
        };
        let edges = ObjectBuilder::new().property("starting_at", instant()).property("ending_at", instant());
        let keys = <Dimension as strum::IntoEnumIterator>::iter()
            .fold(edges, |keys, dimension| keys.property(dimension.to_string(), name()));
        AllOfBuilder::new()
            .description(Some("One bucket of one group. Only the dimensions in `group_by` are present."))
            .item(keys)
            .item(Ref::from_schema_name("Measures"))
            .into()
    }
}

#[cfg(feature = "server")]
impl utoipa::ToSchema for UsageRow {}
