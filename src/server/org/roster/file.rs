//! Reads a roster, as an HR tool or a spreadsheet saves it, into checked lines.

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use jiff::civil::Date;

use crate::protocol::account::Role;
use crate::server::org::{text, users};
use crate::spreadsheet::{Column, DateOrder, Row, Sheet};

const MOST_LINES: usize = 20_000;

const COLUMNS: &[Column] = &[
    Column::required(
        "email",
        &[
            "work email",
            "email work",
            "work email address",
            "primary work email",
            "email primary work",
            "business email",
            "company email",
            "email address",
            "primary email",
            "email address required",
            "mail",
            "user",
        ],
    ),
    Column::optional("name", &["full name", "display name", "employee name"]),
    Column::optional("first name", &["given name", "forename", "first name required"]),
    Column::optional("last name", &["family name", "surname", "last name required"]),
    Column::optional("team", &["team name", "department", "department name", "dept"]),
    Column::optional(
        "cost centre",
        &["cost center", "cost centre code", "cost center code", "cost center id"],
    ),
    Column::optional("tollbook role", &["role"]),
    Column::optional("since", &["team since", "effective date", "effective from"]),
    Column::optional("until", &[]),
    Column::optional("hire date", &["start date", "date of hire", "hired", "joined", "date of joining"]),
    Column::optional("termination date", &["leaving date", "last day", "left"]),
    Column::optional("status", &["employee status", "employment status", "active"]),
];

const LEFT: &[&str] = &[
    "inactive",
    "terminated",
    "left",
    "leaver",
    "former",
    "deactivated",
    "deprovisioned",
    "suspended",
    "no",
    "n",
    "false",
    "0",
];
/// HR tools also put the kind of employment in this column.
const PRESENT: &[&str] = &[
    "active",
    "employed",
    "current",
    "onleave",
    "leave",
    "onboarding",
    "probation",
    "fulltime",
    "parttime",
    "contractor",
    "intern",
    "yes",
    "y",
    "true",
    "1",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub number: u64,
    pub email: String,
    pub name: Option<String>,
    pub role: Option<Role>,
    pub team: Option<String>,
    pub cost_centre: Option<String>,
    /// When they joined this team.
    pub since: Option<Date>,
    pub until: Option<Date>,
    /// When they joined the organisation, which says nothing about a later move.
    pub hired: Option<Date>,
    pub has_left: bool,
}

/// The file's lines, each person's oldest first.
pub fn read(bytes: &[u8], order: Option<DateOrder>, today: Date) -> Result<Vec<Line>> {
    let sheet = Sheet::read(bytes, COLUMNS)?;
    ensure!(!sheet.rows().is_empty(), "the file has a header and no people");
    ensure!(sheet.rows().len() <= MOST_LINES, "the file passes the limit of {MOST_LINES} lines; split it");
    let columns = ["since", "until", "hire date", "termination date"];
    // One column that shows its order settles it for the others.
    let order = order.or_else(|| shown_order(&sheet, &columns));
    let dates = columns.iter().map(|column| sheet.dates(column, order)).collect::<Result<Vec<_>>>()?;
    let mut lines = Vec::new();
    for (index, row) in sheet.rows().iter().enumerate() {
        let dates = std::array::from_fn(|column| dates[column][index]);
        lines.push(line(row, dates, today).with_context(|| format!("line {}", row.line))?);
    }
    check_agreement(&lines)?;
    lines.sort_by_key(|line| (line.since.is_none(), line.since));
    Ok(lines)
}

fn shown_order(sheet: &Sheet, columns: &[&str]) -> Option<DateOrder> {
    let fits = |order: &DateOrder| columns.iter().all(|column| sheet.dates(column, Some(*order)).is_ok());
    match Vec::from_iter([DateOrder::DayFirst, DateOrder::MonthFirst].into_iter().filter(fits))[..] {
        [only] => Some(only),
        _ => None,
    }
}

fn line(row: &Row, [since, until, hired, last_day]: [Option<Date>; 4], today: Date) -> Result<Line> {
    let email = row.get("email").context("there is no email address; fill it in or remove the line")?;
    let parts = [row.get("first name"), row.get("last name")].map(Option::unwrap_or_default).join(" ");
    // Someone hired again keeps the date on which they once left.
    let is_past_last_day = last_day.is_some_and(|day| day < today && hired.is_none_or(|hired| hired <= day));
    Ok(Line {
        number: row.line,
        email: users::normal_email(email)?,
        name: text::optional_name("name", row.get("name").or(Some(&parts)))?,
        role: row.get("tollbook role").map(role).transpose()?,
        team: text::optional_name("team", row.get("team"))?,
        cost_centre: text::optional_name("cost centre", row.get("cost centre"))?,
        since,
        until,
        hired,
        has_left: row.get("status").map(has_left).transpose()?.unwrap_or_default() || is_past_last_day,
    })
}

fn role(cell: &str) -> Result<Role> {
    cell.to_lowercase().parse().ok().with_context(|| {
        format!(
            "the role `{}` is not member, lead, viewer or admin; if that column holds job titles, rename it",
            cell.escape_debug()
        )
    })
}

fn has_left(cell: &str) -> Result<bool> {
    let word = cell.to_lowercase().replace([' ', '-', '_'], "");
    let is = |words: &[&str]| words.contains(&word.as_str());
    ensure!(
        is(LEFT) || is(PRESENT),
        "the status `{}` is not known; write active or inactive",
        cell.escape_debug()
    );
    Ok(is(LEFT))
}

/// Refuses a file that says two things about one matter, since the order of its lines would then decide.
fn check_agreement(lines: &[Line]) -> Result<()> {
    let mut said: HashMap<String, (u64, String)> = HashMap::default();
    for line in lines {
        let Line { email, number, .. } = line;
        let team = line.team.as_deref().map(str::to_lowercase);
        let day = line.since.map(|since| format!(" on {since}")).unwrap_or_default();
        let claims = [
            team.clone().map(|team| (format!("the team of {email}{day}"), team)),
            line.role.map(|role| (format!("the role of {email}"), role.to_string())),
            line.name.clone().map(|name| (format!("the name of {email}"), name)),
            Some((format!("whether {email} has left"), line.has_left.to_string())),
            team.zip(line.cost_centre.clone().filter(|_| !line.has_left))
                .map(|(team, centre)| (format!("the cost centre of the team `{team}`"), centre)),
        ];
        for (matter, claim) in claims.into_iter().flatten() {
            let (first, earlier) = said.entry(matter.clone()).or_insert((*number, claim.clone()));
            if *earlier != claim {
                bail!("lines {first} and {number} disagree on {matter}");
            }
        }
    }
    Ok(())
}
