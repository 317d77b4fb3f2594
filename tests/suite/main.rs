//! Tests against the real binary and real listeners, all on loopback.

mod support;

mod a2a;
mod answers;
mod bad_input;
mod commands;
mod config;
mod durability;
mod fence;
mod identity;
mod incidents;
mod interop_a2a;
mod interop_mcp;
mod mcp;
mod races;
mod retrying_clients;
mod traffic;
mod trust;
mod verdicts;
