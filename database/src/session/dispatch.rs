//! What each kind of statement returns, and who carries it out.

use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::scalar::ScalarValue;
use marginalia_base::{Code, Control, Result, abandonable};
use marginalia_dialect::{self as dialect, CopySource, Definition, Parsed, Query, TableContents};
use marginalia_inference::{Rows, Snapshot};
use marginalia_schema::Catalog;

use super::change::Change;
use super::parameters;
use super::temporary::is_private;
use super::{Description, Output, Session, Statement, Status};
use crate::execution::{Execution, Finished};
use crate::lookup::{Lookup, Patience};
use crate::result_cache::Versions;
use crate::{Role, define, model, write};

impl Session {
    pub(super) fn describe_statement(
        &mut self,
        statement: &Statement,
        declared: &[Option<DataType>],
    ) -> Result<Description> {
        use dialect::Statement::*;
        let mut description = Description { schema: None, parameters: declared.to_vec() };
        if let Transaction(_) = statement.syntax() {
            return Ok(description);
        }
        let resolved = self.resolve(statement, None)?;
        let statement = resolved.syntax();
        if let Some(query) = self.system_query(statement)? {
            let (schema, parameters) = query.describe(self.asker()?, declared)?;
            description.learn(parameters);
            return Ok(Description { schema: Some(schema), ..description });
        }
        let snapshot = self.permitted(statement)?;
        let mut describe = |query: &dialect::Query| {
            let described = snapshot.describe(query, declared)?;
            description.learn(described.parameters);
            Ok::<_, marginalia_base::Error>(described.schema)
        };
        description.schema = match statement {
            Query(query) => {
                Some(describe(query).inspect(|schema| resolved.remember_lookup(snapshot.catalog(), schema))?)
            }
            Execute { name, .. } => self.describe_prepared(name)?.schema,
            Explain { query, .. } => {
                describe(query)?;
                Some(Arc::new(Schema::new(vec![Field::new("QUERY PLAN", DataType::Utf8View, false)])))
            }
            CopyTo { source: CopySource::Query(query), .. } => describe(query).map(|_| None)?,
            Define(definition) => match &**definition {
                Definition::CreateTable { contents: TableContents::Query { query, .. }, .. } => {
                    describe(query).map(|_| None)?
                }
                _ => None,
            },
            Write(write) => return write::describe(&snapshot, write, description),
            Show { name } => Some(self.show(Some(name))?.schema()),
            ShowCreateModel { .. } => Some(model::shown_schema()),
            ShowAll => Some(self.show(None)?.schema()),
            _ => None,
        };
        Ok(description)
    }

