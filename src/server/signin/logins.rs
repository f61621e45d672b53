//! `tollbook login`: a device asks, its owner approves in a browser, and the device claims its token.

use jiff::{SignedDuration, Timestamp};
use jiff_sqlx::ToSqlx;
use serde_json::json;
use uuid::Uuid;

use super::{Client, attempts, sessions};
use crate::protocol::account::{IssuedToken, PendingLogin};
use crate::server::org::tokens::{self, DEVICE_LIFETIME, DEVICE_SCOPES, NewToken, TokenKind};
use crate::server::org::{Caller, audit};
use crate::server::{App, Error, Result, secret};

const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
const POLL_SECONDS: u32 = 2;
const WAITING_PER_ADDRESS: i64 = 1_000;
const WAITING_IN_ALL: i64 = 50_000;
/// Without vowels, so that no code is a word, and without digits, which look like letters.
const CODE_LETTERS: &[u8; 20] = b"BCDFGHJKLMNPQRSTVWXZ";

/// A login that waits for approval.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct WaitingLogin {
    pub user_code: String,
    /// The network address that it was started from.
    pub address: String,
    #[sqlx(try_from = "jiff_sqlx::Timestamp")]
    pub created_at: Timestamp,
}

pub async fn start(app: &App, client: Client) -> Result<PendingLogin> {
    client.count_attempt(app)?;
    let (now, address) = (Timestamp::now(), client.0.to_string());
    let mut transaction = app.database.begin_shared().await?;
    sqlx::query("delete from logins where expires_at <= $1")
        .bind(now.to_sqlx())
        .execute(&mut *transaction)
        .await?;
    let waiting = sqlx::query_as("select count(*) filter (where address = $1), count(*) from logins");
    let (from_here, in_all): (i64, i64) = waiting.bind(&address).fetch_one(&mut *transaction).await?;
    if from_here >= WAITING_PER_ADDRESS || in_all >= WAITING_IN_ALL {
        let detail = format!(
            "logins that wait for approval are at the limit of {WAITING_PER_ADDRESS} from one address or \
             {WAITING_IN_ALL} in all; try again in a few minutes"
        );
        return Err(Error::Throttled { detail, retry_seconds: 60 });
    }
    let (device_code, expires_at) = (secret::generate()?, now + LIFETIME);
    loop {
        let letters = secret::random::<8>()?
            .map(|byte| char::from(CODE_LETTERS[usize::from(byte) % CODE_LETTERS.len()]));
        let user_code = normal_code(&String::from_iter(letters));
        let insert = sqlx::query(
            "insert into logins (device_code_hash, user_code, address, created_at, expires_at)
             values ($1, $2, $3, $4, $5) on conflict do nothing",
        )
        .bind(secret::hash(&device_code))
        .bind(&user_code)
        .bind(&address)
        .bind(now.to_sqlx())
        .bind(expires_at.to_sqlx());
        if insert.execute(&mut *transaction).await?.rows_affected() == 1 {
            transaction.commit().await?;
            let approval_path = format!("/approve?code={user_code}");
            return Ok(PendingLogin {
                device_code,
                user_code,
                approval_path,
                expires_at,
                poll_seconds: POLL_SECONDS,
            });
        }
    }
}

/// `BCDF-GHJK`, however it was typed.
fn normal_code(typed: &str) -> String {
    let mut code: String = typed.chars().filter(char::is_ascii_alphanumeric).collect();
    code.insert(code.len() / 2, '-');
    code.to_ascii_uppercase()
}

fn unknown_code() -> Error {
    Error::NotFound("no login waits under that code; run `tollbook login` again".into())
}

/// The ancestors of a device's token that this caller approves.
fn check_approver(app: &App, caller: &Caller) -> Result<Vec<Uuid>> {
    let ancestors = sessions::token_of_person(caller)?.lineage()?;
    DEVICE_SCOPES.into_iter().try_for_each(|scope| caller.require(scope))?;
    attempts::count_code(app, caller.user_id)?;
    Ok(ancestors)
}

pub async fn look_up(app: &App, caller: &Caller, user_code: &str) -> Result<WaitingLogin> {
    check_approver(app, caller)?;
    let login = sqlx::query_as(
        "select * from logins where user_code = $1 and approved is null and expires_at > now()",
    );
    login.bind(normal_code(user_code)).fetch_optional(&app.database.main).await?.ok_or_else(unknown_code)
}

/// Lets the device upload and read as the caller.
pub async fn approve(app: &App, caller: &Caller, user_code: &str) -> Result<()> {
    decide(app, caller, user_code, true).await
}

pub async fn deny(app: &App, caller: &Caller, user_code: &str) -> Result<()> {
    decide(app, caller, user_code, false).await
}

async fn decide(app: &App, caller: &Caller, user_code: &str, approved: bool) -> Result<()> {
    let ancestors = check_approver(app, caller)?;
    let mut transaction = app.database.begin_shared().await?;
    let decision = sqlx::query(
        "update logins set user_id = $2, approved = $3, ancestors = $4
         where user_code = $1 and approved is null and expires_at > $5",
    )
    .bind(normal_code(user_code))
    .bind(caller.user_id)
    .bind(approved)
    .bind(ancestors)
    .bind(Timestamp::now().to_sqlx());
    if decision.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Err(unknown_code());
    }
    let action = if approved { "login.approve" } else { "login.deny" };
    audit::record(&mut transaction, caller, action, json!({ "user": caller.email })).await?;
    Ok(transaction.commit().await?)
}

/// The device's token, once. `None` while the login waits, and asking then counts as no attempt.
pub async fn claim(app: &App, client: Client, device_code: &str) -> Result<Option<IssuedToken>> {
    let hash = secret::hash(device_code);
    let gone = || Error::NotFound("this login has expired or been used; run `tollbook login` again".into());
    let approved =
        sqlx::query_scalar("select approved from logins where device_code_hash = $1 and expires_at > now()");
    match approved.bind(&hash).fetch_optional(&app.database.main).await? {
        None => return client.count_attempt(app).and(Err(gone())),
        Some(None) => return Ok(None),
        Some(Some(false)) => return Err(Error::Forbidden("this login was denied in the browser".into())),
        Some(Some(true)) => {}
    }
    let mut transaction = app.database.begin_shared().await?;
    let taken = sqlx::query_as("delete from logins where device_code_hash = $1 returning user_id, ancestors");
    let (user_id, ancestors): (i32, Vec<Uuid>) =
        taken.bind(&hash).fetch_optional(&mut *transaction).await?.ok_or_else(gone)?;
    let name = Some("tollbook login".into());
    let new = NewToken {
        user_id,
        kind: TokenKind::Device,
        name,
        scopes: DEVICE_SCOPES.into(),
        lifetime: DEVICE_LIFETIME,
    };
    let (_, issued) = tokens::issue_under(&mut transaction, new, &ancestors).await?;
    transaction.commit().await?;
    Ok(Some(issued))
}
