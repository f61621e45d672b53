use super::*;

fn import(server: &Server, query: &str, file: impl AsRef<[u8]>) -> Answer {
    let authorization = format!("Bearer {}", server.admin);
    server.send("POST", &format!("/v1/roster?{query}"), &[("authorization", &authorization)], file.as_ref())
}

fn changes(answer: Answer) -> Vec<Value> {
    answer.json()["changes"].as_array().unwrap().clone()
}

const CLEAN: &str = "email,name,team,cost centre,role,since
dev@example.com,Développeur Un,web,0100,member,2026-01-15
lead@example.com,Team Lead,web,0100,lead,2026-01-01
dev@example.com,Développeur Un,data,0200,,2026-03-01
";

#[test]
fn a_roster_makes_people_teams_and_moves_and_a_second_import_changes_nothing() {
    let server = Server::start();
    let preview = import(&server, "dry_run=true", CLEAN).json();
    assert_eq!(preview["not_listed"], json!(["admin@example.com"]));
    assert!(memberships(&server).is_empty());

    assert_eq!(changes(import(&server, "", CLEAN)).len(), preview["changes"].as_array().unwrap().len());
    assert_eq!(
        memberships(&server),
        [
            "dev@example.com web 2026-01-15 2026-03-01",
            "dev@example.com data 2026-03-01 -",
            "lead@example.com web 2026-01-01 -"
        ]
    );
    assert_eq!(
        table(&server, &server.admin, "/v1/teams", &["name", "cost_centre"]),
        ["data 0200", "web 0100"]
    );
    assert_eq!(server.get(&format!("/v1/users/{LEAD}")).json()["role"], "lead");

    let saved = "Staff list;;;\r\n\r\nLast Name;First Name;Work E-mail;Department;Cost Center;Role;Effective Date;Office\r\n\
                 Un;Développeur;DEV@example.com ;Data;0200;;01.03.2026;Paris\r\n;;;;;;;\r\n\
                 Un;Développeur;dev@example.com;web;0100;Member;15.01.2026;Paris\r\n";
    let utf_16 = Vec::from_iter(
        format!("\u{feff}{}", saved.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes),
    );
    let exported = server.get("/v1/memberships?format=csv").text;
    for file in [CLEAN.as_bytes(), saved.as_bytes(), &utf_16, exported.as_bytes()] {
        assert_eq!(changes(import(&server, "", file)), [] as [Value; 0]);
    }
}

#[test]
fn a_hire_date_starts_the_first_team_and_never_backdates_a_move() {
    let server = Server::start();
    let file = |team| format!("Work Email,Department,Start Date\n{DEV},{team},1/13/2020\n");
    import(&server, "", file("web")).json();
    import(&server, "since=2026-06-01", file("data")).json();
    assert!(changes(import(&server, "", file("data"))).is_empty());
    assert_eq!(
        memberships(&server),
        ["dev@example.com web 2020-01-13 2026-06-01", "dev@example.com data 2026-06-01 -"]
    );
}

#[test]
fn leavers_are_deactivated_and_no_roster_brings_anyone_back() {
    let server = Server::start();
    import(&server, "", "email\na@example.com\nb@example.com\nc@example.com\nd@example.com").json();
    let file = "email,status,hire date,termination date\na@example.com,Terminated,,\nb@example.com,,,2020-01-31\n\
                c@example.com,On Leave,,2999-01-01\nd@example.com,Active,2021-01-01,2020-01-31\nlong-gone@example.com,Inactive,,";
    import(&server, "", file).json();
    import(&server, "", "email,status\na@example.com,active").json();
    let users = "select string_agg(left(email, 2) || (deactivated_at is null), ' ' order by id) from users";
    assert_eq!(server.database.sql(users), "adtrue a@false b@false c@true d@true");
}

#[test]
fn a_team_may_be_named_like_a_heading() {
    let server = Server::start();
    import(
        &server,
        "since=2026-01-01",
        format!("email,team,status\n{DEV},Email,active\n{LEAD},Mail,active\n"),
    )
    .json();
    assert_eq!(
        memberships(&server),
        ["dev@example.com Email 2026-01-01 -", "lead@example.com Mail 2026-01-01 -"]
    );
}

#[test]
fn a_bad_roster_names_its_line_and_changes_nothing() {
    let server = Server::start();
    let entries = server.rows("/v1/audit").len();
    for (heading, cells, second_line, status, cause) in [
        ("team", "web", "nobody,web", 400, "line 3: `nobody` is not an email"),
        ("team", "web", ",web", 400, "line 3: there is no email"),
        ("team", "web", "dev@example.com,data", 400, "lines 2 and 3 disagree on the team"),
        (
            "team,cost centre",
            "web,1",
            "b@example.com,Web,2",
            400,
            "lines 2 and 3 disagree on the cost centre",
        ),
        ("role", "lead", "b@example.com,Engineer", 400, "line 3: the role `Engineer`"),
        ("status", "active", "b@example.com,maybe", 400, "line 3: the status `maybe`"),
        ("team,since", "web,03/04/2026", "", 400, "line 2: `03/04/2026` may have the day or the month first"),
        (
            "team,since,until",
            "web,,",
            "b@example.com,web,2026-02-01,2026-01-01",
            400,
            "line 3: `until` must be after",
        ),
        ("role", "lead", "admin@example.com,member", 409, "last admin"),
        ("status", "active", "admin@example.com,left", 409, "last admin"),
    ] {
        let detail =
            import(&server, "", format!("email,{heading}\n{DEV},{cells}\n{second_line}\n")).problem(status);
        assert!(detail.contains(cause), "{detail}");
    }
    assert!(import(&server, "", "name,team\nA,web").problem(400).contains("`email`"));
    assert!(
        import(&server, "", format!("email\n{}", "a@example.com\n".repeat(20_001)))
            .problem(400)
            .contains("limit")
    );
    assert_eq!((server.rows("/v1/users").len(), server.rows("/v1/audit").len()), (1, entries));

    import(&server, "date_order=month-first", format!("email,team,since\n{DEV},web,03/04/2026")).json();
    assert_eq!(memberships(&server), ["dev@example.com web 2026-03-04 -"]);
}

#[test]
fn a_second_import_keeps_an_end_that_was_set_meanwhile() {
    let server = Server::start();
    changes(import(&server, "", CLEAN));
    let id = server.rows("/v1/memberships?user=lead@example.com").remove(0)["id"].take();
    server
        .call(
            &server.admin,
            "PATCH",
            &format!("/v1/memberships/{id}"),
            Some(&json!({ "until": "2026-06-01" })),
        )
        .json();
    assert_eq!(changes(import(&server, "", CLEAN)), [] as [Value; 0]);
}
