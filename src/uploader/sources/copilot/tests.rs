use crate::protocol::Harness;
use crate::uploader::sources::lines::testing::{self, Home};

const TABLE_ONLY: &str = "copilot-1.0.88-tools";

#[test]
fn every_recording_is_read_exactly_and_without_its_content() {
    testing::assert_recordings_are_exact_and_content_free(Harness::Copilot);
}

#[test]
fn reading_after_every_few_bytes_equals_one_read_at_the_end() {
    testing::assert_growing_logs_equal_whole_ones(Harness::Copilot);
}

#[test]
fn deleting_any_file_neither_lowers_nor_raises_the_total() {
    testing::assert_deleting_a_file_never_raises_the_total(Harness::Copilot);
}

#[test]
fn a_row_takes_the_calls_and_attribution_of_its_reply() {
    let story = [
        "//: tool bash x1 tool view x1!",
        "//: mcp notes x1",
        "//: skill release-notes x1",
        "//release-notes: subagent scout x1",
        "scout//release-notes: tool bash x1",
        "scout//release-notes:",
        "//release-notes:",
        "//: tool bash x1",
    ];
    assert_eq!(Home::recorded(TABLE_ONLY).story(), story);
    assert_eq!(Home::recorded("copilot-1.0.60-legacy").story(), story);
}

#[test]
fn typed_commands_and_skills_ride_on_their_turns_first_request() {
    let story = Home::recorded("copilot-1.0.102-fork-compact").story();
    assert_eq!(story[1..3], ["/ship/: command ship x1", "//style: skill style x1"]);
}

#[test]
fn either_store_alone_gives_the_tokens_and_the_other_adds_none() {
    for name in [TABLE_ONLY, "copilot-1.0.102-mixed"] {
        let whole = Home::recorded(name).read().totals();
        for missing in ["events.jsonl", "session-store.db"] {
            let mut home = Home::recorded(name);
            let removed = home.remove(missing);
            let (_, input, output) = home.read().totals();
            assert_eq!((input, output), (whole.1, whole.2), "{name} without {missing}");
            removed.iter().for_each(|(path, bytes)| home.append(path, bytes));
            assert_eq!(home.read().totals(), whole, "{name} with {missing} back");
        }
    }
}

#[test]
fn a_fork_of_a_session_known_only_by_its_rows_adds_nothing() {
    let mut home = Home::recorded(TABLE_ONLY);
    let whole = home.read().totals();
    let (_, events) = home.remove("events.jsonl").remove(0);
    let events = String::from_utf8(events).unwrap().replacen("09:25:01.568Z", "09:30:00.000Z", 1);
    home.append(".copilot/session-state/fork/events.jsonl", events);
    home.collected = Default::default();
    assert_eq!(home.read().totals(), whole);
}

#[test]
fn a_fork_and_its_copies_of_sub_agents_own_nothing_of_the_original() {
    let mut home = Home::recorded("copilot-1.0.102-mixed");
    let requests = home.read().requests();
    assert_eq!(requests.iter().filter(|request| request.session_id.starts_with("8d223e13")).count(), 2);
}

#[test]
fn an_unreadable_database_is_reported_and_the_events_still_count() {
    let whole = Home::recorded("copilot-1.0.102-mixed").read().totals();
    let mut home = Home::recorded("copilot-1.0.102-mixed");
    home.remove("session-store.db");
    home.append(".copilot/session-store.db", "not a database".repeat(20));
    assert!(home.try_read().is_err());
    assert_eq!((home.collected.totals(), home.collected.skips.len()), (whole, 1));
}
