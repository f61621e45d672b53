//! Sign-in against npm's `oidc-provider`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use url::Url;

use super::*;
use crate::support::{Running, TestDatabase, node_script};

/// The address of a proxy before the servers. Nothing is sent there: the tests hand its paths to a server.
const PUBLIC_URL: &str = "https://tollbook.example.com";
const CLIENT_SECRET: &str = "the client's secret: with + and %";

struct Provider {
    issuer: String,
    process: Running,
    _home: TempDir,
}

impl Provider {
    fn start(claims_in: &str) -> Self {
        let home = TempDir::new().unwrap();
        let mut command = node_script("oidc-provider.ts", home.path());
        command
            .args([&format!("{PUBLIC_URL}/sign-in/callback"), claims_in])
            .env("CLIENT_SECRET", CLIENT_SECRET);
        let mut process = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.as_mut().unwrap()).lines();
        let issuer = lines.find_map(|line| Some(line.unwrap().strip_prefix("issuer ")?.to_owned()));
        Self { issuer: issuer.expect("the provider ended"), process, _home: home }
    }

    fn server(&self, database: &Arc<TestDatabase>, more: &[(&str, &str)]) -> Server {
        let usual = [
            ("TOLLBOOK_PUBLIC_URL", PUBLIC_URL),
            ("TOLLBOOK_OIDC_ISSUER", &self.issuer),
            ("TOLLBOOK_OIDC_CLIENT_ID", "tollbook"),
            ("TOLLBOOK_OIDC_CLIENT_SECRET", CLIENT_SECRET),
        ];
        Server::on(database.clone(), &[&usual, more].concat())
    }

    /// Goes through the provider as `person`, or cancels there if that is null. Returns the path it sends them to.
    fn visit(&self, departure: &Answer, person: &Value) -> String {
        let mut url = Url::parse(location(departure)).unwrap();
        let mut cookies = BTreeMap::new();
        while url.as_str().starts_with(&self.issuer) {
            let jar =
                Vec::from_iter(cookies.iter().map(|(name, value)| format!("{name}={value}"))).join("; ");
            let request = tollbook::outbound::client(&url, Duration::from_secs(120)).get(url.as_str());
            let request =
                if person.is_null() { request } else { request.header("x-person", person.to_string()) };
            let answer = request.header("cookie", jar).config().max_redirects(0).build().call().unwrap();
            for cookie in answer.headers().get_all("set-cookie") {
                let (name, value) = pair(cookie.to_str().unwrap()).split_once('=').unwrap();
                cookies.insert(name.to_owned(), value.to_owned());
            }
            url = url.join(answer.headers()["location"].to_str().unwrap()).unwrap();
        }
        url.as_str().strip_prefix(PUBLIC_URL).unwrap().into()
    }

    fn sign_in(&self, server: &Server, person: Value) -> Answer {
        let departure = depart(server, "/");
        arrive(server, &self.visit(&departure, &person), &departure)
    }
}

fn pair(cookie: &str) -> &str {
    cookie.split(';').next().unwrap()
}

fn location(answer: &Answer) -> &str {
    answer.headers["location"].to_str().unwrap()
}

fn depart(server: &Server, next: &str) -> Answer {
    let next = String::from_iter(url::form_urlencoded::byte_serialize(next.as_bytes()));
    server.send("GET", &format!("/sign-in/oidc?next={next}"), &[], b"")
}

/// Opens `path` in the browser that got `departure`.
fn arrive(server: &Server, path: &str, departure: &Answer) -> Answer {
    server.send("GET", path, &[("cookie", pair(departure.headers["set-cookie"].to_str().unwrap()))], b"")
}

fn person(email: &str) -> Value {
    json!({ "email": email, "email_verified": true })
}

#[track_caller]
fn assert_refused(answer: Answer, code: &str) {
    assert_eq!(location(&answer), format!("/sign-in?problem={code}"));
    assert_eq!(session_cookie(&answer), None);
    assert!(tollbook::server::signin::word_problem(code).is_some());
}

#[test]
fn a_colleague_becomes_a_user_in_their_groups_team_whichever_server_they_come_back_to() {
    let settings = [
        ("TOLLBOOK_OIDC_DOMAINS", "example.org, @Example.com"),
        ("TOLLBOOK_OIDC_TEAMS", "eng-web=web,eng-data=data"),
        ("TOLLBOOK_OIDC_SCOPES", "groups"),
    ];
    for claims_in in ["userinfo", "id_token"] {
        let (provider, database) = (Provider::start(claims_in), Arc::new(TestDatabase::empty()));
        let [server, twin] = [(); 2].map(|()| provider.server(&database, &settings));
        let mut dev = json!({ "email": "Dev@Example.com", "email_verified": true, "name": "A Developer", "groups": ["all", "eng-web"] });
        let departure = depart(&server, "/approve?code=BCDF-GHJK");
        assert!(location(&departure).contains("code_challenge_method=S256"));
        let callback = provider.visit(&departure, &dev);
        let arrival = arrive(&twin, &callback, &departure);

        assert_eq!(location(&arrival), "/approve?code=BCDF-GHJK");
        let cookie = session_cookie(&arrival).unwrap();
        assert!(["HttpOnly", "SameSite=Lax", "Secure"].iter().all(|attribute| cookie.contains(attribute)));
        let user = server.send("GET", &format!("/v1/users/{DEV}"), &[("cookie", pair(cookie))], b"").json();
        assert_eq!([&user["name"], &user["role"], &user["team"]], ["A Developer", "member", "web"]);

        database.sql("update memberships set since = '2026-01-01', starts_at = '2026-01-01Z'");
        dev["groups"] = json!(["eng-data"]);
        provider.sign_in(&server, dev);
        provider.sign_in(&server, person(DEV));
        assert_eq!(table(&server, &server.admin, "/v1/memberships", &["team"]), ["web", "data"]);

        let log = server.log() + &twin.log();
        let code = callback.split(['=', '&']).nth(1).unwrap();
        assert!(
            [code, CLIENT_SECRET, &session_token(&arrival).unwrap()]
                .iter()
                .all(|secret| !log.contains(secret))
        );
    }
}

