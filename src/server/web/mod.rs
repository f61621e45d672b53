//! The dashboard. Its pages call the same functions as the API, for the same caller.

mod address;
mod assets;
mod colours;
mod format;
mod guard;
mod pages;
mod parts;
mod period;
mod settings;
mod sign_in;
mod view;
mod visit;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use parts::{Notice, Page, Posted};
use visit::Visit;

use super::{App, Error, Result};

pub fn router() -> Router<App> {
    Router::new()
        .merge(pages::router())
        .merge(settings::router())
        .merge(sign_in::router())
        .merge(assets::router())
        .fallback(not_found)
}

fn page<Shown>(show: impl FnOnce(Visit) -> Shown + Clone + Send + Sync + 'static) -> MethodRouter<App>
where
    Shown: Future<Output = Result<Page>> + Send,
{
    get(|visit: Visit| async move { visit.show(show(visit.clone()).await) })
}

/// A page whose forms post to itself. `act` answers with a notice when there is more to say than "Saved".
/// That is shown at once, without a redirect, so that a secret never passes through an address.
fn page_with_forms<Shown, Done>(
    show: fn(Visit, Posted) -> Shown,
    act: fn(Visit, Posted) -> Done,
) -> MethodRouter<App>
where
    Shown: Future<Output = Result<Page>> + Send + 'static,
    Done: Future<Output = Result<Option<Notice>>> + Send + 'static,
{
    page(move |visit| show(visit, Posted::default())).post(
        move |visit: Visit, mut posted: Posted| async move {
            let finished = visit.address.at(&visit.address.path, |name| name != "edit");
            let outcome = act(visit.clone(), posted.clone()).await;
            posted.refused = outcome.is_err();
            let page = match outcome {
                Ok(None) => return Redirect::to(&format!("{finished}#saved")).into_response(),
                Ok(Some(notice)) => {
                    let page = show(visit.at(finished), posted).await;
                    // The notice may hold the only copy of a secret.
                    Ok(page.unwrap_or_else(|error| Page::failed(&error)).with_first(notice))
                }
                Err(error) => show(visit.clone(), posted).await.map(|page| page.refused(&error)),
            };
            visit.show(page)
        },
    )
}

async fn not_found(State(app): State<App>, headers: HeaderMap) -> Response {
    match visit::wants_page(&headers) {
        true => sign_in::refusal(&app, &Error::NotFound("there is no such page".into())),
        false => StatusCode::NOT_FOUND.into_response(),
    }
}
