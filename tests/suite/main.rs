//! Tests against the real binary and real listeners, all on loopback.

mod support;

mod answers;
mod bad_input;
mod commands;
mod config;
mod durability;
mod fence;
mod incidents;
mod races;
mod trust;
mod verdicts;