#[test]
fn the_sign_in_page_has_a_button_for_a_provider_that_leads_back_to_the_page_asked_for() {
    const BUTTON: &str = "\">Continue with single sign-on</a>";
    let provider = Provider::start("id_token");
    let server = provider.server(&Arc::new(TestDatabase::empty()), &[]);
    let page = |server: &Server| server.send("GET", "/sign-in?next=%2Fbudgets", &[], b"").text;
    let with_provider = page(&server);
    let (before, _) = with_provider.split_once(BUTTON).expect("the page has no button");
    let departure = server.send("GET", before.rsplit('"').next().unwrap(), &[], b"");
    let arrival = arrive(&server, &provider.visit(&departure, &person("admin@example.com")), &departure);
    assert_eq!(location(&arrival), "/budgets");
    assert!(session_cookie(&arrival).is_some());

    let without_provider = page(&server.twin());
    assert!(without_provider.contains(r#"name="token""#) && !without_provider.contains(BUTTON));
}

#[test]
fn only_a_verified_address_of_a_known_user_or_an_allowed_domain_gets_in() {
    let (provider, database) = (Provider::start("userinfo"), Arc::new(TestDatabase::empty()));
    let closed = provider.server(&database, &[]);
    let open = provider
        .server(&database, &[("TOLLBOOK_OIDC_DOMAINS", "example.com"), ("TOLLBOOK_OIDC_TRUST_EMAIL", "1")]);
    closed.post("/v1/users", json!({ "email": "ci@example.com", "kind": "service" }));
    closed.post("/v1/users", json!({ "email": "leaver@example.com" }));
    closed.post("/v1/users/leaver@example.com/deactivate", json!({}));
    for (server, claims, code) in [
        (&closed, person(DEV), "unknown_user"),
        (&closed, json!({ "email": "admin@example.com" }), "unverified"),
        (&open, json!({ "email": "admin@example.com", "email_verified": false }), "unverified"),
        (&open, json!({ "name": "No Address" }), "unverified"),
        (&open, person("dev@notexample.com"), "domain"),
        (&open, person("dev@example.com.example.org"), "domain"),
        (&open, person("leaver@example.com"), "deactivated"),
        (&open, person("ci@example.com"), "service_account"),
        (&open, Value::Null, "refused"),
    ] {
        assert_refused(provider.sign_in(server, claims), code);
    }
    assert_eq!(closed.rows("/v1/users").len(), 3);
    let admin = session_token(&provider.sign_in(&closed, person("admin@example.com"))).unwrap();
    assert_eq!(closed.get_as(&admin, "/v1/me").json()["role"], "admin");
    assert!(session_token(&provider.sign_in(&open, json!({ "email": DEV }))).is_some());
}

#[test]
fn a_sign_in_finishes_once_in_the_browser_that_started_it_and_stays_on_this_server() {
    let mut provider = Provider::start("id_token");
    let server = provider.server(&Arc::new(TestDatabase::empty()), &[]);
    let admin = person("admin@example.com");
    let (mine, theirs) = (depart(&server, "/"), depart(&server, "/"));
    let callback = provider.visit(&mine, &admin);
    assert_refused(server.send("GET", &callback, &[], b""), "expired");
    assert_refused(arrive(&server, &callback, &theirs), "expired");
    let state = |answer| location(answer).split('&').find(|part| part.starts_with("state=")).unwrap();
    assert_refused(arrive(&server, &callback.replace(state(&mine), state(&theirs)), &theirs), "provider");
    let callback = provider.visit(&mine, &admin);
    assert!(session_cookie(&arrive(&server, &callback, &mine)).is_some());
    assert_refused(arrive(&server, &callback, &mine), "provider");

    for next in [
        "https://example.org/",
        "//example.org",
        "/\\example.org",
        "/\t/example.org",
        "javascript:void(0)",
        "",
    ] {
        let departure = depart(&server, next);
        assert_eq!(location(&arrive(&server, &provider.visit(&departure, &admin), &departure)), "/");
    }

    let misconfigured =
        provider.server(&server.database, &[("TOLLBOOK_OIDC_CLIENT_SECRET", "a-wrong-secret")]);
    assert_refused(provider.sign_in(&misconfigured, admin), "provider");
    assert!(
        misconfigured.log().contains("invalid_client") && !misconfigured.log().contains("a-wrong-secret")
    );
    provider.process.kill();
    assert_refused(depart(&server, "/"), "provider");
    assert_refused(depart(&server.twin(), "/"), "not_configured");
}
