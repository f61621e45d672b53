//! A webhook on loopback that remembers what it was sent.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::support::wait_for;

pub const SECRET_PATH: &str = "/services/hush-hush";

#[derive(Clone)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

struct State {
    /// `None` never answers.
    status: Option<u16>,
    received: Vec<Received>,
}

pub struct Hook {
    pub url: String,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

impl Hook {
    pub fn start() -> Self {
        Self::answering(Some(200))
    }

    pub fn answering(status: Option<u16>) -> Self {
        let state = Arc::new(Mutex::new(State { status, received: Vec::new() }));
        let shared = state.clone();
        let receive = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let status = {
                let mut state = shared.lock().unwrap();
                state.received.push(Received { path: uri.path().into(), headers, body });
                state.status
            };
            let Some(status) = status else { return std::future::pending().await };
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")])
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}{SECRET_PATH}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self { url, state, _runtime: runtime }
    }

    pub fn answer_with(&self, status: u16) {
        self.state.lock().unwrap().status = Some(status);
    }

    pub fn received(&self) -> Vec<Received> {
        self.state.lock().unwrap().received.clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Received> {
        wait_for(&format!("the webhook has {count} messages"), || self.received().len() >= count);
        self.received()
    }

    /// One field of each message's `data`, once there are `count` or more.
    #[track_caller]
    pub fn data(&self, count: usize, field: &str) -> Value {
        self.wait_for(count).iter().map(|message| message.json()["data"][field].take()).collect()
    }
}
