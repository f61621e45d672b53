//! Two records of one request.

use serde_json::{Value, json};

use super::batches::outcome;
use crate::support::{Server, request, with};

const NOON: &str = "2026-03-09T12:00:00Z";

/// The worse record, the better one alone, and the better one naming the worse.
fn records(case: usize) -> [Value; 3] {
    let (worse, better) = (format!("worse-{case}"), request(&format!("better-{case}"), NOON, 10));
    let paired = with(better.clone(), json!({ "replaces": worse, "agent": "build" }));
    [request(&worse, NOON, 7), better, paired]
}

const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

#[test]
fn the_better_record_alone_counts_in_any_order_and_any_batching() {
    let server = Server::start();
    for (case, order) in ORDERS.into_iter().enumerate() {
        for index in order.into_iter().chain(order) {
            server.push(&server.admin, &[records(case)[index].clone()]);
        }
        let together = order.map(|index| records(case + ORDERS.len())[index].clone());
        assert_eq!(outcome(&server.push(&server.admin, &together)), [1, 0, 2]);
    }
    assert_eq!(server.by("agent", "output_tokens"), json!({ "build": 120 }));
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn a_pair_counts_once_whoever_sends_which_record() {
    let server = Server::start();
    let tokens = [server.admin.clone(), server.token("other@example.com", "member")];
    let mut case = 0;
    for order in ORDERS {
        for senders in 0..4 {
            case += 1;
            let send = |sender: usize, index: usize| {
                server.push(&tokens[sender & 1], &[records(case)[index].clone()])
            };
            order.into_iter().enumerate().for_each(|(turn, index)| drop(send(senders >> turn, index)));
            for index in order {
                send(0, index);
                send(1, index);
            }
            assert_eq!(server.totals("")["requests"], case, "order {order:?}, senders {senders:b}");
        }
    }
    server.assert_rollups_equal_the_ledger();
}

#[test]
fn nobody_replaces_another_persons_row() {
    let server = Server::start();
    let [worse, _, paired] = records(0);
    server.push(&server.admin, &[worse]);
    assert_eq!(outcome(&server.push(&server.token("other@example.com", "member"), &[paired])), [0, 0, 1]);
    assert_eq!(server.by("user", "output_tokens"), json!({ "admin@example.com": 7 }));
}

#[test]
fn two_people_pairing_at_the_same_moment_leave_exactly_one_row() {
    let server = Server::start();
    let tokens = [server.admin.clone(), server.token("other@example.com", "member")];
    for case in 0..4 {
        let [worse, better, paired] = records(case);
        server.push(&tokens[0], &[worse]);
        server.push(&tokens[1], &[better]);
        std::thread::scope(|threads| {
            for token in &tokens {
                threads.spawn(|| server.push(token, std::slice::from_ref(&paired)));
            }
        });
    }
    assert_eq!(server.totals("")["requests"], 4);
}

#[test]
fn two_records_that_name_each_other_count_once() {
    let server = Server::start();
    let naming = |id: &str, other: &str| with(request(id, NOON, 1), json!({ "replaces": other }));
    for _ in 0..2 {
        server.push(&server.admin, &[naming("a", "b")]);
        server.push(&server.admin, &[naming("b", "a")]);
        server.push(&server.admin, &[naming("c", "d"), naming("d", "c")]);
        assert_eq!(server.totals("")["requests"], 2);
    }
}

#[test]
fn of_a_chain_of_records_only_the_best_counts_in_any_order() {
    let server = Server::start();
    for (case, order) in ORDERS.into_iter().enumerate() {
        let id = |link: usize| format!("{case}-{link}");
        let record = |link: usize| {
            with(request(&id(link + 1), NOON, 10 + link as u64), json!({ "replaces": id(link) }))
        };
        for link in order {
            server.push(&server.admin, &[record(link)]);
        }
        assert_eq!(server.totals("")["output_tokens"], 12 * (case + 1), "{order:?}");
    }
    server.assert_rollups_equal_the_ledger();
}
