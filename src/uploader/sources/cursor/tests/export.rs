use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Unit};

use crate::protocol::Tokens;
use crate::uploader::sources::cursor::ExportOptions;
use crate::uploader::sources::cursor::export::parse;
use crate::uploader::sources::testing::Collected;

const COUNTS: &str = "Input (w/ Cache Write),Input (w/o Cache Write),Cache Read,Output Tokens,Total Tokens";

fn export(rows: &[&str]) -> String {
    format!("Date,Kind,Model,{COUNTS},Cost\n{}", rows.join("\n"))
}

fn in_utc() -> ExportOptions {
    ExportOptions { timezone: Some(TimeZone::UTC), ..ExportOptions::default() }
}

fn import<'a>(files: impl IntoIterator<Item = &'a String>, options: &ExportOptions) -> Collected {
    let mut collected = Collected::default();
    for file in files {
        collected.add(parse(file.as_bytes(), options).unwrap());
    }
    collected
}

fn refusal(file: &str, options: &ExportOptions) -> String {
    format!("{:#}", parse(file.as_bytes(), options).unwrap_err())
}

#[test]
fn every_layout_and_spelling_of_a_row_is_the_same_request() {
    let original = export(&["2026-12-13T10:00:05.123Z,On-Demand,gpt-5.2,1200,30,40000,500,41730,1.25"]);
    let expected = import([&original], &ExportOptions::default());
    let request = expected.requests()[0];
    let tokens = Tokens {
        cache_write_5m: 1200,
        uncached_input: 30,
        cache_read: 40000,
        output: 500,
        ..Tokens::default()
    };
    assert_eq!((request.tokens, request.session_id.as_str()), (tokens, "export-2026-12-13"));
    assert!(request.personal_id);

    let semicolons = COUNTS.replace(',', ";");
    for copy in [
        format!(
            "Date,Model,{COUNTS},Cost,Cost to you\n2026-12-13T15:30:05+05:30,gpt-5.2,1200,30,40000,500,41730,$1.25,0"
        ),
        format!(
            "Usage\n\nDate;User;Model;{semicolons};Cost\n13.12.2026 10:00;me;gpt-5.2;1.200;30;40.000;500;41.730;1,25\nSumme;;;1.200"
        ),
        export(&["12/13/26 10:00 AM,,GPT-5.2,\"1,200\",30,4E+04,500.0,41730,1.25"]),
        export(&["46369.4167,,gpt-5.2,1200,30,40000,500,41730,1.25"]),
    ] {
        let read = import([&copy], &in_utc());
        let [copied] = read.requests()[..] else { panic!("{copy}") };
        assert_eq!((&copied.id, copied.harness_cost_usd), (&request.id, "1.25".parse().ok()), "{copy}");
        assert!(read.skips.is_empty(), "{copy}");
    }
}

#[test]
fn an_export_and_any_resaved_copy_count_each_row_once_in_either_order() {
    let mut random = fastrand::Rng::with_seed(11);
    let start: Timestamp = "2026-12-13T23:58:59Z".parse().unwrap();
    let spellings: [fn(Timestamp) -> String; 3] = [
        |at| at.strftime("%F %T").to_string(),
        |at| at.strftime("%d/%m/%Y %R").to_string(),
        |at| at.round(Unit::Second).unwrap().strftime("%F %T").to_string(),
    ];
    for _ in 0..50 {
        // Few distinct rows, crowded around the turn of a minute and of a day.
        let rows: Vec<_> = (0..8)
            .map(|row| (random.i64(0..3) * 60_000 + random.i64(0..150) * 10 + row, random.u64(1..3)))
            .map(|(milliseconds, output)| (start + SignedDuration::from_millis(milliseconds), output))
            .collect();
        let file = |rows: &[(Timestamp, u64)], spell: fn(Timestamp) -> String| {
            let lines =
                rows.iter().map(|(at, output)| format!("{},,auto,0,0,0,{output},{output},\n", spell(*at)));
            export(&[&lines.collect::<String>()])
        };
        let (original, part) = (file(&rows, |at| at.to_string()), file(&rows[2..6], |at| at.to_string()));
        let expected = (rows.len(), 0, rows.iter().map(|(_, output)| output).sum());
        for copy in spellings.map(|spell| file(&rows, spell)) {
            assert_eq!(import([&copy], &in_utc()).totals(), expected, "{copy}");
            assert_eq!(import([&original, &copy], &in_utc()).totals(), expected, "{original}{copy}");
            assert_eq!(import([&copy, &original], &in_utc()).totals(), expected, "{original}{copy}");
        }
        assert_eq!(import([&format!("{original}{part}")], &in_utc()).totals(), expected);
    }
}

