//! Tests against the real binary and real listeners, all on loopback.

mod support;

mod a2a;
mod answers;
mod audit;
mod bad_input;
mod chains;
mod commands;
mod config;
mod drain;
mod durability;
mod explain;
mod faults;
mod fence;
mod fleet;
mod identity;
mod incidents;
mod interop_a2a;
mod interop_mcp;
mod interop_tasks;
mod layout;
mod mcp;
mod monitoring;
mod perimeter;
mod postgres;
mod races;
mod released;
mod reload;
mod retrying_clients;
mod rollout;
mod rotation;
mod start;
mod tasks;
mod traffic;
mod trust;
mod verdicts;
