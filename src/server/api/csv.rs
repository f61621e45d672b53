//! Answers as CSV, under the same column names as their JSON.

use std::borrow::Cow;

use anyhow::Context;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::protocol::Page;
use crate::server::paging::Paging;
use crate::server::{Error, Result};
use crate::spreadsheet::text_cell;

const ROWS_PER_CHUNK: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Csv,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct Output {
    /// `csv` gives all rows, whatever `limit` and `page` say.
    pub format: Format,
}

/// The cells of one line. Text is made safe for spreadsheets; figures are written as they are.
pub struct Line<'a>(&'a mut csv::Writer<Vec<u8>>, String);

impl Line<'_> {
    pub fn text(&mut self, text: Option<&str>) -> &mut Self {
        self.cell(&text.map_or(Cow::Borrowed(""), text_cell))
    }

    /// A number, an amount, a time or an enum: anything that no user typed.
    pub fn figure(&mut self, figure: impl std::fmt::Display) -> &mut Self {
        use std::fmt::Write;

        self.1.clear();
        write!(self.1, "{figure}").expect("strings take any write");
        self.0.write_field(&self.1).expect("vectors take any write");
        self
    }

    fn cell(&mut self, cell: &str) -> &mut Self {
        self.0.write_field(cell).expect("vectors take any write");
        self
    }

    fn json(&mut self, column: &str, value: &Value) {
        match value {
            Value::Null => self.text(None),
            Value::String(amount) if column.ends_with("_usd") => self.cell(amount),
            Value::String(text) => self.text(Some(text)),
            Value::Array(items) => {
                let spelt =
                    items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned));
                self.text(Some(&Vec::from_iter(spelt).join("; ")))
            }
            other => self.figure(other),
        };
    }
}

/// Streams `rows` as `<name>.csv`. A failure before the first row is an ordinary error; a later one breaks
/// off the transfer, so that half a file is never taken for the whole.
pub async fn download<Row: Send + 'static>(
    name: &'static str,
    columns: &[&str],
    rows: impl Stream<Item = Result<Row>> + Send + 'static,
    write: impl Fn(&mut Line<'_>, Row) + Send + 'static,
) -> Result<Response> {
    let mut rows = Box::pin(rows);
    let first = rows.try_next().await?;
    // The mark tells Excel that the file is UTF-8.
    let heading = format!("\u{feff}{}\n", columns.join(",")).into_bytes();
    let lines = stream::iter(first.map(Ok)).chain(rows).ready_chunks(ROWS_PER_CHUNK).map(move |rows| {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let mut line = Line(&mut writer, String::new());
        for row in rows {
            write(&mut line, row?);
            line.0.write_record(None::<&str>).context("a line has the wrong number of cells")?;
        }
        Ok::<_, Error>(writer.into_inner().context("cannot write CSV")?)
    });
    let lines = lines.inspect_err(|error| drop(error.problem()));
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.csv\"")),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(heading)]).chain(lines))).into_response())
}

/// As [`download`], with each cell taken from the row's JSON field of that name, or `outer.inner`.
/// Slower, and fine for lists.
pub async fn download_fields<Row: Serialize + Send + 'static>(
    name: &'static str,
    columns: &[&str],
    rows: impl Stream<Item = Result<Row>> + Send + 'static,
) -> Result<Response> {
    let paths = Vec::from_iter(columns.iter().map(ToString::to_string));
    download(name, columns, rows, move |line, row| {
        let fields = serde_json::to_value(row).unwrap_or_default();
        paths
            .iter()
            .for_each(|path| line.json(path, path.split('.').fold(&fields, |outer, name| &outer[name])));
    })
    .await
}

/// Rows that are already in memory, for [`download`].
pub fn listed<Row>(rows: Vec<Row>) -> impl Stream<Item = Result<Row>> {
    stream::iter(rows).map(Ok)
}

/// A list that is in memory: one page of it as JSON, or all of it as CSV.
pub async fn page_or_csv<Row: Serialize + Send + 'static>(
    name: &'static str,
    columns: &'static [&'static str],
    rows: Vec<Row>,
    paging: &Paging,
    output: Output,
) -> Result<Response> {
    match output.format {
        Format::Json => Ok(axum::Json(paging.list(rows)?).into_response()),
        Format::Csv => download_fields(name, columns, listed(rows)).await,
    }
}

/// A list that is fetched by page: the page asked for as JSON, or all of it as CSV.
pub async fn fetch_page_or_csv<Row, Totals>(
    name: &'static str,
    columns: &[&str],
    paging: Paging,
    output: Output,
    fetch: impl AsyncFnOnce(Paging) -> Result<Page<Row, Totals>>,
) -> Result<Response>
where
    Row: Serialize + Send + 'static,
    Totals: Serialize,
{
    match output.format {
        Format::Json => Ok(axum::Json(fetch(paging).await?).into_response()),
        Format::Csv => {
            let rows = fetch(Paging::unlimited()).await?.data;
            download_fields(name, columns, listed(rows)).await
        }
    }
}
