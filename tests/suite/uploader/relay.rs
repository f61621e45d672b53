//! Stands between the uploader and a server, to see what is sent and to answer in the server's place.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::support::Server;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub authorization: String,
    /// Decompressed. Null when there is none.
    pub body: Value,
}

pub struct Reply {
    pub status: u16,
    pub header: Option<&'static str>,
    pub body: String,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, header: None, body: String::new() }
    }

    pub fn json(body: Value) -> Self {
        Self { body: body.to_string(), ..Self::status(200) }
    }
}

pub struct Relay {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Relay {
    pub fn to(server: &Server) -> Self {
        Self::with(server, |_, forward| forward())
    }

    /// `answer` gets each call, and a function that passes it on to the server.
    pub fn with(
        server: &Server,
        mut answer: impl FnMut(&Call, &dyn Fn() -> Reply) -> Reply + Send + 'static,
    ) -> Self {
        let (calls, target) = (Arc::<Mutex<Vec<Call>>>::default(), server.url.clone());
        let seen = calls.clone();
        let address = listen(move |mut stream| {
            let call = read_call(&mut stream)?;
            seen.lock().unwrap().push(call.clone());
            write_reply(&mut stream, answer(&call, &|| forward(&target, &call)))
        });
        Self { url: format!("http://{address}"), calls }
    }

    /// The batches since the last time this was asked.
    pub fn batches(&self) -> Vec<Value> {
        let calls = std::mem::take(&mut *self.calls.lock().unwrap());
        calls.into_iter().filter(|call| call.path == "/v1/batches").map(|call| call.body).collect()
    }
}

/// Serves one connection at a time on loopback, and says where.
pub fn listen(mut serve: impl FnMut(TcpStream) -> Option<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream)));
    address
}

pub fn read_call(stream: &mut impl Read) -> Option<Call> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    if header("content-encoding") == "zstd" {
        body = zstd::decode_all(&body[..]).unwrap();
    }
    let mut start = head.first()?.split(' ').map(String::from);
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Some(Call {
        method: start.next()?,
        path: start.next()?,
        authorization: header("authorization").into(),
        body,
    })
}

pub fn write_reply(stream: &mut impl Write, Reply { status, header, body }: Reply) -> Option<()> {
    let header = header.map(|header| format!("{header}\r\n")).unwrap_or_default();
    let length = body.len();
    let text =
        format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n{header}\r\n{body}");
    stream.write_all(text.as_bytes()).and_then(|()| stream.flush()).ok()
}

pub fn forward(server: &str, call: &Call) -> Reply {
    let request = ureq::http::Request::builder().method(&*call.method).uri(format!("{server}{}", call.path));
    let request =
        request.header("authorization", &call.authorization).header("content-type", "application/json");
    let body = if call.body.is_null() { String::new() } else { call.body.to_string() };
    let client = tollbook::outbound::client(&server.parse().unwrap(), Duration::from_secs(120));
    let mut response = client.run(request.body(body).unwrap()).unwrap();
    Reply { body: response.body_mut().read_to_string().unwrap(), ..Reply::status(response.status().as_u16()) }
}
