//! What the conformance kit cannot show: opening, migrating, locking, faults and plans, on a real server.
//!
//! These tests are ignored unless asked for, as `scripts/test` does.

#![cfg(test)]

mod failover;
mod faults;
mod hints;
mod lock_timeouts;
mod locking;
mod migrating;
mod opening;
mod place;
mod plans;
mod proxy;
mod samples;
mod server;
mod server_log;
mod settings;
mod transactions;
mod upgrade;
mod writing;
