//! Drives the built `reflow` binary against a scripted model.
#![cfg(unix)]

mod files;
mod gates;
mod history;
mod model;
mod page;
mod project;
mod running;
mod safety;
mod serving;
mod terminal;
mod traces;
