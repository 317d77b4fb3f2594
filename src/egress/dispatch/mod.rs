//! One agent's request: the stack that it passes, and at its end [`admit`], [`send`] and [`settle`].

mod admit;
mod attend;
mod call;
#[cfg(forged_permit)]
mod forged;
mod gate;
mod hear;
mod own;
mod progress;
mod refusal_text;
mod send;
mod settle;
pub(crate) mod stack;
mod tools;
