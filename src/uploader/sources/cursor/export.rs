//! The usage CSV from Cursor's dashboard: the only place where Cursor gives token counts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::PROVIDER;
use crate::protocol::{Harness, Money, Request, Session, Tokens, limits};
use crate::spreadsheet::{Column, DateOrder, DecimalMark, LARGEST_FILE, Moment, Row, Sheet};
use crate::uploader::sources::{Reading, SessionReading, request_id};

const DATE: &str = "Date";
const USER: &str = "User";
const KIND: &str = "Kind";
const MODEL: &str = "Model";
const CACHE_WRITE: &str = "Input (w/ Cache Write)";
const INPUT: &str = "Input (w/o Cache Write)";
const CACHE_READ: &str = "Cache Read";
const OUTPUT: &str = "Output Tokens";
const TOTAL: &str = "Total Tokens";
const COST: &str = "Cost";

const COLUMNS: [Column; 10] = [
    Column::required(DATE, &[]),
    Column::optional(USER, &[]),
    Column::optional(KIND, &[]),
    Column::required(MODEL, &[]),
    Column::required(CACHE_WRITE, &[]),
    Column::required(INPUT, &[]),
    Column::required(CACHE_READ, &[]),
    Column::required(OUTPUT, &["Output"]),
    Column::optional(TOTAL, &[]),
    Column::optional(COST, &["Cost (USD)"]),
];

/// What a file may leave open. None is needed for a personal export as Cursor wrote it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ExportOptions {
    /// In a team's export, whose rows to import as yours
    #[arg(long, value_name = "EMAIL")]
    pub user: Option<String>,
    /// The zone of times that name none, such as UTC or Europe/Paris
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    pub timezone: Option<TimeZone>,
    /// How to read a date such as 01/02/2026
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// How to read a number such as 1,234
    #[arg(long, value_name = "MARK")]
    pub decimal_mark: Option<DecimalMark>,
}

/// Reads an export. A row that cannot be used costs only itself and is named in `skips`;
/// a doubt about the whole file is an error.
pub fn read_export(path: &Path, options: &ExportOptions) -> Result<Reading> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
        parse(&bytes, options)
    };
    read().with_context(|| format!("cannot import {}", path.display()))
}

pub(super) fn parse(bytes: &[u8], options: &ExportOptions) -> Result<Reading> {
    let sheet = Sheet::read(bytes, &COLUMNS)?;
    let spelling = Spelling::of(&sheet, options)?;
    let mut reading = Reading::default();
    let mut requests = Vec::new();
    let mut uncharged = 0;
    for row in rows_of_one_user(&sheet, options.user.as_deref())? {
        match spelling.request(row) {
            Ok(None) => {}
            Ok(Some(_)) if is_uncharged(row) => uncharged += 1,
            Ok(Some(request)) => requests.push(request),
            Err(reason) => reading.skips.push((format!("line {}", row.line), Some(reason.to_string()))),
        }
    }
    if let ([], [(line, Some(reason)), ..]) = (&requests[..], &reading.skips[..]) {
        bail!("no row can be used; {line}: {reason}");
    }
    if uncharged > 0 {
        let rows = format!("{uncharged} errored or aborted {}", if uncharged == 1 { "row" } else { "rows" });
        reading.skips.push((rows, Some("not charged by Cursor".into())));
    }
    identify(&mut requests);
    reading.sessions = daily_sessions(requests);
    Ok(reading)
}

/// Everything imported is booked to whoever imports it, so a team's export must be narrowed.
fn rows_of_one_user<'a>(sheet: &'a Sheet, wanted: Option<&str>) -> Result<Vec<&'a Row>> {
    let user = |row: &Row| row.get(USER).filter(|_| row.get(MODEL).is_some()).map(str::to_lowercase);
    let users: BTreeSet<_> = sheet.rows().iter().filter_map(user).collect();
    let Some(wanted) = wanted.map(str::to_lowercase).filter(|_| !users.is_empty()) else {
        ensure!(users.len() <= 1, "it holds the usage of {} people; choose yours with --user", users.len());
        return Ok(sheet.rows().iter().collect());
    };
    ensure!(users.contains(&wanted), "its {USER} column never names {wanted}");
    Ok(sheet.rows().iter().filter(|row| user(row).as_ref() == Some(&wanted)).collect())
}

fn is_uncharged(row: &Row) -> bool {
    let kind = row.get(KIND).unwrap_or_default().to_lowercase();
    kind.contains("no charge") || kind.contains("not charged")
}

/// How this file writes dates and numbers.
struct Spelling<'a> {
    dates: DateOrder,
    zone: Option<&'a TimeZone>,
    counts: DecimalMark,
    costs: DecimalMark,
}

impl<'a> Spelling<'a> {
    fn of(sheet: &Sheet, options: &'a ExportOptions) -> Result<Self> {
        let dates = options.date_order.map_or_else(|| sheet.date_order(DATE), Ok);
        let dates =
            dates.map_err(|doubt| anyhow!("{doubt}, or pass --date-order day-first or month-first"))?;
        let mark = |found: Result<DecimalMark>| {
            let chosen = options.decimal_mark.map_or(found, Ok);
            chosen.map_err(|doubt| anyhow!("{doubt}; pass --decimal-mark point or comma"))
        };
        Ok(Self {
            dates,
            zone: options.timezone.as_ref(),
            counts: mark(sheet.decimal_mark_of_counts(&[CACHE_WRITE, INPUT, CACHE_READ, OUTPUT, TOTAL]))?,
            costs: mark(sheet.decimal_mark(&[COST]))?,
        })
    }

