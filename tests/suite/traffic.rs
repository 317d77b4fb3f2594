//! What the proxy does to the HTTP that it carries.

mod connections;
mod ends;
mod grpc;
mod messages;
mod partners;
mod resets;
mod streams;
mod versions;
