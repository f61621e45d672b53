//! The half that runs on a developer's machine: reads agents' records, stores them, sends them.

pub mod components;
pub mod environment;
pub mod sources;
