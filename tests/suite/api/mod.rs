//! The API as its users see it.

mod components;
mod document;
mod limits;
mod local;
mod sessions;
mod usage;
