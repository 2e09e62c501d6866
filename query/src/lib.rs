//! The embeddable probabilistic database.
