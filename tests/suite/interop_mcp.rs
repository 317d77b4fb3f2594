//! interop_mcp
