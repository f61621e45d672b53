//! The router, the layers around it, and the loop that serves it.

use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{ConnectInfo, DefaultBodyLimit, MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_io_timeout::TimeoutWriter;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::CompressionLevel;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::compression::CompressionLayer;
use tower_http::cors::{Any, CorsLayer};
use tower_http::decompression::RequestDecompressionLayer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::timeout::{RequestBodyTimeoutLayer, TimeoutLayer};
use tracing::Instrument;
use uuid::Uuid;

use super::error::problem;
use super::{App, api, jobs, mcp, signin, web};
use crate::protocol::limits::BODY_BYTES;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// For receiving a request and starting its answer, however slowly the client trickles.
const REQUEST_TIME: Duration = Duration::from_secs(600);
const DRAIN_TIME: Duration = Duration::from_secs(20);

/// Serves and runs the background jobs until `shutdown`, then lets requests under way finish.
pub async fn serve(app: App, mut listener: TcpListener, shutdown: impl Future<Output = ()>) {
    let patience = Duration::from_secs(app.settings.client_seconds);
    let router = router(&app, patience);
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience);
    let connections = GracefulShutdown::new();
    let accept = async {
        loop {
            let (stream, peer) = Listener::accept(&mut listener).await;
            let _ = stream.set_nodelay(true);
            let mut stream = Box::pin(TimeoutWriter::new(stream));
            stream.as_mut().set_timeout_pinned(Some(patience));
            let service = router.clone().map_request(move |mut request: Request<_>| {
                request.extensions_mut().insert(ConnectInfo(peer));
                request
            });
            let connection =
                builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
            tokio::spawn(connections.watch(connection));
        }
    };
    tokio::select! {
        () = accept => {}
        () = jobs::run(&app) => {}
        () = shutdown => {}
    }
    drop(listener);
    let _ = tokio::time::timeout(DRAIN_TIME, async {
        connections.shutdown().await;
        app.database.close().await;
    })
    .await;
}

fn router(app: &App, patience: Duration) -> Router {
    let cors = CorsLayer::new()
        .allow_origin(app.settings.cors_origin.clone())
        .allow_methods(Any)
        .allow_headers([header::AUTHORIZATION, header::CONTENT_TYPE]);
    let body = ServiceBuilder::new()
        .layer(RequestBodyLimitLayer::new(BODY_BYTES))
        .layer(RequestBodyTimeoutLayer::new(patience))
        .layer(RequestDecompressionLayer::new())
        .layer(DefaultBodyLimit::max(BODY_BYTES));
    let api = api::router().merge(mcp::router());
    let api = if app.settings.cors_origin.is_empty() { api } else { api.layer(cors) };
    api.merge(signin::router())
        .merge(web::router())
        .layer(body)
        .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, REQUEST_TIME))
        .layer(CatchPanicLayer::new())
        .layer(middleware::from_fn_with_state(app.clone(), observe))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .with_state(app.clone())
}

/// Logs and counts each answer under a request id. The route is logged, never the address, which may hold a secret.
async fn observe(State(app): State<App>, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let id = Uuid::new_v4().simple().to_string();
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    let span = tracing::info_span!("request", id);
    let mut response = as_problem(next.run(request).instrument(span.clone()).await).await;
    let (status, took) = (response.status().as_u16(), started.elapsed());
    app.metrics.count_answer(route, status, took);
    if !matches!((route, status), ("/healthz" | "/readyz", 200)) {
        tracing::info!(parent: &span, %method, route, status, ms = took.as_millis() as u64, "answered");
    }
    let headers = response.headers_mut();
    headers.insert(REQUEST_ID, id.try_into().expect("hex digits make a header value"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// Turns the bare refusals of axum and its layers into problem documents.
async fn as_problem(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    if status.as_u16() < 400 || kind.is_some_and(|kind| !kind.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let detail = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            format!(
                "the body passed the limit of {} MiB, which also holds after decompression",
                BODY_BYTES >> 20
            )
        }
        StatusCode::NOT_FOUND => "there is no such path; /docs lists them".into(),
        StatusCode::METHOD_NOT_ALLOWED => "this path does not take that method".into(),
        StatusCode::UNSUPPORTED_MEDIA_TYPE if text.is_empty() => {
            "compress with gzip or zstd, or not at all".into()
        }
        StatusCode::REQUEST_TIMEOUT => format!("the request passed the limit of {REQUEST_TIME:?}"),
        _ => String::from_utf8_lossy(&text).into_owned(),
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts.headers, problem(status, &detail)).into_response()
}