#[test]
fn overlapping_exports_count_their_shared_rows_once() {
    let rows = ["09:00", "10:00", "11:00"].map(|time| format!("2026-12-13T{time}:00.000Z,,auto,0,5,0,1,6,"));
    let files = [export(&[&rows[0], &rows[1]]), export(&[&rows[2], &rows[1]])];
    assert_eq!(import(&files, &ExportOptions::default()).totals(), (3, 15, 3));
}

#[test]
fn a_bad_or_uncharged_row_is_named_and_costs_only_itself() {
    let file = export(&[
        "2026-12-13T10:00:00.001Z,Included,auto,0,5,0,1,6,Included",
        "2026-12-13T10:00:00.002Z,Included,auto,0,1.2E+06,0,1,1234568,",
        "2026-12-13T10:00:00.003Z,Included,auto,0,#REF!,0,1,6,",
        "2026-12-13T10:00:00.004Z,\"Errored, No Charge\",auto,0,5,0,1,6,-",
        "2026-12-13T10:00:00.005Z,\"Aborted, Not Charged\",auto,,,,,,-",
        "########,Included,auto,0,5,0,1,6,",
        "2026-12-13T10:00:00.007Z,On-Demand,auto,0,5,0,1,6,€0.33",
    ]);
    let read = import([&file], &ExportOptions::default());
    assert_eq!(read.totals(), (1, 5, 1));
    let skips: Vec<_> = read.skips.iter().map(|(what, why)| format!("{what}: {why}")).collect();
    let expected = [
        "1 errored or aborted row: not charged by Cursor",
        "line 3: its four counts add up to 1200001, but Total Tokens is 1234568",
        "line 4: `#REF!` under Input (w/o Cache Write) is not a number of tokens",
        "line 7: `########` is not a date",
        "line 8: `€0.33` under Cost is not an amount of dollars",
    ];
    assert_eq!(skips, expected);
}

#[test]
fn what_is_ambiguous_is_refused_with_the_option_that_settles_it() {
    for (row, advice) in [
        ("01/12/2026 10:00Z,,auto,0,5,0,1,6,", "--date-order"),
        ("2026-12-13 10:00:05,,auto,0,5,0,1,6,", "--timezone"),
        ("2026-12-13T10:00Z,,auto,0,5,0,1,6,1.250", "--decimal-mark"),
        ("2026-12-13,,auto,0,5,0,1,6,", "lost its time of day"),
    ] {
        let refusal = refusal(&export(&[row]), &ExportOptions::default());
        assert!(refusal.contains("line 2") && refusal.contains(advice), "{refusal}");
    }
}

#[test]
fn a_team_export_is_never_booked_to_one_person() {
    let row = |user: &str, output: u64| format!("2026-12-13T10:00Z,{user},auto,0,0,0,{output},{output}\n");
    let file =
        format!("Date,User,Model,{COUNTS}\n{}{}", row("Dev@example.com", 1), row("lead@example.com", 2));
    let only = |user: &str| ExportOptions { user: Some(user.into()), ..ExportOptions::default() };
    assert!(refusal(&file, &ExportOptions::default()).contains("2 people; choose yours with --user"));
    assert!(refusal(&file, &only("typo@example.com")).contains("never names typo@example.com"));
    assert_eq!(import([&file], &only("dev@example.com")).totals(), (1, 0, 1));
}
