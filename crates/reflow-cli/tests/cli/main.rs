//! Drives the built `reflow` binary against a scripted model.
#![cfg(unix)]

mod daily;
mod files;
mod gates;
mod history;
mod mcp;
mod model;
mod page;
mod project;
mod readme;
mod running;
mod safety;
mod secrets;
mod serving;
mod spending;
mod terminal;
mod traces;
