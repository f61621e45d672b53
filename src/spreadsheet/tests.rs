use jiff::civil::date;

use super::*;

const COLUMNS: [Column; 2] = [Column::required("email", &["Work e-mail"]), Column::optional("team", &[])];

fn table(bytes: &[u8]) -> Vec<(u64, String)> {
    let sheet = Sheet::read(bytes, &COLUMNS).unwrap();
    let cells = |row: &Row| format!("{}|{}", row.get("email").unwrap_or("-"), row.get("team").unwrap_or("-"));
    sheet.rows().iter().map(|row| (row.line, cells(row))).collect()
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", Sheet::read(bytes, &COLUMNS).unwrap_err())
}

fn column(cells: &[&str]) -> Sheet {
    let text = format!("value\n\"{}\"", cells.join("\"\n\""));
    Sheet::read(text.as_bytes(), &[Column::required("value", &[])]).unwrap()
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_cells() {
    let plain = "email,team\na@example.com,\"Café, \"\"B\"\"\"\nb@example.com,\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        plain.to_owned(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r"),
        format!("Staff, by team\n,,\n# exported today\n\n{plain},\n \n# end"),
        "sep=;\nTEAM ;No.; Work E-Mail;\n\"Café, \"\"B\"\"\";1;a@example.com;\n;2;b@example.com;\n;3;;"
            .into(),
        "Email\tTeam\na@example.com\tCafé, \"B\"\nb@example.com".into(),
        "email, team\n a@example.com ,  \"Café, \"\"B\"\"\" \nb@example.com, ".into(),
        "email,team\na@example.com,\"Café, \"\"B\"\"\"\nEmail,Team\nb@example.com,".into(),
    ];
    for bytes in texts.iter().map(String::as_bytes).chain([utf16.as_slice()]) {
        let cells: Vec<_> = table(bytes).into_iter().map(|(_, cells)| cells).collect();
        assert_eq!(cells, ["a@example.com|Café, \"B\"", "b@example.com|-"], "{}", bytes.escape_ascii());
    }
}

#[test]
fn lines_are_counted_as_an_editor_shows_them() {
    let rows = table(b"Title\r\n\r\nemail,team\r\n\r\n\r\na,\"x\r\ny\"\r\nb,z");
    assert_eq!(rows, [(6, "a|x\ny".into()), (8, "b|z".into())]);
}

#[test]
fn a_title_or_a_value_may_read_like_a_heading() {
    let rows = table(b"Email\nemail,team\na,Email\nb,Work e-mail\n,Email");
    assert_eq!(rows, [(3, "a|Email".into()), (4, "b|Work e-mail".into()), (5, "-|Email".into())]);
}

#[test]
fn another_encoding_matters_only_in_a_wanted_cell() {
    assert_eq!(table(b"name,email\nRen\xe9,a"), [(2, "a|-".into())]);
    assert!(refusal(b"email,team\na,Caf\xe9").contains("line 2: the team column is not UTF-8"));
}

#[test]
fn a_file_that_cannot_be_read_safely_is_refused_with_the_cause() {
    let cases: [(&[u8], &str); 7] = [
        (b"\n\n", "the file is empty"),
        (b"a@example.com,web", "add a header with `email`"),
        (b"Title\nname;team\nx;y", "the header on line 2 has no column `email`"),
        (b"email,team,Email\na,b,c", "line 1: two columns are named `email`"),
        (b"email,team\na,\"web\nb,data", "line 2: a quotation mark is never closed"),
        (b"email,team\na,Sales, Europe", "line 2 has more cells than the header"),
        (b"PK\x03\x04email", "this is a workbook"),
    ];
    for (bytes, cause) in cases {
        assert!(refusal(bytes).contains(cause), "{}", refusal(bytes));
    }
    assert!(refusal(&vec![0; LARGEST_FILE + 1]).contains("over 64 MiB"));
}

