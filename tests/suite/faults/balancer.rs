//! Stands in front of the servers, takes turns between them, and can lose an answer.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Balancer {
    pub url: String,
    to_drop: Arc<AtomicUsize>,
}

impl Balancer {
    pub fn start(servers: [String; 2]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let balancer =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), to_drop: Arc::default() };
        let to_drop = balancer.to_drop.clone();
        std::thread::spawn(move || {
            for (client, server) in listener.incoming().flatten().zip(servers.iter().cycle()) {
                let (server, to_drop) = (server.trim_start_matches("http://").to_owned(), to_drop.clone());
                std::thread::spawn(move || relay(client, &server, &to_drop));
            }
        });
        balancer
    }

    /// The next `count` acknowledgements of a batch never arrive. Returns how many were still to be dropped.
    pub fn drop_answers(&self, count: usize) -> usize {
        self.to_drop.swap(count, Ordering::SeqCst)
    }
}

fn relay(mut client: TcpStream, server: &str, to_drop: &AtomicUsize) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from_client, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = server.read(&mut buffer) {
        let committed = memchr::memmem::find(&buffer[..length], b"\"accepted\"").is_some();
        let take_one =
            || to_drop.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_ok();
        if (committed && take_one()) || client.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    client.shutdown(Shutdown::Both)
}
