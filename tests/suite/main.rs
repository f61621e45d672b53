//! Every test that runs the real programs, in one binary so that it is linked once.

mod api;
mod cursor;
mod embedded;
mod faults;
mod ledger;
mod logs;
mod mcp;
mod notify;
mod opencode;
mod org;
mod pricing;
mod support;
mod uploader;
mod web;