#[test]
fn a_column_decides_what_its_points_and_commas_mean() {
    let first = |cells: &[&str]| column(cells).decimal_mark(&["value"]).map(|mark| mark.parse(cells[0]));
    for cells in [["1,234", "$0.5"], ["1.234", "0,500"], ["1\u{a0}234,00", "Free"], ["1.234E+03", "1.5"]] {
        assert_eq!(first(&cells).unwrap(), Some(1234.into()), "{cells:?}");
    }
    assert!(first(&["12", "1.234"]).unwrap_err().to_string().contains("line 3: the mark in `1.234`"));
    assert!(first(&["1.5", "2,5"]).unwrap_err().to_string().contains("line 3 has `2,5`"));
    for cell in ["1.234", "1,234", "1'234", "1234.000"] {
        assert_eq!(column(&[cell]).decimal_mark_of_counts(&["value"]).unwrap().parse_count(cell), Some(1234));
    }
    for cell in ["", "-", "$", "NaN", "about 5", "1,23", "-3", "2.5", "€5", "1e99", "1_000"] {
        assert_eq!(DecimalMark::Point.parse_count(cell), None, "{cell}");
    }
}

#[test]
fn dates_are_read_in_their_usual_spellings() {
    let spellings = "2026-01-31|2026/1/31|20260131|31/01/2026|1/31/26|31.1.2026|31-Jan-26|January 31st, 2026|\
                     Sat, 31 Jan 2026|2026年1月31日|46053|46053,5|2026-01-31T23:00:00-05:00|1/31/2026 12:00 AM";
    for cell in spellings.split('|') {
        assert_eq!(column(&[cell]).dates("value", None).unwrap(), [Some(date(2026, 1, 31))], "{cell}");
    }
    for cell in ["2026-02-30", "Jan 2026", "12", "before 2026-01-31", "2026-01-31 10:00 CST", "59:05.3"] {
        assert!(column(&[cell]).dates("value", None).unwrap_err().to_string().contains("line 2"), "{cell}");
    }
}

#[test]
fn a_column_decides_whether_the_day_or_the_month_comes_first() {
    let first = |cells: &[&str], order| column(cells).dates("value", order).map(|dates| dates[0].unwrap());
    assert_eq!(first(&["01/02/2026", "13/02/2026"], None).unwrap(), date(2026, 2, 1));
    assert_eq!(first(&["01/02/2026", "02/13/2026"], None).unwrap(), date(2026, 1, 2));
    assert_eq!(first(&["01.02.2026"], None).unwrap(), date(2026, 2, 1));
    assert_eq!(first(&["01/02/2026"], Some(DateOrder::MonthFirst)).unwrap(), date(2026, 1, 2));
    let unsure = first(&["03/03/2026", "01/02/2026"], None).unwrap_err().to_string();
    assert!(unsure.contains("line 3: `01/02/2026` may have the day or the month first"));
    assert!(first(&["13/02/2026", "02/13/2026"], None).unwrap_err().to_string().contains("line 3 the month"));
}

#[test]
fn times_with_offsets_are_instants() {
    let spellings = "2026-09-16T19:37:00.000Z|2026-09-17 01:07+05:30|2026-09-16T15:37:00,0-0400|\
                     16/09/2026 19:37 UTC|Wednesday, Sep 16, 2026, 3:37\u{202f}PM (UTC-4)|Sep 17, 2026, 1:07 AM (UTC+5:30)";
    for cell in spellings.split('|') {
        let at = Moment::parse(cell, DateOrder::DayFirst).and_then(Moment::timestamp);
        assert_eq!(at, "2026-09-16T19:37:00Z".parse().ok(), "{cell}");
    }
}

#[test]
fn no_mix_of_awkward_pieces_panics() {
    let pieces =
        ["\"", ",", ";", "\n", " ", "é", "−", "email", ":", "-", "+", ".", "e", "pm", "12", "2026", "99999"];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(sheet) = Sheet::read(format!("email\n{text}").as_bytes(), &COLUMNS) {
            assert!(sheet.rows().iter().all(|row| row.line >= 2));
        }
        DecimalMark::Comma.parse(&text);
        Moment::parse(&format!("2026-01-31 1:05{text}"), DateOrder::DayFirst);
        Moment::parse(&text, DateOrder::MonthFirst);
    }
}

#[test]
fn no_text_cell_starts_a_formula() {
    for text in ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1"] {
        assert_eq!(text_cell(text), format!("'{text}"));
    }
    assert_eq!(text_cell("a=b@example.com"), "a=b@example.com");
}
