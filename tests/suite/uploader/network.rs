//! Busy servers, small body limits, TLS and proxies.

use std::io::Write;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

use super::relay::{Relay, Reply, forward, listen, read_call, write_reply};
use super::{failure, laptop_of, ledger, set, spent};
use crate::support::{Server, isolated, succeed};

#[test]
fn a_push_outlasts_a_busy_server_a_lost_answer_and_a_small_body_limit() {
    let server = Server::start();
    let mut batches = 0;
    let relay = Relay::with(&server, move |call, forward| {
        let Some(requests) = call.body["requests"].as_array() else { return forward() };
        batches += 1;
        match batches {
            1 => Reply { header: Some("retry-after: 3"), ..Reply::status(429) },
            2 => Reply { header: Some("retry-after: Thu, 01 Jan 2026 00:00:00 GMT"), ..Reply::status(503) },
            _ if requests.len() > 30 => Reply::status(413),
            6 => Reply { status: 502, ..forward() },
            _ => forward(),
        }
    });
    let (mut laptop, mut agent) = laptop_of(&server);
    set(&mut laptop, "TOLLBOOK_URL", &relay.url);
    agent.append(100);
    laptop.run(&["push"]);
    assert_eq!(ledger(&server), spent(&agent));
}

#[test]
fn an_answer_that_is_no_acknowledgement_leaves_the_rows_waiting() {
    let server = Server::start();
    let forgetful = json!({"accepted": 3, "corrected": 0, "duplicates": 0, "rejected": []});
    let mut replies = vec![
        Reply::json(forgetful),
        Reply { header: Some("location: /elsewhere"), ..Reply::status(301) },
        Reply { body: "<h1>Welcome to the hotel's network</h1>".into(), ..Reply::status(200) },
    ];
    let relay = Relay::with(&server, move |call, forward| {
        replies.pop_if(|_| call.path == "/v1/batches").unwrap_or_else(forward)
    });
    let (mut laptop, mut agent) = laptop_of(&server);
    set(&mut laptop, "TOLLBOOK_URL", &relay.url);
    agent.append(3);
    for cause in ["did not answer as a tollbook server", "/elsewhere", "does not keep"] {
        let error = failure(&mut laptop.command(&["push"]));
        assert!(error.contains(cause) && error.contains("3 requests kept"), "{error}");
    }
    set(&mut laptop, "TOLLBOOK_TOKEN", "revoked");
    let error = failure(&mut laptop.command(&["push"]));
    assert!(error.contains("TOLLBOOK_TOKEN") && error.contains("tollbook login"), "{error}");
    set(&mut laptop, "TOLLBOOK_TOKEN", &server.admin);
    laptop.run(&["push"]);
    assert_eq!(ledger(&server), spent(&agent));
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_behind_a_proxy_is_reached_over_tls_once_the_system_trusts_it() {
    let server = Server::start();
    let (mut laptop, mut agent) = laptop_of(&server);
    let certify = |name: &str| {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem \
             -subj /CN={name} -addext subjectAltName=DNS:tollbook.test -addext basicConstraints=CA:FALSE"
        );
        succeed(isolated("openssl", laptop.home()).args(request.split(' ')));
        laptop.home().join(format!("{name}.pem"))
    };
    let (certificate, unrelated) = (certify("server"), certify("unrelated"));
    let key = PrivateKeyDer::from_pem_file(certificate.with_extension("key")).unwrap();
    #[expect(deprecated, reason = "it is the provider that the uploader links")]
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(
        tls.with_single_cert(vec![CertificateDer::from_pem_file(&certificate).unwrap()], key).unwrap(),
    );

    // The proxy is also the far end of its tunnels, so the name is never looked up.
    let target = server.url.clone();
    let proxy = listen(move |mut stream| {
        let tunnel = read_call(&mut stream)?;
        assert_eq!([tunnel.method, tunnel.path, tunnel.authorization], ["CONNECT", "tollbook.test:443", ""]);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).ok()?, stream);
        let call = read_call(&mut stream)?;
        write_reply(&mut stream, forward(&target, &call))
    });
    agent.append(3);
    set(&mut laptop, "TOLLBOOK_URL", "https://tollbook.test");
    set(&mut laptop, "HTTPS_PROXY", &format!("http://{proxy}"));
    let error = failure(laptop.command(&["push"]).env("SSL_CERT_FILE", unrelated));
    assert!(error.contains("certificate"), "{error}");
    succeed(laptop.command(&["push"]).env("SSL_CERT_FILE", certificate));
    assert_eq!(ledger(&server), spent(&agent));

    set(&mut laptop, "TOLLBOOK_URL", "http://tollbook.test");
    for command in [&["push"][..], &["report"], &["login", "http://tollbook.test"]] {
        assert!(failure(&mut laptop.command(command)).contains("plain HTTP"));
    }
}
