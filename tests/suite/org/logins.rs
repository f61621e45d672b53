use clap::Parser;
use tollbook::server::org::tokens::authenticate;
use tollbook::server::signin::{Client, invitations, sessions};
use tollbook::server::{App, Settings};

use super::*;

const CLIENT: Client = Client(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST));

/// Calls what the dashboard's pages call, on the server's database.
fn behind_a_page<T>(server: &Server, action: impl AsyncFnOnce(&App) -> T) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let app = App::open(&server.database.url, Settings::parse_from(["tollbook-server"])).await.unwrap();
        action(&app).await
    })
}

fn invite(server: &Server, user: &str) -> String {
    text(&server.post("/v1/invitations", json!({ "user": user }))["path"])
}

fn redeem(server: &Server, path: &str) -> Option<String> {
    let secret = path.strip_prefix("/invite/").unwrap();
    let cookie = behind_a_page(server, async |app| invitations::redeem(app, CLIENT, secret).await);
    cookie.ok().map(|cookie| cookie.value().into())
}

fn paste(server: &Server, token: &str) -> Option<String> {
    let cookie = behind_a_page(server, async |app| sessions::exchange(app, CLIENT, token).await);
    cookie.ok().map(|cookie| cookie.value().into())
}

#[test]
fn a_device_gets_one_narrow_token_after_approval_on_any_server() {
    let server = Server::start();
    let twin = server.twin();
    let mut login = start_login(&server).json();
    assert_eq!(claim(&twin, &login).status, 202);
    login["user_code"] = text(&login["user_code"]).replace('-', "").to_lowercase().into();
    decide(&twin, &server.admin, &login, "approve").json();
    decide(&twin, &server.token(DEV, "member"), &login, "approve").problem(404);

    let device = text(&claim(&server, &login).json()["token"]);
    claim(&twin, &login).problem(404);
    let me = twin.get_as(&device, "/v1/me").json();
    assert_eq!([&me["user"], &me["role"]], ["admin@example.com", "member"]);
    assert_eq!(table(&server, &device, "/v1/users", &["email"]), ["admin@example.com"]);
    decide(&server, &device, &start_login(&server).json(), "approve").problem(403);
}

#[test]
fn a_denied_or_expired_login_yields_nothing_and_is_cleared_away() {
    let server = Server::start();
    let [denied, approved, waiting] = [(); 3].map(|()| start_login(&server).json());
    decide(&server, &server.admin, &denied, "deny").json();
    decide(&server, &server.admin, &approved, "approve").json();
    claim(&server, &denied).problem(403);
    server.database.sql("update logins set expires_at = now()");
    claim(&server, &approved).problem(404);
    decide(&server, &server.admin, &waiting, "approve").problem(404);
    start_login(&server).json();
    assert_eq!(server.database.sql("select count(*) from logins"), "1");

    server.database.sql(
        "insert into logins select sha256(n::text::bytea), n, address, created_at, expires_at from logins, generate_series(1, 999) n",
    );
    assert!(start_login(&server).problem(429).contains("limit of 1000"));
}

#[test]
fn attempts_are_limited_for_each_address_behind_a_proxy_and_waiting_is_free() {
    let server = Server::with(&[("TOLLBOOK_SIGN_IN_LIMIT", "2"), ("TOLLBOOK_PROXIES", "1")]);
    let from = |hops: &str| server.send("POST", "/v1/logins", &[("x-forwarded-for", hops)], b"");
    let refusal = (1..50)
        .map(|invented| from(&format!("198.51.100.{invented}, 192.0.2.1")))
        .find(|answer| answer.status != 201);
    let refusal = refusal.expect("a hop that the client wrote is no way round the limit");
    assert!(refusal.problem(429).contains("limit of 2 sign-in attempts"));
    assert_eq!(refusal.headers["retry-after"], "30");

    let login = from("192.0.2.2").json();
    assert!((0..10).all(|_| claim(&server, &login).status == 202));
    assert!((0..50).any(|_| claim(&server, &json!({ "device_code": "guess" })).status == 429));
    assert_eq!(status_of(&server, &server.admin), 200);
    let guess = json!({ "user_code": "BBBB-BBBB" });
    assert!((0..200).any(|_| decide(&server, &server.admin, &guess, "approve").status == 429));
}