    pub(super) fn execute_statement(
        &mut self,
        statement: &Statement,
        parameters: &[ScalarValue],
        control: &Control,
    ) -> Result<Output> {
        use dialect::Statement::*;
        if let Transaction(command) = statement.syntax() {
            return self.control_transaction(command, control);
        }
        control.check()?;
        if let Some(output) = self.run_lookup(statement, parameters, Patience::Waits)? {
            return Ok(output);
        }
        let statement = &*self.resolve(statement, Some(control))?;
        if let Some(query) = self.system_query(statement.syntax())? {
            return self.ask(&*query, parameters, control).map(Output::selected);
        }
        self.permitted(statement.syntax())?;
        match statement.syntax() {
            Transaction(_) => unreachable!("done above"),
            Query(query) => {
                let before = self.visible()?;
                let result = self.query(query, statement.text.as_ref(), parameters, control)?;
                // The columns are those of this catalog only if no commit came in between.
                if !parameters.is_empty() && Arc::ptr_eq(&before, &self.visible()?) {
                    statement.remember_lookup(before.catalog(), &result.schema);
                }
                let count = result.row_count;
                Ok(Output::selected((result.into_rows(), count)))
            }
            Explain { query, analyze } => {
                let (snapshot, analyze) = (self.snapshot()?, *analyze);
                let explain = move |execution: &Execution, query: &dialect::Query| {
                    let Execution { snapshot, parameters, settings, control, .. } = execution;
                    execution.finish(snapshot.explain(query, analyze, parameters, settings, control)?)
                };
                let rows = self.in_time(&self.execution(snapshot, parameters, control), query, explain)?.into_rows();
                Ok(Output::Rows { tag: "EXPLAIN".to_owned(), rows })
            }
            Subscribe { view } => {
                if self.status() != Status::Idle || self.has_writes() {
                    return Err(Code::ACTIVE_SQL_TRANSACTION.error("SUBSCRIBE cannot run inside a transaction"));
                }
                self.role.permit_view(view, self.snapshot()?.catalog())?;
                Ok(Output::Subscribe { view: view.clone() })
            }
            CopyFrom { table, columns, format } => self.copy_from(table, columns, format),
            CopyTo { source, options } => self.copy_to(source, options, parameters, control),
            Write(write) => {
                let last_read = self.transaction()?.last_read.clone();
                self.change(Change::of_table(&write.table), control, |session, snapshot, control| {
                    let last_read = last_read.clone();
                    session.in_time(
                        &session.execution(snapshot, parameters, control),
                        write,
                        move |execution, write| write::execute(execution, write, last_read.as_deref()),
                    )
                })
            }
            Define(definition) => {
                self.writable_transaction()?;
                self.temporary.note(definition);
                let change = match **definition {
                    Definition::CreateModel(_) | Definition::Train { .. } | Definition::Calibrate { .. } => {
                        Change::Learning
                    }
                    _ if is_private(definition) => Change::Private,
                    _ => Change::Shared,
                };
                self.change(change, control, |session, snapshot, control| {
                    let execution = session.execution(snapshot, parameters, control);
                    let (catalog, tag) = session.in_time(&execution, &**definition, define::execute)?;
                    Ok((Some(catalog), Output::done(tag)))
                })
            }
            ShowCreateModel { name } => model::show(self.snapshot()?.catalog(), name).map(shown),
            Set { name, value, local } => {
                self.set_parameter(name, value.as_deref(), *local)?;
                Ok(Output::done(if value.is_some() { "SET" } else { "RESET" }))
            }
            ResetAll => {
                self.parameters.reset_all();
                Ok(Output::done("RESET"))
            }
            Show { name } => self.show(Some(name)).map(shown),
            ShowAll => self.show(None).map(shown),
            Prepare { name, types, statement: inner } => {
                let parsed = Parsed { statement: *inner.clone(), qualified: statement.qualified.to_vec() };
                self.prepare(name, types, parsed)
            }
            Execute { name, arguments } => self.execute_prepared(name, arguments, control),
            Deallocate { name } => Ok(self.deallocate(name.as_deref())),
            Close { name } => {
                let tag = if name.is_some() { "CLOSE CURSOR" } else { "CLOSE CURSOR ALL" };
                Ok(Output::Close { tag: tag.to_owned(), name: name.clone() })
            }
            // There is no LISTEN to undo.
            Unlisten => Ok(Output::done("UNLISTEN")),
            Discard(what) => self.discard(*what),
            Utility { command, tables } => self.utility(*command, tables, control),
        }
    }

    pub(super) fn lookup_of(&self, statement: &Statement) -> Option<Arc<Lookup>> {
        let applies = |lookup: &Arc<Lookup>| self.role == Role::Owner && self.temporary.find(&lookup.table).is_none();
        statement.lookup.load_full().filter(applies)
    }

    /// `None` unless the statement is known to be a lookup by key, and still is one.
    pub(super) fn run_lookup(
        &mut self,
        statement: &Statement,
        parameters: &[ScalarValue],
        patience: Patience,
    ) -> Result<Option<Output>> {
        let Some(lookup) = self.lookup_of(statement) else { return Ok(None) };
        Ok(lookup.run(self.snapshot_to_read()?.catalog(), parameters, patience)?.map(Output::selected))
    }

    /// The transaction's snapshot, or else the last commit. It fixes nothing about the transaction.
    pub(super) fn visible(&mut self) -> Result<Arc<Snapshot>> {
        let latest = self.database.snapshot();
        let snapshot = self.transaction()?.own_snapshot().unwrap_or(latest);
        Ok(if self.sees_temporary { self.temporary.added_to(snapshot) } else { snapshot })
    }

    /// The snapshot in which the statement is allowed.
    fn permitted(&mut self, statement: &dialect::Statement) -> Result<Arc<Snapshot>> {
        let snapshot = self.visible()?;
        self.role.permit(statement, snapshot.catalog())?;
        Ok(snapshot)
    }

