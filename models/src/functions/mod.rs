//! The table functions that go with the models. Each writes a query of ordinary SQL.

mod consolidate;
mod entity_pairs;
mod evaluate;
mod relation_summary;
mod resolve;

use marginalia_planner::TableFunction;

pub const ALL: [TableFunction; 5] =
    [consolidate::FUNCTION, entity_pairs::FUNCTION, evaluate::FUNCTION, relation_summary::FUNCTION, resolve::FUNCTION];
