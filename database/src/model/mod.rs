//! Ready-made models. A [`ModelKind`] says what one is made of, and the database knows nothing more of it.
//!
//! `CREATE MODEL` runs the kind's [`Step`]s, and records which factors and tables came of them. From then on each
//! statement that changes the source of a derived table also derives the affected rows again.

mod derived;

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, OptionList, Result};
use marginalia_dialect::{self as dialect, CreateModel, Definition, Statement, parse_query, quote_identifier};
use marginalia_inference::Rows;
use marginalia_planner::TableFunction;
use marginalia_schema::{Catalog, Derivation, Model};

pub(crate) use self::derived::maintain;
use crate::execution::Execution;
use crate::{define, write};

/// What a database knows of ready-made models.
#[derive(Clone, Default)]
pub struct Library {
    pub kinds: Vec<Arc<dyn ModelKind>>,
    pub table_functions: Vec<TableFunction>,
}

impl Library {
    fn kind(&self, name: &str) -> Result<&dyn ModelKind> {
        self.kinds.iter().find(|kind| kind.name() == name).map(Arc::as_ref).ok_or_else(|| {
            let names = self.kinds.iter().map(|kind| kind.name()).collect_vec();
            let error = Code::FEATURE_NOT_SUPPORTED.error(format!("the kind of model \"{name}\" is not available"));
            error.with_hint(format!("The kinds are {}.", names.join(", "))).suggest(name, &names)
        })
    }
}

/// What `CREATE MODEL ... USING` names.
pub trait ModelKind: Send + Sync {
    fn name(&self) -> &'static str;

    /// What makes this model.
    fn steps(&self, request: &CreateModel, context: &Context) -> Result<Vec<Step>>;

    /// The rows of a derived table, from those of its query over some whole partitions of the source.
    fn derive(&self, _model: &Model, _table: &str, rows: Rows, _context: &Context) -> Result<Rows> {
        Ok(rows)
    }

    /// `TRAIN MODEL`. `None` if the model learns only from true values.
    fn train(&self, _name: &str, _options: &OptionList, _context: &Context) -> Result<Option<Trained>> {
        Ok(None)
    }
}

/// What a model learned without labels.
pub struct Trained {
    /// The rows that it learned from.
    pub examples: usize,
    /// Some of its tables, each with the rows that replace its own.
    pub tables: Vec<(String, Rows)>,
}

pub enum Step {
    /// A definition or a write.
    Run(String),
    /// One that outlasts the model and cannot be repeated, so that `SHOW CREATE MODEL` only mentions it.
    Prepare(String),
    /// A table of this name, which `SHOW CREATE MODEL` prints as a view.
    Derive(String, Derivation),
    /// One whose rows only the kind can compute. Its model can be shown only as the statement that made it.
    Compute(String, Derivation),
    /// An empty table of this name and schema, for what `TRAIN MODEL` learns.
    Parameters(String, SchemaRef),
    /// A query that says what the model has found.
    Summary(String),
}

/// What a kind of model may see of the statement that calls it.
pub struct Context<'a>(&'a Execution<'a>);

impl Context<'_> {
    pub fn catalog(&self) -> &Catalog {
        self.0.catalog()
    }

    pub fn control(&self) -> &Control {
        self.0.control
    }

    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.0.snapshot.query(&parse_query(sql)?, &[], self.0.settings, self.0.control)
    }
}

pub(crate) fn create(execution: &Execution, request: &CreateModel) -> Result<Catalog> {
    let before = execution.catalog();
    if before.models.contains_key(&request.name) {
        return Err(Code::DUPLICATE_OBJECT.error(format!("model \"{}\" already exists", request.name)));
    }
    let steps = execution.models.kind(&request.using)?.steps(request, &Context(execution))?;
    let (using, on, options) = (request.using.clone(), request.on[0].clone(), request.options.clone());
    let mut model = Model { using, on, options, sql: script(request, &steps), ..Model::default() };
    let mut execution = Execution { parameters: &[], ..execution.clone() };
    for step in steps {
        let catalog = match step {
            Step::Run(sql) | Step::Prepare(sql) => run(&execution, &sql, &mut model),
            Step::Derive(name, derivation) | Step::Compute(name, derivation) => {
                model.derived.insert(name.clone(), derivation);
                let rows = derived::derive(&execution, &model, &name, &execution);
                rows.and_then(|rows| derived::create(&execution, &name, rows))
            }
            Step::Parameters(name, schema) => {
                derived::create(&execution, model.parameters.insert(name), Rows::new(schema, Vec::new()))
            }
            Step::Summary(sql) => {
                model.summary = Some(sql);
                continue;
            }
        };
        // The user has not seen the text in which the place is.
        execution = execution.with_catalog(catalog.map_err(Error::unplaced)?);
    }
    let mut catalog = execution.catalog().clone();
    catalog.models.insert(request.name.clone(), Arc::new(model));
    Ok(catalog)
}

