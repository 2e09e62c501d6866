//! `relation_summary('model')`: what a model says that it has found.

use marginalia_base::{Code, Result};
use marginalia_planner::{Call, Relation, TableFunction};

pub const FUNCTION: TableFunction =
    TableFunction { name: "relation_summary", usage: "relation_summary('model')", named: &[], plan };

fn plan(call: &Call) -> Result<Relation> {
    call.expect_count(&[1])?;
    let (name, model) = (call.text(0)?, call.model(0)?);
    let lacking = || Code::WRONG_OBJECT_TYPE.error(format!("model \"{name}\" of {} has no summary", model.using));
    call.query(model.summary.as_ref().ok_or_else(lacking)?)
}
