//! Paging and sorting, the same for every list.

use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Error, Result};
use crate::protocol::Page;

const DEFAULT_LIMIT: u32 = 1_000;
pub const MAX_LIMIT: u32 = 10_000;

/// A page of things that have no sums.
pub type List<Row> = Page<Row, Count>;

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Count {
    pub count: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// Rows in a page. Default: 1,000.
    #[param(minimum = 1, maximum = 10_000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// The previous answer's `next_page`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<String>,
    #[serde(skip)]
    pub is_unlimited: bool,
}

impl Paging {
    pub fn first(limit: u32) -> Self {
        Self { limit: Some(limit), ..Self::default() }
    }

    /// Every row at once. Between two pages a write could move a row from one to the other.
    pub fn unlimited() -> Self {
        Self { is_unlimited: true, ..Self::default() }
    }

    pub fn window(&self) -> Result<Window> {
        if self.is_unlimited {
            return Ok(Window::ALL);
        }
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Error::Invalid(format!("`limit` must be from 1 to {MAX_LIMIT}")));
        }
        let decode = |page: &str| BASE64_URL_SAFE_NO_PAD.decode(page).ok()?.try_into().ok();
        let offset = self.page.as_deref().map_or(Some([0; 4]), decode).map(u32::from_be_bytes);
        let offset =
            offset.ok_or_else(|| Error::invalid("`page` must be an earlier answer's `next_page`"))?;
        Ok(Window { offset: offset.into(), limit: limit.into() })
    }

    /// One page of a list that is already in memory.
    pub fn list<Row>(&self, rows: Vec<Row>) -> Result<List<Row>> {
        let count = rows.len() as i64;
        Ok(self.window()?.cut(rows, Count { count }))
    }
}

#[derive(Clone, Copy)]
pub struct Window {
    pub offset: i64,
    pub limit: i64,
}

impl Window {
    pub const ALL: Self = Self { offset: 0, limit: u32::MAX as i64 };

    /// `data` is this window's rows, out of `count`.
    pub fn page<Row, Totals>(self, data: Vec<Row>, count: i64, totals: Totals) -> Page<Row, Totals> {
        let next = u32::try_from(self.offset + self.limit).ok().filter(|next| i64::from(*next) < count);
        let next_page = next.map(|next| BASE64_URL_SAFE_NO_PAD.encode(next.to_be_bytes()));
        Page { data, totals, has_more: next_page.is_some(), next_page }
    }

    pub fn cut<Row, Totals>(self, all: Vec<Row>, totals: Totals) -> Page<Row, Totals> {
        let count = all.len() as i64;
        self.page(
            all.into_iter().skip(self.offset as usize).take(self.limit as usize).collect(),
            count,
            totals,
        )
    }
}

/// A `sort` parameter: a field's name, with `-` before it for largest first.
#[derive(Clone, Copy)]
pub struct Sort<Field> {
    pub field: Field,
    pub descending: bool,
}

impl<Field: FromStr> Sort<Field> {
    pub fn parse(text: &str) -> Result<Self> {
        let name = text.strip_prefix('-');
        let field = name.unwrap_or(text).parse();
        let field = field.map_err(|_| Error::Invalid(format!("cannot `sort` by `{text}`")))?;
        Ok(Self { field, descending: name.is_some() })
    }

    pub fn direction(&self) -> &'static str {
        if self.descending { "desc" } else { "asc" }
    }
}
