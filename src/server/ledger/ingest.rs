//! A push, from its body to its commit.

use std::collections::hash_map::Entry as Slot;

use anyhow::Context;
use axum::body::Bytes;
use foldhash::HashMap;
use jiff::Timestamp;
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use super::dictionary::{Dictionary, model_key};
use super::row::{device_key, request_key, session_key};
use super::sessions::StoredSession;
use super::validate::{ValidBatch, read_batch};
use super::{Entry, account, devices, inventory, sessions, settle};
use crate::protocol::{BatchAnswer, Request};
use crate::server::database::retrying_deadlocks;
use crate::server::org::{Caller, Scope};
use crate::server::pricing::{Price, PriceBook};
use crate::server::throttle::Work;
use crate::server::{App, Result};

/// Stores a batch as the caller's. When this returns, it is on disk and in every rollup.
pub async fn ingest(app: &App, caller: &Caller, body: Bytes) -> Result<BatchAnswer> {
    caller.require(Scope::Upload)?;
    let turn = app.throttle.turn(caller.user_id, Work::Push).await?;
    let (app, caller) = (app.clone(), caller.clone());
    // It goes on if the sender hangs up: a `COPY` dropped halfway would leave its connection out of step.
    let push = tokio::spawn(async move {
        let _turn = turn;
        let answer = app.throttle.paced(retrying_deadlocks(|| attempt(&app, &caller, &body))).await?;
        app.metrics.count_batch(&answer);
        Ok(answer)
    });
    push.await.context("the push stopped")?
}

async fn attempt(app: &App, caller: &Caller, body: &[u8]) -> Result<BatchAnswer> {
    let now = Timestamp::now();
    let mut batch = read_batch(body, now)?;
    let mut connection = app.database.main.acquire().await?;
    let book = app.prices.book(&mut connection, caller.organisation.price_version).await?;
    batch.reject_absurd_costs(&book);
    let sent = batch.requests.len() as u64;
    let mut entries = entries_of(caller.user_id, &mut batch);
    let mut dictionary = define_names(&mut connection, caller, &book, &batch, &entries).await?;

    let mut transaction = connection.begin().await?;
    let terms = account::lock(app, &mut transaction, &[caller.user_id]).await?;
    let arriving = batch.sessions.into_values().map(|session| {
        let project_id = dictionary.id(session.project.as_deref());
        (session_key(session.harness, &session.id), StoredSession { session, project_id })
    });
    let sessions = sessions::merge(&mut transaction, caller.user_id, arriving.collect()).await?;
    let projects =
        sessions.values().filter_map(|held| Some((held.project_id, held.session.project.clone()?)));
    dictionary.add_names(projects.collect());
    for entry in &mut entries {
        let session = &sessions[&entry.session_key].session;
        entry.session_started_at = session.started_at;
        entry.project = entry.project.take().or_else(|| session.project.clone());
    }
    let outcome = settle::settle(&mut transaction, caller.user_id, &terms, &mut dictionary, entries).await?;
    let received_through = devices::record(&mut transaction, caller.user_id, &batch.device, now).await?;
    if let Some(inventory) = &batch.inventory {
        inventory::replace(&mut transaction, caller.user_id, batch.device.id, inventory, &dictionary, now)
            .await?;
    }
    transaction.commit().await?;
    Ok(BatchAnswer {
        accepted: outcome.accepted,
        corrected: outcome.corrected,
        duplicates: sent - outcome.accepted - outcome.corrected,
        rejected: batch.rejected,
        received_through,
    })
}

/// Takes the batch's requests, with repeats merged. They stay in the order sent, which keeps days together.
fn entries_of(user_id: i32, batch: &mut ValidBatch) -> Vec<Entry> {
    let device = device_key(batch.device.id);
    let keys: HashMap<_, _> =
        batch.sessions.iter().map(|(id, session)| (id, session_key(session.harness, id))).collect();
    let entry_of = |mut request: Request| {
        let (session, owner) = (&batch.sessions[&request.session_id], request.personal_id.then_some(user_id));
        request.replaces = request.replaces.map(|replaced| request_key(&replaced, owner).into());
        Entry {
            id: request_key(&request.id, owner),
            user_id,
            harness: session.harness,
            project: session.project.clone(),
            model_name: String::new(),
            price: Price::default(),
            device,
            session_key: keys[&request.session_id],
            session_started_at: session.started_at,
            request,
        }
    };
    let mut entries: Vec<Entry> = Vec::with_capacity(batch.requests.len());
    let mut positions: HashMap<Uuid, usize> = HashMap::default();
    for entry in batch.requests.drain(..).map(entry_of) {
        match positions.entry(entry.id) {
            Slot::Occupied(position) => entries[*position.get()].merge(entry),
            Slot::Vacant(position) => {
                position.insert(entries.len());
                entries.push(entry);
            }
        }
    }
    entries
}

async fn define_names(
    connection: &mut PgConnection,
    caller: &Caller,
    book: &PriceBook,
    batch: &ValidBatch,
    entries: &[Entry],
) -> Result<Dictionary> {
    let mut names: foldhash::HashSet<_> = entries.iter().flat_map(Entry::names).collect();
    names.extend(batch.sessions.values().filter_map(|session| session.project.as_deref()));
    for definition in batch.inventory.iter().flat_map(|inventory| &inventory.definitions) {
        names.extend(definition.project.as_deref().into_iter().chain([definition.name.as_str()]));
    }
    let models = entries.iter().map(|entry| model_key(&entry.request)).collect();
    Dictionary::define(connection, caller, book, names, models).await
}
