use serde::{Deserialize, Serialize};

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Page<Row, Totals> {
    pub data: Vec<Row>,
    /// Over all pages.
    pub totals: Totals,
    pub has_more: bool,
    /// Pass as `page` to get the next one.
    pub next_page: Option<String>,
}

/// An error, as an RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Problem {
    #[cfg_attr(feature = "server", schema(example = "Bad Request"))]
    pub title: String,
    #[cfg_attr(feature = "server", schema(example = 400))]
    pub status: u16,
    /// What went wrong, and what to do about it.
    #[cfg_attr(feature = "server", schema(example = "unknown parameter `modle`"))]
    pub detail: String,
}
