//! Decides what each arriving request is: new, a correction or a duplicate.
//!
//! New rows, and markers for the ids that they replace, go into one insert. So the primary key settles
//! every race between users, and what is left to decide concerns rows that already exist.

use foldhash::{HashMap, HashSet};
use sqlx::PgConnection;
use uuid::Uuid;

use super::Entry;
use super::account::Terms;
use super::dictionary::Dictionary;
use super::rollups::Rollups;
use super::row::{self, Row, State};
use crate::server::Result;

#[derive(Default)]
pub struct Outcome {
    pub accepted: u64,
    pub corrected: u64,
}

/// Two records of one request.
struct Pair {
    better: Uuid,
    worse: Uuid,
}

/// `entries` have distinct ids, and the caller holds the user's lock.
pub async fn settle(
    transaction: &mut PgConnection,
    user_id: i32,
    terms: &Terms,
    dictionary: &mut Dictionary,
    mut entries: Vec<Entry>,
) -> Result<Outcome> {
    if entries.is_empty() {
        return Ok(Outcome::default());
    }
    for entry in &mut entries {
        entry.price = terms.book.price(user_id, entry.harness, &entry.request, None);
    }
    let (offered, pairs) = offer(&entries, dictionary);
    let fresh = row::insert_new(transaction, offered.iter().collect()).await?;
    let (inserted, taken): (Vec<_>, Vec<_>) = offered.into_iter().partition(|row| fresh.contains(&row.id));
    let found = row::load(transaction, &Vec::from_iter(taken.iter().map(|row| row.id))).await?;

    let standing: HashMap<_, _> = inserted.iter().chain(&found).map(|row| (row.id, row)).collect();
    let retired = retire(transaction, user_id, &pairs, &standing, &fresh).await?;
    let stays =
        |row: &&Row| row.user_id == user_id && row.state == State::Live && !retired.contains_key(&row.id);
    let correctable: Vec<_> = found.iter().filter(stays).cloned().collect();
    let mut changed = correct(transaction, terms, dictionary, &correctable, entries).await?;
    let outcome =
        Outcome { accepted: inserted.iter().filter(stays).count() as u64, corrected: changed.len() as u64 };
    changed.extend(retired.iter().map(|(id, state)| Row { state: *state, ..standing[id].clone() }));

    let mut rollups = Rollups::new(user_id, terms.zone.clone());
    inserted.iter().for_each(|row| rollups.add(row));
    for row in &changed {
        rollups.remove(standing[&row.id]);
        rollups.add(row);
    }
    row::overwrite(transaction, changed.iter().collect()).await?;
    rollups.apply(transaction).await?;
    Ok(outcome)
}

/// The rows to insert: each entry, unless another replaces it, and a marker for each replaced id.
fn offer(entries: &[Entry], dictionary: &Dictionary) -> (Vec<Row>, Vec<Pair>) {
    let mut rows: Vec<_> = entries.iter().map(|entry| entry.encode(dictionary)).collect();
    let (mut markers, mut named) = (HashMap::default(), HashMap::default());
    let mut pairs = Vec::new();
    for (entry, row) in entries.iter().zip(&rows) {
        // Of two records that name each other, the first stands.
        let Some(worse) = entry.replaces().filter(|worse| named.get(worse) != Some(&entry.id)) else {
            continue;
        };
        named.insert(entry.id, worse);
        pairs.push(Pair { better: entry.id, worse });
        markers.insert(worse, Row { id: worse, state: State::Replaced, replaces: Vec::new(), ..row.clone() });
    }
    rows.retain(|row| !markers.contains_key(&row.id));
    rows.extend(markers.into_values());
    (rows, pairs)
}

/// Which of the user's live rows stop counting, so that each pair counts once.
async fn retire(
    transaction: &mut PgConnection,
    user_id: i32,
    pairs: &[Pair],
    standing: &HashMap<Uuid, &Row>,
    fresh: &HashSet<Uuid>,
) -> Result<HashMap<Uuid, State>> {
    let own_and_live = |row: &Row| row.user_id == user_id && row.state == State::Live;
    let mut retired = HashMap::default();
    for pair in pairs {
        let (better, worse) = (standing[&pair.better], standing[&pair.worse]);
        // Holding the other user's row stops both users from retiring theirs at the same moment.
        let mut state_now = async |row: &Row| match row.user_id == user_id || fresh.contains(&row.id) {
            true => Ok(row.state),
            false => row::hold_state(transaction, row.id).await,
        };
        if own_and_live(worse) {
            let state = state_now(better).await?;
            let already_lost_to_it = state == State::Replaced && worse.replaces == better.id.as_bytes();
            if state != State::Yielded && !already_lost_to_it {
                retired.insert(worse.id, State::Replaced);
            }
        } else if own_and_live(better) && matches!(state_now(worse).await?, State::Live | State::Voided) {
            retired.insert(better.id, State::Yielded);
        }
    }
    Ok(retired)
}

/// Merges each entry into its stored row, and returns the rows that changed.
async fn correct(
    transaction: &mut PgConnection,
    terms: &Terms,
    dictionary: &mut Dictionary,
    stored: &[Row],
    entries: Vec<Entry>,
) -> Result<Vec<Row>> {
    if stored.is_empty() {
        return Ok(Vec::new());
    }
    let held = Entry::decode(transaction, dictionary, stored).await?;
    let mut arriving: HashMap<_, _> = entries.into_iter().map(|entry| (entry.id, entry)).collect();
    let merged = |(mut entry, before): (Entry, &Row)| {
        let earlier = entry.request.clone();
        entry.merge(arriving.remove(&entry.id)?);
        let after = Some(entry.encode(dictionary)).filter(|after| after != before)?;
        let Entry { user_id, harness, request, price, .. } = &entry;
        Some(after.priced(terms.book.corrected(*user_id, *harness, &earlier, request, price)))
    };
    Ok(held.into_iter().zip(stored).filter_map(merged).collect())
}
