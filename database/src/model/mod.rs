//! Ready-made models. A [`ModelKind`] says what one is made of, and the database knows nothing more of it.
//!
//! `CREATE MODEL` runs the kind's [`Step`]s, and records which factors and tables came of them. From then on each
//! statement that changes the source of a derived table also derives the affected rows again.

mod derived;
mod partitions;
mod upkeep;

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringViewArray, UInt32Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, OptionList, Result};
use marginalia_dialect::{self as dialect, CreateModel, Definition, Statement, parse_query, quote_identifier};
use marginalia_inference::{Rows, Settings};
use marginalia_planner::TableFunction;
use marginalia_schema::{Catalog, Derivation, Model, Table};
use marginalia_workers::{Jobs, Workers};

pub(crate) use self::upkeep::{catch_up, maintain};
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

    /// What a write changes in a derived table, if the kind can tell for less than all of its partitions would cost.
    /// `old` is the source before the write.
    fn amend(&self, _model: &Model, _table: &str, _old: &Table, _context: &Context) -> Result<Option<Amendment>> {
        Ok(None)
    }

    /// Whether its tables may differ from ones that are derived afresh. `TRAIN MODEL` then does that first.
    fn is_amended(&self, _model: &Model, _context: &Context) -> bool {
        false
    }

    /// For each new row of a table that users annotate, the outdated row whose key and annotations it takes, if any.
    fn predecessors(&self, _outdated: &RecordBatch, new: &RecordBatch) -> Result<UInt32Array> {
        Ok(UInt32Array::new_null(new.num_rows()))
    }

    /// `TRAIN MODEL`. `None` if the model learns only from true values.
    fn train(&self, _name: &str, _options: &OptionList, _context: &Context) -> Result<Option<Trained>> {
        Ok(None)
    }

    /// Adds the jobs that it gives to [`Context::workers`].
    fn serve(&self, _jobs: &mut Jobs) {}
}

/// Rows of a derived table to delete, and others to add.
pub struct Amendment {
    pub outdated: Vec<u32>,
    pub rows: Rows,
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
    /// A table of this name, which `SHOW CREATE MODEL` prints as a view. An earlier step may have declared it.
    Derive(String, Derivation),
    /// One whose rows only the kind can compute. Its model can be shown only as the statement that made it.
    Compute(String, Derivation),
    /// An empty table of this name and schema, for what `TRAIN MODEL` learns.
    Parameters(String, SchemaRef),
    /// A query that says what the model has found.
    Summary(String),
    /// The model to make in this one's place. What the steps before have made is no part of it.
    Instead(CreateModel),
    /// An option, and the value that the model keeps in place of one whose meaning could change.
    Pin(&'static str, String),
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

    pub fn workers(&self) -> &Workers {
        &self.0.snapshot.worlds().store().workers
    }

    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.query_with(sql, self.0.settings)
    }

    pub fn query_with(&self, sql: &str, settings: &Settings) -> Result<Rows> {
        self.0.snapshot.query(&parse_query(sql)?, &[], settings, self.0.control)
    }

    /// The columns of a query.
    pub fn describe(&self, sql: &str) -> Result<SchemaRef> {
        Ok(self.0.describe(&parse_query(sql)?)?.schema)
    }

    /// The one value of this type that lasts as long as the statement, even if that has to start again.
    pub fn kept<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut kept = self.0.kept.lock();
        let known = kept.iter().find_map(|value| value.clone().downcast().ok());
        known.unwrap_or_else(|| {
            let value = Arc::new(T::default());
            kept.push(value.clone());
            value
        })
    }

    /// The query of a derivation, over some rows of its source.
    pub fn query_rows(&self, derivation: &Derivation, rows: &[u32]) -> Result<Rows> {
        Context(&derived::with_only(self.0, derivation, rows)?).query(&derivation.sql)
    }
}

pub(crate) fn create(execution: &Execution, request: &CreateModel) -> Result<Catalog> {
    let before = execution.catalog();
    if before.models.contains_key(&request.name) {
        return Err(Code::DUPLICATE_OBJECT.error(format!("model \"{}\" already exists", request.name)));
    }
    let steps = execution.models.kind(&request.using)?.steps(request, &Context(execution))?;
    let request = &CreateModel { options: pinned(&steps).or(&request.options), ..request.clone() };
    let (using, on, options) = (request.using.clone(), request.on[0].clone(), request.options.clone());
    let mut model = Model { using, on, options, sql: script(request, &steps), ..Model::default() };
    let mut execution = Execution { parameters: &[], ..execution.clone() };
    for step in steps {
        let catalog = match step {
            Step::Run(sql) | Step::Prepare(sql) => run(&execution, &sql, &mut model),
            Step::Derive(name, derivation) | Step::Compute(name, derivation) => {
                model.derived.insert(name.clone(), derivation);
                let rows = derived::first_rows(&execution, &model, &name);
                rows.and_then(|rows| with_rows(&execution, before, &name, rows))
            }
            Step::Parameters(name, schema) => {
                with_rows(&execution, before, model.parameters.insert(name), Rows::new(schema, Vec::new()))
            }
            Step::Summary(sql) => {
                model.summary = Some(sql);
                continue;
            }
            Step::Instead(other) => return create(&execution, &other),
            Step::Pin(..) => continue,
        };
        // The user has not seen the text in which the place is.
        execution = execution.with_catalog(catalog.map_err(Error::unplaced)?);
    }
    let mut catalog = execution.catalog().clone();
    let has_views = !model.views.is_empty();
    // One step may drop what another made.
    model.models.retain(|part| catalog.models.contains_key(part));
    catalog.models.insert(request.name.clone(), Arc::new(model));
    if has_views {
        // A table function may read them from now on.
        define::revalidate(&execution, &mut catalog, &request.on[0].0, false)?;
    }
    Ok(catalog)
}

/// The catalog with a model's new table. One that was not there `before` the model has been declared by its steps.
fn with_rows(execution: &Execution, before: &Catalog, name: &str, rows: Rows) -> Result<Catalog> {
    let mut catalog = execution.catalog().clone();
    let mut table = match catalog.tables.get(name).filter(|_| !before.tables.contains_key(name)) {
        Some(declared) => Table::clone(declared),
        None => derived::declare(&catalog, name, &rows)?,
    };
    derived::append(execution, &mut table, rows)?;
    catalog.put_table(table);
    Ok(catalog)
}

fn pinned(steps: &[Step]) -> OptionList {
    let pin = |step: &Step| match step {
        Step::Pin(option, value) => Some(((*option).to_owned(), value.clone())),
        _ => None,
    };
    OptionList(steps.iter().filter_map(pin).collect())
}

/// `TRAIN MODEL`. Returns the number of examples.
pub(crate) fn train(execution: &Execution, catalog: &mut Catalog, name: &str, options: &OptionList) -> Result<usize> {
    let model = execution.catalog().model(name)?;
    model.models.iter().try_for_each(|part| derived::renew(execution, catalog, part))?;
    let (execution, (table, column)) = (&execution.with_catalog(catalog.clone()), &model.on);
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
                Definition::CreateView { name, .. } => model.views.extend([name.clone()]),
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
            Step::Pin(..) => String::new(),
            Step::Compute(..) | Step::Parameters(..) | Step::Summary(_) | Step::Instead(_) => return None,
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