/// `TRAIN MODEL`. Returns the number of examples.
pub(crate) fn train(execution: &Execution, catalog: &mut Catalog, name: &str, options: &OptionList) -> Result<usize> {
    let model = execution.catalog().model(name)?;
    let (table, column) = &model.on;
    let Some(trained) = execution.models.kind(&model.using)?.train(name, options, &Context(execution))? else {
        let (table, column) = (dialect::quote_table(table), quote_identifier(column));
        let error = Code::WRONG_OBJECT_TYPE.error(format!("model \"{name}\" learns from true values"));
        return Err(error.with_hint(format!("Run TRAIN {table} SET {column} = <the true value>.")));
    };
    for (name, rows) in trained.tables {
        let table = catalog.table_mut(&name)?;
        table.truncate();
        derived::append(execution, table, rows)?;
    }
    model.factors.iter().for_each(|factor| catalog.forget_training(factor));
    // A new version of a model may come with new tables.
    catalog.models.insert(name.to_owned(), Arc::new(Model::clone(model)));
    Ok(trained.examples)
}

/// Runs one statement, and makes what it defines a part of the model.
fn run(execution: &Execution, sql: &str, model: &mut Model) -> Result<Catalog> {
    match &dialect::parse(sql)?[..] {
        [Statement::Define(definition)] => {
            match &**definition {
                Definition::CreateFactor { name, .. } => model.factors.extend([name.clone()]),
                Definition::CreateModel(part) => model.models.extend([part.name.clone()]),
                _ => {}
            }
            Ok(define::execute(execution, definition)?.0)
        }
        [Statement::Write(write)] => {
            Ok(write::execute(execution, write, None)?.0.unwrap_or_else(|| execution.catalog().clone()))
        }
        _ => Err(Code::INTERNAL_ERROR.error("a step of a model must be one definition or write")),
    }
}

fn script(request: &CreateModel, steps: &[Step]) -> String {
    let shown = |step: &Step| {
        Some(match step {
            Step::Run(sql) => format!("{sql};\n"),
            Step::Prepare(sql) => format!("-- Already done: {};\n", sql.replace(['\n', '\r'], " ")),
            Step::Derive(name, derivation) => {
                format!("CREATE VIEW {} AS\n{};\n", quote_identifier(name), derivation.sql)
            }
            Step::Compute(..) | Step::Parameters(..) | Step::Summary(_) => return None,
        })
    };
    let shown: Option<Vec<String>> = steps.iter().map(shown).collect();
    shown.map_or_else(|| format!("{};\n", statement(request)), |shown| shown.join("\n"))
}

/// The request as SQL.
pub fn statement(CreateModel { name, on, using, options }: &CreateModel) -> String {
    let on = on.iter().map(|(table, column)| format!("{} ({})", dialect::quote_table(table), quote_identifier(column)));
    let option =
        |(name, value): &(String, String)| format!("{} = {}", quote_identifier(name), dialect::quote_literal(value));
    let with = if options.0.is_empty() {
        String::new()
    } else {
        format!(" WITH ({})", options.0.iter().map(option).join(", "))
    };
    format!("CREATE MODEL {} ON {} USING {}{with}", quote_identifier(name), on.format(", "), quote_identifier(using))
}

pub(crate) fn shown_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("sql", DataType::Utf8View, false)]))
}

/// `SHOW CREATE MODEL`.
pub(crate) fn show(catalog: &Catalog, name: &str) -> Result<RecordBatch> {
    let sql = StringViewArray::from_iter_values([&catalog.model(name)?.sql]);
    Ok(RecordBatch::try_new(shown_schema(), vec![Arc::new(sql)])?)
}
