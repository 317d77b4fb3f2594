//! The gates and the fence as tower layers, for a program that wants no proxy in its path.

mod body;
mod node;
mod service;

pub use body::Body;
pub use node::Node;
pub use service::{FenceLayer, GateLayer, Guarded};
