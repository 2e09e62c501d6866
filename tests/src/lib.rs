//! Tests through SQL and real clients.
