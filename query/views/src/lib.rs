//! Relational operators over batches of possible worlds.
