//! interop_a2a
