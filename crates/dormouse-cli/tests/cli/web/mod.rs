//! The HTTP API and the dashboard of a real `dormouse serve`.

mod access;
mod bad_requests;
mod browser;
mod bulk_filters;
mod dashboard;
mod following;
mod large_responses;
mod manual;
mod messages;
mod mounted;
mod pacing;
mod postgres;
mod retention;
mod server;
mod serving;
mod starting;
mod steering;