#[test]
fn an_invitation_works_once_and_only_while_it_stands() {
    let server = Server::start();
    let (replaced, link) = (invite(&server, DEV), invite(&server, DEV));
    assert_eq!(redeem(&server, &replaced), None);
    assert_eq!(table(&server, &server.admin, "/v1/invitations", &["user"]), [DEV]);
    let sessions = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| redeem(&server, &link))).map(|attempt| attempt.join().unwrap())
    });
    let [session] = &Vec::from_iter(sessions.into_iter().flatten())[..] else {
        panic!("not exactly one session")
    };
    assert_eq!(server.get_as(session, "/v1/me").json()["user"], DEV);

    let withdrawn = invite(&server, DEV);
    as_admin(&server, "DELETE", &format!("/v1/invitations/{DEV}"), json!({})).json();
    let expired = invite(&server, LEAD);
    server.database.sql("update invitations set expires_at = now()");
    assert_eq!([redeem(&server, &withdrawn), redeem(&server, &expired)], [None, None]);
}

#[test]
fn signing_out_ends_the_session_and_not_the_laptop_it_approved() {
    let server = Server::start();
    let session = redeem(&server, &invite(&server, DEV)).unwrap();
    let device = device_token(&server, &session);
    behind_a_page(&server, async |app| sessions::end(app, &authenticate(app, &session).await?).await)
        .unwrap();
    assert_eq!([status_of(&server, &session), status_of(&server, &device)], [401, 200]);
}

#[test]
fn a_pasted_token_gives_a_session_no_wider_or_longer_than_itself() {
    let server = Server::start();
    let token = text(&server.post("/v1/tokens", json!({ "scopes": ["read_all"], "days": 1 }))["token"]);
    let session = paste(&server, &token).unwrap();
    assert_eq!(server.get_as(&session, "/v1/me").json(), server.get_as(&token, "/v1/me").json());
    server.post("/v1/users", json!({ "email": "ci@example.com", "kind": "service" }));
    for other in [&session, &device_token(&server, &server.admin), &server.token("ci@example.com", "member")]
    {
        assert_eq!(paste(&server, other), None);
    }
    server.call(&token, "DELETE", "/v1/tokens/current", None).json();
    assert_eq!(status_of(&server, &session), 401);
}

#[test]
fn no_secret_reaches_the_log_or_the_database() {
    let server = Server::with(&[("TOLLBOOK_LOG", "trace")]);
    let (used, unused) = (invite(&server, DEV), invite(&server, LEAD));
    server.send("GET", &unused, &[], b"");
    server.send("POST", &unused, &[], b"");
    server.send("GET", &format!("{unused}/mistyped"), &[], b"");
    let session = redeem(&server, &used).unwrap();
    let pasted = paste(&server, &server.admin).unwrap();
    let login = start_login(&server).json();
    claim(&server, &login);
    let device = device_token(&server, &session);
    let renewed = text(&server.call(&device, "POST", "/v1/tokens/renew", None).json()["token"]);
    server.get_as(&format!("{device}x"), &format!("/v1/usage?token={device}")).problem(401);

    let (log, dump) = (server.log(), server.database.dump());
    assert!(log.contains("/v1/tokens/renew"));
    for secret in
        [&server.admin, &used, &unused, &session, &pasted, &text(&login["device_code"]), &device, &renewed]
    {
        let secret = secret.rsplit(['.', '/']).next().unwrap();
        assert!(!log.contains(secret) && !dump.contains(secret) && !dump.contains(&hex::encode(secret)));
    }
    assert!(!log.contains(&server.database.sql("select encode(secret, 'hex') from signing_keys")));
}

#[test]
fn signing_in_and_renewing_never_fail_because_an_admin_is_making_changes() {
    let server = Server::start();
    let (person, device) = (server.token(DEV, "member"), device_token(&server, &server.admin));
    std::thread::scope(|threads| {
        let signing_in = threads.spawn(|| {
            for _ in 0..8 {
                start_login(&server).json();
                server.call(&device, "POST", "/v1/tokens/renew", None).json();
                assert!(paste(&server, &person).is_some());
            }
        });
        for round in (0..).take_while(|_| !signing_in.is_finished()) {
            let user = format!("user{round}@example.com");
            invite(&server, &user);
            as_admin(&server, "POST", &format!("/v1/users/{user}/deactivate"), json!({})).json();
        }
    });
}
