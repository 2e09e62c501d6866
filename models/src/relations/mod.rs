//! `relations`: how the two entities of each row's sentence are related, learned without labels.
//!
//! The classifier's scores are a derived table, which one factor weighs. A pretrained encoder's vectors are another,
//! between the rows and the scores, since encoding takes far longer than training.

mod names;
mod options;
mod pairs;
mod summary;
mod tables;
mod training;

use std::sync::Arc;

use marginalia_base::{Code, OptionList, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step, Trained};
use marginalia_dialect::{CreateModel, quote_identifier};
use marginalia_neural::Classifiers;
use marginalia_schema::Model;
use marginalia_values::type_name;

use self::names::NAMES;
use self::options::{OPTIONS, RELATIONS, Settings};
use self::pairs::Pairs;
use crate::part::Part;
use crate::request::Request;
use crate::scores::{self, SCORES};

/// The table of the classifier's parameters.
const PARAMETERS: Part = Part("parameters");
/// The table of a pretrained encoder's vector for each row.
const VECTORS: Part = Part("vectors");

pub struct Relations(pub Arc<Classifiers>);

impl ModelKind for Relations {
    fn name(&self) -> &'static str {
        "relations"
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        steps(&Request::new(statement, &OPTIONS, context)?, &self.0)
    }

    fn derive(&self, model: &Model, table: &str, rows: Rows, context: &Context) -> Result<Rows> {
        tables::derive(model, table, rows, context, &self.0)
    }

    fn train(&self, name: &str, options: &OptionList, context: &Context) -> Result<Option<Trained>> {
        training::train(name, options, context, &self.0).map(Some)
    }
}

fn steps(request: &Request, classifiers: &Classifiers) -> Result<Vec<Step>> {
    let settings = Settings(request.statement.options.clone());
    let declared = request.declared().and_then(|column| Some(column.domain()?.len()));
    let relations = settings.relations()?.or(declared).unwrap_or(10);
    if !RELATIONS.contains(&relations) || declared.is_some_and(|declared| declared != relations) {
        let wanted =
            settings.relations()?.map_or_else(|| format!("from 2 to {}", RELATIONS.end()), |it| it.to_string());
        let message = format!("column \"{}\" should have {wanted} values, one for each relation", request.column);
        return Err(Code::INVALID_PARAMETER_VALUE.error(message));
    }
    settings.training(relations)?;
    let pairs = Pairs::new(request.table, &settings)?;
    let mut steps = Vec::from_iter(pairs.add_key());
    if declared.is_none() {
        steps.push(request.add_column("INTEGER", &itertools::join(1..=relations, ", ")));
    }
    let value_type = request.declared().map(|column| type_name(&column.data_type).to_string());
    steps.push(names::create_table(request, value_type.as_deref().unwrap_or("INTEGER")));
    steps.push(Step::Parameters(request.part(PARAMETERS), tables::parameters_schema()));
    let mut inputs = pairs.sentences();
    if let Some(encoder) = settings.encoder() {
        let encoder = classifiers.pinned(encoder, request.context.control())?;
        classifiers.encoder(&encoder, request.context.control())?;
        steps.push(Step::Pin("encoder", encoder));
        steps.push(Step::Compute(request.part(VECTORS), inputs));
        inputs = pairs.vectors(&request.part(VECTORS));
    }
    steps.push(Step::Compute(request.part(SCORES), inputs));
    // Without the weight that would let it answer before it is trained.
    let keys = pairs.keys.iter().map(|key| quote_identifier(key)).map(|key| (key.clone(), format!("s.{key}")));
    let [factor, _] = scores::factor(request, &keys.collect::<Vec<_>>());
    steps.extend([factor, Step::Summary(summary::sql(&pairs, request.column, &request.part(NAMES)))]);
    Ok(steps)
}
