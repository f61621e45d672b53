//! From a file's bytes to rows whose cells are found by column name.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;

/// In bytes: about half a million rows.
pub const LARGEST_FILE: usize = 64 << 20;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be, under titles and notes.
const HEADER_WITHIN_ROWS: usize = 50;

/// A column to look for. Case, spacing and punctuation in its heading do not matter.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    name: &'static str,
    aliases: &'static [&'static str],
    is_required: bool,
}

impl Column {
    /// Where a file has several of its headings, `name` wins, and then the earliest alias.
    pub const fn required(name: &'static str, aliases: &'static [&'static str]) -> Self {
        Self { name, aliases, is_required: true }
    }

    pub const fn optional(name: &'static str, aliases: &'static [&'static str]) -> Self {
        Self { name, aliases, is_required: false }
    }
}

#[derive(Debug)]
pub struct Sheet {
    rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Row {
    /// Where it starts in the file, from 1.
    pub line: u64,
    cells: Vec<(&'static str, String)>,
}

impl Row {
    /// The cell without surrounding spaces. `None` if it is empty or the file lacks the column.
    pub fn get(&self, column: &str) -> Option<&str> {
        self.cells.iter().find(|(name, _)| *name == column).map(|(_, cell)| cell.as_str())
    }
}

impl Sheet {
    /// Finds the header, and with it the separator. Rows with nothing in `columns` are left out.
    pub fn read(bytes: &[u8], columns: &[Column]) -> Result<Self> {
        let text = decode(bytes)?;
        let finder = HeaderFinder::new(columns);
        let separator = finder.separator(&text)?;
        let (text, unclosed_quote) = tighten_quotes(&text, separator);
        if let Some(line) = unclosed_quote {
            bail!("line {line}: a quotation mark is never closed");
        }

        let mut sheet = Self { rows: Vec::new() };
        let mut header: Option<Header> = None;
        for (line, record) in records(&text, separator) {
            let headings: Vec<_> = record.iter().map(key).collect();
            if finder.is_header(&headings, header.as_ref(), sheet.rows.is_empty()) {
                header = Some(finder.header(headings).with_context(|| format!("line {line}"))?);
            } else if let Some(header) = &header {
                sheet.rows.extend(header.row(line, &record)?);
            }
        }
        Ok(sheet)
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// A column's cells that are not empty, with their lines.
    pub(super) fn cells<'a>(&'a self, column: &'a str) -> impl Iterator<Item = (u64, &'a str)> + Clone {
        self.rows.iter().filter_map(move |row| Some((row.line, row.get(column)?)))
    }
}

struct Header {
    positions: Vec<(&'static str, usize)>,
    headings: Vec<String>,
}

impl Header {
    fn row(&self, line: u64, record: &StringRecord) -> Result<Option<Row>> {
        let is_note = record[0].starts_with('#') && record.iter().skip(1).all(str::is_empty);
        if is_note {
            return Ok(None);
        }
        ensure!(
            record.iter().skip(self.headings.len()).all(str::is_empty),
            "line {line} has more cells than the header; put quotes around a value that holds the separator"
        );
        let mut cells = Vec::new();
        for &(name, position) in &self.positions {
            let cell = record.get(position).unwrap_or_default();
            ensure!(
                !cell.contains(char::REPLACEMENT_CHARACTER),
                "line {line}: the {name} column is not UTF-8 text; save the file as \"CSV UTF-8\""
            );
            if !cell.is_empty() {
                cells.push((name, cell.to_owned()));
            }
        }
        Ok((!cells.is_empty()).then_some(Row { line, cells }))
    }
}

/// The wanted columns, each with its headings in the form in which they are compared.
struct HeaderFinder(Vec<(Column, Vec<String>)>);

impl HeaderFinder {
    fn new(columns: &[Column]) -> Self {
        let keys =
            |column: &Column| [column.name].iter().chain(column.aliases).map(|name| key(name)).collect();
        Self(columns.iter().map(|column| (*column, keys(column))).collect())
    }

    /// The separator under which some early row names the most columns, the required ones first.
    fn separator(&self, text: &str) -> Result<u8> {
        let start = &text[..text.floor_char_boundary(1 << 20)];
        let mut best: Option<((usize, usize), _, _, _)> = None;
        for separator in SEPARATORS {
            let (start, _) = tighten_quotes(start, separator);
            for (line, record) in records(&start, separator).take(HEADER_WITHIN_ROWS) {
                let headings: Vec<_> = record.iter().map(key).collect();
                let missing = self.missing(&headings);
                let shortfall = (missing.iter().filter(|column| column.is_required).count(), missing.len());
                if best.as_ref().is_none_or(|(least, ..)| shortfall < *least) {
                    best = Some((shortfall, separator, line, missing));
                }
            }
        }
        let (_, separator, line, missing) = best.context("the file is empty")?;
        let required = missing.iter().filter(|column| column.is_required);
        let names = required.map(|column| format!("`{}`", column.name)).collect::<Vec<_>>().join(", ");
        ensure!(missing.len() < self.0.len(), "no row names the columns; add a header with {names}");
        ensure!(names.is_empty(), "the header on line {line} has no column {names}");
        Ok(separator)
    }

    fn missing(&self, headings: &[String]) -> Vec<Column> {
        let absent = self.0.iter().filter(|(_, keys)| !keys.iter().any(|key| headings.contains(key)));
        absent.map(|(column, _)| *column).collect()
    }

    /// Files joined end to end have several headers, but one cell like a heading may be a value.
    fn is_header(&self, headings: &[String], current: Option<&Header>, is_above_data: bool) -> bool {
        let missing = self.missing(headings);
        let named = self.0.len() - missing.len();
        if named == 0 || missing.iter().any(|column| column.is_required) {
            return false;
        }
        current.is_none_or(|current| {
            let follows_a_title = is_above_data && named > current.positions.len();
            let required = self.0.iter().filter(|(column, _)| column.is_required).count();
            follows_a_title || required > 1 || current.headings == headings
        })
    }

    fn header(&self, headings: Vec<String>) -> Result<Header> {
        let mut positions = Vec::new();
        for (column, keys) in &self.0 {
            let Some(key) = keys.iter().find(|key| headings.contains(key)) else { continue };
            let mut matches = (0..headings.len()).filter(|&position| headings[position] == *key);
            positions.extend(matches.next().map(|position| (column.name, position)));
            ensure!(matches.next().is_none(), "two columns are named `{}`; remove one", column.name);
        }
        Ok(Header { positions, headings })
    }
}

fn key(heading: &str) -> String {
    heading.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Text with `\n` line ends. Bytes that are not UTF-8 matter only in a cell that is wanted.
fn decode(bytes: &[u8]) -> Result<String> {
    ensure!(bytes.len() <= LARGEST_FILE, "the file is over {} MiB; split it", LARGEST_FILE >> 20);
    let is_workbook = bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0");
    ensure!(!is_workbook, "this is a workbook; save it as \"CSV UTF-8\"");
    let mut decoded = Vec::new();
    encoding_rs_io::DecodeReaderBytes::new(bytes).read_to_end(&mut decoded)?;
    Ok(String::from_utf8_lossy(&decoded).replace("\r\n", "\n").replace('\r', "\n"))
}

/// Drops the spaces that people type before an opening quote, which the CSV parser would take for
/// the start of an unquoted cell. Also gives the line of a quote left open, which it would let pass.
fn tighten_quotes(text: &str, separator: u8) -> (String, Option<usize>) {
    let mut tight = String::with_capacity(text.len());
    let mut cell_start = 0;
    let mut is_blank = true;
    let mut in_quotes = false;
    let mut just_closed = false;
    for character in text.chars() {
        let was_just_closed = std::mem::take(&mut just_closed);
        if in_quotes {
            just_closed = character == '"';
            in_quotes = !just_closed;
        } else if character == '"' && (is_blank || was_just_closed) {
            if std::mem::take(&mut is_blank) {
                tight.truncate(cell_start);
            }
            in_quotes = true;
        } else if character == '\n' || character == char::from(separator) {
            cell_start = tight.len() + 1;
            is_blank = true;
        } else {
            is_blank &= character == ' ';
        }
        tight.push(character);
    }
    let unclosed_quote = in_quotes.then(|| tight[..cell_start].matches('\n').count() + 1);
    (tight, unclosed_quote)
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Rows of any length, from text in memory: nothing is left that could fail.
    builder.from_reader(text.as_bytes()).into_records().flatten().filter_map(move |record| {
        // The parser's position is that of the empty lines before the record.
        let position = record.position()?;
        let rest = text.as_bytes().get(position.byte() as usize..)?;
        let empty_lines = rest.iter().take_while(|&&byte| byte == b'\n').count();
        Some((position.line() + empty_lines as u64, record))
    })
}
