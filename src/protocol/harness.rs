use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, FromRepr, IntoStaticStr};

/// A coding agent whose records tollbook reads.
// The numbers are stored: never reuse one.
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
    FromRepr,
    IntoStaticStr,
)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[repr(i16)]
pub enum Harness {
    Opencode = 1,
    Claude = 2,
    Codex = 3,
    Copilot = 4,
    Cursor = 5,
}

impl Harness {
    pub fn label(self) -> &'static str {
        match self {
            Self::Opencode => "OpenCode",
            Self::Claude => "Claude Code",
            Self::Codex => "Codex CLI",
            Self::Copilot => "Copilot CLI",
            Self::Cursor => "Cursor",
        }
    }

    /// Whether its own files say how many tokens a session used.
    pub fn records_tokens(self) -> bool {
        match self {
            Self::Opencode | Self::Claude | Self::Codex | Self::Copilot => true,
            Self::Cursor => false,
        }
    }
}

/// The harness that a component is shown under: its only one, or `both` when it has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
pub enum ComponentHarness {
    One(Harness),
    Both,
}

impl ComponentHarness {
    pub fn of(harnesses: &[Harness]) -> Self {
        match harnesses {
            [only] => Self::One(*only),
            _ => Self::Both,
        }
    }

    /// What a filter offers to choose from. `both` is accepted but never offered.
    pub fn facets() -> impl Iterator<Item = Self> {
        <Harness as strum::IntoEnumIterator>::iter().map(Self::One)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::One(harness) => harness.label(),
            Self::Both => "Multiple harnesses",
        }
    }
}

impl From<ComponentHarness> for &'static str {
    fn from(harness: ComponentHarness) -> Self {
        match harness {
            ComponentHarness::One(harness) => harness.into(),
            ComponentHarness::Both => "both",
        }
    }
}

impl TryFrom<String> for ComponentHarness {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Self::facets()
            .chain([Self::Both])
            .find(|harness| <&str>::from(*harness) == name)
            .ok_or_else(|| format!("unknown harness `{name}`"))
    }
}

#[cfg(feature = "server")]
impl utoipa::PartialSchema for ComponentHarness {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        utoipa::openapi::ObjectBuilder::new()
            .schema_type(utoipa::openapi::Type::String)
            .description(Some("A harness, or `both` for a component found or used under several."))
            .enum_values(Some(Self::facets().chain([Self::Both]).map(<&str>::from)))
            .into()
    }
}

#[cfg(feature = "server")]
impl utoipa::ToSchema for ComponentHarness {}