    /// A request with no id or session yet. `None` for a row of sums or one without tokens.
    fn request(&self, row: &Row) -> Result<Option<Request>> {
        let has_date =
            row.get(DATE).is_some_and(|cell| cell.contains(|character: char| character.is_numeric()));
        let model = row.get(MODEL).map(str::to_lowercase).filter(|model| !model.ends_with("total"));
        if !has_date && model.is_none() {
            return Ok(None);
        }
        let tokens = self.tokens(row)?;
        if tokens.total() == 0 {
            return Ok(None);
        }
        let model = limits::fit_name(&model.context("it names no model")?);
        Ok(Some(Request {
            at: self.time(row)?,
            provider: PROVIDER.into(),
            model,
            tokens,
            harness_cost_usd: self.cost(row)?,
            // A row can cover a whole agent run, so its size says nothing of long-context tiers.
            from_total: true,
            personal_id: true,
            ..Request::default()
        }))
    }

    fn cost(&self, row: &Row) -> Result<Option<Money>> {
        // Words such as `Included` stand where there is no figure.
        let Some(cell) = row.get(COST).filter(|cell| cell.contains(char::is_numeric)) else {
            return Ok(None);
        };
        let cost = self.costs.parse(cell).and_then(Money::from_dollars);
        let cost = cost.with_context(|| format!("`{cell}` under {COST} is not an amount of dollars"))?;
        Ok((cost > Money::ZERO).then_some(cost))
    }

    fn tokens(&self, row: &Row) -> Result<Tokens> {
        let count = |column| match row.get(column) {
            None | Some("-") => Ok(0),
            Some(cell) => (self.counts.parse_count(cell).filter(|count| *count <= limits::TOKENS))
                .with_context(|| format!("`{cell}` under {column} is not a number of tokens")),
        };
        let tokens = Tokens {
            cache_write_5m: count(CACHE_WRITE)?,
            uncached_input: count(INPUT)?,
            cache_read: count(CACHE_READ)?,
            output: count(OUTPUT)?,
            ..Tokens::default()
        };
        if let Some(total) = row.get(TOTAL) {
            let sum = tokens.total();
            ensure!(count(TOTAL)? == sum, "its four counts add up to {sum}, but {TOTAL} is {total}");
        }
        Ok(tokens)
    }

    fn time(&self, row: &Row) -> Result<Timestamp> {
        let cell = row.get(DATE).context("it has no date")?;
        let moment = Moment::parse(cell, self.dates).with_context(|| format!("`{cell}` is not a date"))?;
        let time = moment.time.with_context(|| {
            format!("`{cell}` has lost its time of day, which tells rows apart; use the file as downloaded")
        })?;
        if let Some(at) = moment.timestamp() {
            return Ok(at);
        }
        // Some tools drop the `Z` and some convert to local time. A wrong guess would count rows twice.
        let zone = self.zone.with_context(|| {
            format!(
                "`{cell}` names no time zone; pass --timezone UTC if the times are still Cursor's own, or \
                 else the zone they were converted to"
            )
        })?;
        let at = zone.to_ambiguous_timestamp(moment.date.to_datetime(time)).unambiguous();
        at.map_err(|_| anyhow!("`{cell}` falls in a change of clocks; use the file as downloaded"))
    }
}

/// What two copies of a row still share after a spreadsheet has dropped seconds from one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    minute: i64,
    model: String,
    tokens: Tokens,
}

impl Likeness {
    fn of(request: &Request, at: Timestamp) -> Self {
        Self { minute: at.as_second().div_euclid(60), model: request.model.clone(), tokens: request.tokens }
    }

    /// The id of the next row of this likeness. Real rows can be alike, so they are numbered.
    fn next_id(self, seen: &mut HashMap<Self, u32>) -> String {
        let number = seen.entry(self.clone()).or_default();
        *number += 1;
        let Tokens { uncached_input, cache_read, cache_write_5m, output, .. } = &self.tokens;
        request_id(
            Harness::Cursor,
            &[
                &"export",
                &self.minute,
                &self.model,
                uncached_input,
                cache_read,
                cache_write_5m,
                output,
                number,
            ],
        )
    }
}

fn identify(requests: &mut Vec<Request>) {
    requests.sort_by_key(|request| request.at);
    // Alike to the millisecond is one row, from overlapping exports pasted into one sheet.
    let mut precise = std::collections::HashSet::new();
    requests.retain(|request| {
        request.at.subsec_nanosecond() == 0 || precise.insert((request.at, Likeness::of(request, request.at)))
    });

    let mut seen = HashMap::new();
    for request in requests.iter_mut() {
        request.id = Likeness::of(request, request.at).next_id(&mut seen);
    }
    // A spreadsheet that rounds 59.5 seconds up moves a row into the next minute, where it gets the
    // number after that minute's own rows. The exact row replaces that copy, whichever comes first.
    for request in requests {
        let rounded = request.at.checked_add(SignedDuration::from_millis(500)).unwrap_or(request.at);
        let copy = Likeness::of(request, rounded);
        if copy != Likeness::of(request, request.at) {
            request.replaces = Some(copy.next_id(&mut seen));
        }
    }
}

/// An export names no sessions, so each UTC day stands in for one.
fn daily_sessions(requests: Vec<Request>) -> Vec<SessionReading> {
    let mut days = BTreeMap::new();
    for request in requests {
        let id = format!("export-{}", Offset::UTC.to_datetime(request.at).date());
        let session = Session::new(Harness::Cursor, id, request.at);
        let day = days.entry(session.id.clone()).or_insert_with(|| SessionReading::new(session, None));
        day.add(request);
    }
    days.into_values().collect()
}
