//! retrying_clients
