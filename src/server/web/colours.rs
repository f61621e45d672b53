//! Which colour of the stylesheet's palette a series gets.

use std::fmt;

use crate::protocol::Harness;
use crate::protocol::usage::Dimension;
use crate::server::ledger::query;
use crate::server::{App, Result};

const HUES: usize = 14;
const SHADES: usize = 3;

/// Written as the classes that select it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Colour {
    Numbered(usize),
    Grey,
}

impl fmt::Display for Colour {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbered(number) => write!(formatter, "c{} s{}", number % HUES, number / HUES % SHADES),
            Self::Grey => formatter.write_str("grey"),
        }
    }
}

/// Models are coloured in the order that the ledger met them, so no filter, period or newcomer changes one.
pub struct Colours(Vec<String>);

impl Colours {
    pub async fn load(app: &App) -> Result<Self> {
        query::model_names(app).await.map(Self)
    }

    pub fn model(&self, name: &str) -> Colour {
        self.0.iter().position(|known| known == name).map_or(Colour::Grey, Colour::Numbered)
    }

    /// For the dimensions whose values have a colour of their own.
    pub fn fixed(&self, dimension: Dimension, value: &str) -> Option<Colour> {
        match dimension {
            Dimension::Model => Some(self.model(value)),
            Dimension::Harness => {
                value.parse().ok().map(|harness: Harness| Colour::Numbered(harness as usize - 1))
            }
            _ => None,
        }
    }
}