    pub(super) fn execution<'a>(
        &'a self,
        snapshot: Arc<Snapshot>,
        parameters: &'a [ScalarValue],
        control: &'a Control,
    ) -> Execution<'a> {
        let (settings, result_bytes) = (self.parameters.sampler(), self.database.shared.result_bytes);
        let now = self.transaction.as_ref().map_or_else(SystemTime::now, |transaction| transaction.began);
        let (models, executor) = (&self.database.shared.models, &self.database.engine().executor);
        let kept = self.kept.clone();
        Execution { snapshot, parameters, settings, control, result_bytes, now, models, executor, kept }
    }

    /// Keeps to a timeout even where the work is slow to notice it. The work changes nothing, so it can be abandoned.
    fn in_time<S: Clone + Send + 'static, T: Send + 'static>(
        &self,
        execution: &Execution,
        syntax: &S,
        work: impl FnOnce(&Execution, &S) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if execution.control.timeout().is_none() {
            return work(execution, syntax);
        }
        let Execution { snapshot, parameters, settings, control, result_bytes, now, kept, .. } = execution.clone();
        let owned = (self.database.clone(), syntax.clone(), parameters.to_vec(), settings.clone(), control.clone());
        abandonable(control, move || {
            let (database, syntax, parameters, settings, control) = &owned;
            let (models, executor) = (&database.shared.models, &database.engine().executor);
            let execution =
                Execution { snapshot, parameters, settings, control, result_bytes, now, models, executor, kept };
            work(&execution, syntax)
        })
    }

    pub(super) fn query(
        &mut self,
        query: &Query,
        text: Option<&Arc<str>>,
        parameters: &[ScalarValue],
        control: &Control,
    ) -> Result<Finished> {
        if !query.body.locks.is_empty() {
            // Nobody else can change any row while this session is the writer.
            self.snapshot_to_write(control)?;
            let mut unlocked = query.clone();
            unlocked.body.locks.clear();
            return self.query(&unlocked, None, parameters, control);
        }
        let snapshot = self.snapshot_to_read()?;
        // A commit may have come between the check of the statement and this snapshot.
        self.role.permit_query(query, snapshot.catalog())?;
        let execution = self.execution(snapshot, parameters, control);
        let Execution { snapshot, settings, .. } = &execution;
        let versions = text.and_then(|text| Some((text, Versions::of(query, snapshot, settings)?)));
        let result = self.in_time(&execution, query, |execution, query| execution.query(query))?;
        if let Some((text, versions)) = versions.filter(|(_, versions)| versions.are_current(snapshot, settings)) {
            self.database.shared.results.put(text, parameters, versions, &result)?;
        }
        Ok(result)
    }

    /// One setting, or all of them.
    fn show(&self, name: Option<&str>) -> Result<RecordBatch> {
        let names: Vec<&str> = name.map_or_else(|| parameters::names().map(|it| it as &str).collect(), |it| vec![it]);
        let values = names.iter().map(|name| self.parameter(name)).collect::<Result<Vec<_>>>()?;
        let values: ArrayRef = Arc::new(StringViewArray::from_iter_values(values));
        Ok(RecordBatch::try_from_iter(match name {
            Some(name) => vec![(parameters::spelling(name), values)],
            None => vec![("name", Arc::new(StringViewArray::from_iter_values(names)) as ArrayRef), ("setting", values)],
        })?)
    }
}

fn shown(batch: RecordBatch) -> Output {
    Output::Rows { tag: "SHOW".to_owned(), rows: Rows::new(batch.schema(), vec![batch]) }
}

impl Statement {
    /// `schema` is what planning it for this catalog gave.
    fn remember_lookup(&self, catalog: &Catalog, schema: &SchemaRef) {
        if let dialect::Statement::Query(query) = self.syntax() {
            self.lookup.store(Lookup::recognize(query, catalog, schema).map(Arc::new));
        }
    }
}

impl Description {
    /// Takes the types of parameters that have none yet.
    pub(crate) fn learn(&mut self, types: impl IntoIterator<Item = Option<DataType>>) {
        types.into_iter().enumerate().for_each(|(index, data_type)| self.learn_one(index, data_type));
    }

    pub(crate) fn learn_one(&mut self, index: usize, data_type: Option<DataType>) {
        self.parameters.resize(self.parameters.len().max(index + 1), None);
        self.parameters[index] = self.parameters[index].take().or(data_type);
    }
}
