//! Removes who a person was, and keeps what they spent.

use jiff::Timestamp;
use jiff_sqlx::ToSqlx;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgConnection};

use super::users::{self, User};
use super::{Admin, audit, organisation};
use crate::server::{App, Result};

/// `.invalid` is reserved, so no provider can vouch for such an address.
pub(super) const NAMELESS_HOST: &str = "@erased.invalid";
/// Where an audit entry keeps the address that a user had before.
pub(super) const FORMER_EMAIL: &str = "former_email";
/// Tables and columns whose text may mention a person. Everything else refers to users by id.
const FREE_TEXT: [(&str, &str); 4] =
    [("tokens", "name"), ("budgets", "name"), ("digests", "name"), ("deliveries", "body")];

/// Deactivates the person, and replaces their addresses and names wherever those were recorded.
pub async fn erase(app: &App, admin: &Admin, email: &str) -> Result<User> {
    let (mut transaction, _) = organisation::begin_change(app).await?;
    let user = users::load(&mut transaction, email).await?;
    if user.erased {
        return Ok(user);
    }
    users::switch(&mut transaction, admin, &user, false).await?;
    users::keep_an_admin(&mut transaction, &user).await?;
    let nameless = format!("person-{}{NAMELESS_HOST}", user.id);
    let mentions = mentions_of(&mut transaction, &user).await?;
    replace_in_audit_log(&mut transaction, &user.email, &nameless).await?;
    sqlx::query("update audit_log set detail = detail - $2 - 'name' where detail ->> 'user' = $1")
        .bind(&nameless)
        .bind(FORMER_EMAIL)
        .execute(&mut *transaction)
        .await?;
    sqlx::query("delete from tokens where user_id = $1").bind(user.id).execute(&mut *transaction).await?;
    for mention in mentions {
        replace_in_audit_log(&mut transaction, &mention, &nameless).await?;
        for column in FREE_TEXT {
            replace_in_column(&mut transaction, column, &mention, &nameless).await?;
        }
    }
    sqlx::query("update users set email = $2, name = null, role = 'member', erased_at = $3 where id = $1")
        .bind(user.id)
        .bind(&nameless)
        .bind(Timestamp::now().to_sqlx())
        .execute(&mut *transaction)
        .await?;
    audit::record(&mut transaction, admin, "user.erase", json!({ "user": nameless })).await?;
    let erased = users::load(&mut transaction, &nameless).await?;
    transaction.commit().await?;
    Ok(erased)
}

/// Every address and full name that the user has had, except those that are now someone else's.
/// A name of one word, such as `Admin` or `Claude`, may mean anything where it appears, so it is left out.
async fn mentions_of(transaction: &mut PgConnection, user: &User) -> Result<Vec<String>> {
    let mentions = sqlx::query_scalar(
        "select mention from (
             select unnest(array[detail ->> $3, detail ->> 'name'])
             from audit_log where detail ->> 'user' = $2 and action like 'user.%'
             union select unnest(array[email, name]) from users where id = $1
         ) as known (mention)
         where mention ~ '[@ ]' and not exists (select from users where id <> $1 and mention in (email, name))
         order by length(mention) desc",
    );
    Ok(mentions.bind(user.id).bind(&user.email).bind(FORMER_EMAIL).fetch_all(transaction).await?)
}

/// Also after a change of address, so that all of a person's entries are found under their present one.
pub(super) async fn replace_in_audit_log(transaction: &mut PgConnection, old: &str, new: &str) -> Result<()> {
    let entries =
        sqlx::query_as("select id, detail from audit_log where strpos(lower(detail::text), lower($1)) > 0");
    // As it is spelt within JSON.
    let quoted = json!(old).to_string();
    let entries: Vec<(i64, Value)> =
        entries.bind(&quoted[1..quoted.len() - 1]).fetch_all(&mut *transaction).await?;
    let (ids, mut details): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    details.iter_mut().for_each(|detail| replace_in_json(detail, old, new));
    sqlx::query(
        "update audit_log a set detail = n.detail from unnest($1, $2) as n (id, detail) where a.id = n.id",
    )
    .bind(ids)
    .bind(details)
    .execute(transaction)
    .await?;
    Ok(())
}

async fn replace_in_column(
    transaction: &mut PgConnection,
    (table, column): (&str, &str),
    old: &str,
    new: &str,
) -> Result<()> {
    let select =
        format!("select distinct {column} from {table} where strpos(lower({column}), lower($1)) > 0");
    let texts: Vec<String> =
        sqlx::query_scalar(AssertSqlSafe(select)).bind(old).fetch_all(&mut *transaction).await?;
    for text in texts {
        let replaced = match serde_json::from_str(&text) {
            Ok(mut message @ Value::Object(_)) => {
                replace_in_json(&mut message, old, new);
                message.to_string()
            }
            _ => replace_mentions(&text, old, new),
        };
        let update = AssertSqlSafe(format!("update {table} set {column} = $2 where {column} = $1"));
        sqlx::query(update).bind(text).bind(replaced).execute(&mut *transaction).await?;
    }
    Ok(())
}

fn replace_in_json(value: &mut Value, old: &str, new: &str) {
    match value {
        Value::String(text) => *text = replace_mentions(text, old, new),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_in_json(item, old, new)),
        Value::Object(fields) => fields.values_mut().for_each(|field| replace_in_json(field, old, new)),
        _ => {}
    }
}

/// Replaces `old` where it is not part of a longer word or address: `a@example.com` is not in `data@example.com`.
fn replace_mentions(text: &str, old: &str, new: &str) -> String {
    fn continues(mut beyond: impl Iterator<Item = char>, joiners: &str) -> bool {
        beyond.find(|character| !joiners.contains(*character)).is_some_and(char::is_alphanumeric)
    }
    let (mut replaced, mut copied) = (String::new(), 0);
    for (start, _) in text.to_ascii_lowercase().match_indices(&old.to_ascii_lowercase()) {
        let end = start + old.len();
        if !continues(text[..start].chars().rev(), ".-_+'") && !continues(text[end..].chars(), ".-") {
            replaced.extend([&text[copied..start], new]);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::replace_mentions;

    #[test]
    fn only_whole_mentions_are_replaced_in_any_case() {
        let replaced = |text| replace_mentions(text, "a@example.com", "X");
        assert_eq!(replaced("A@Example.com's laptop, for 'a@example.com'."), "X's laptop, for 'X'.");
        for other in [
            "data@example.com",
            "b.a@example.com",
            "o'a@example.com",
            "a@example.com.au",
            "a@example.community",
        ] {
            assert_eq!(replaced(other), other);
        }
    }
}
