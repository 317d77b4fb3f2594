//! What real clients send, and the cards, keys and tool lists that real servers publish.

mod a2a;
mod cards;
mod keys;
mod mcp;
mod oauth;
mod streams;
mod tool_lists;
