//! The extended protocol: prepared statements, and the portals that are bound from them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use marginalia_base::{Code, Control, Error, Result};
use marginalia_database::{Output, ScalarValue, Session, Statement};
use marginalia_dialect as dialect;
use marginalia_pg_catalog::PostgresType;
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::connection::Connection;
use super::rows::Formats;
use super::{Outcome, subscribe};
use crate::cursor::Cursor;
use crate::parameters::Parameter;

/// Of prepared statements and portals together, on one connection.
const MAX_OBJECTS: usize = 10_000;
const MAX_KEPT_LOOKUPS: usize = 100;

pub struct Prepared {
    sql: Arc<str>,
    /// `None` if it is empty, or if its answer was at hand and so it was never parsed.
    statement: Option<Statement>,
    parameters: Vec<Parameter>,
    schema: Option<SchemaRef>,
}

pub struct Portal {
    prepared: Arc<Prepared>,
    values: Vec<ScalarValue>,
    formats: Formats,
    /// Once it has run: the rows that are left, and its tag.
    result: Option<(Option<Cursor>, String)>,
}

impl Prepared {
    fn new(session: &mut Session, sql: Arc<str>, type_oids: &[u32]) -> Result<Self> {
        let mut declared: Vec<_> = type_oids.iter().map(|&oid| Parameter::declared(oid)).collect();
        let Some(statement) = only_statement(session, &sql)? else {
            return Ok(Prepared { sql, statement: None, parameters: Vec::new(), schema: None });
        };
        let types: Vec<_> = declared.iter().map(|declared| Some(declared.as_ref()?.data_type.clone())).collect();
        let description = session.describe(&statement, &types)?;
        declared.resize(declared.len().max(description.parameters.len()), None);
        let parameters = declared.into_iter().enumerate().map(|(index, declared)| {
            let inferred = description.parameters.get(index).cloned().flatten().filter(|inferred| !inferred.is_null());
            declared.unwrap_or_else(|| Parameter::inferred(inferred.unwrap_or(DataType::Utf8View)))
        });
        let parameters = parameters.collect();
        let schema = match statement.syntax() {
            dialect::Statement::Subscribe { view } => Some(subscribe::describe(session, view)?),
            _ => description.schema,
        };
        Ok(Prepared { sql, statement: Some(statement), parameters, schema })
    }

    fn is_lookup(&self, session: &Session) -> bool {
        let described = self.statement.as_ref().zip(self.schema.as_ref());
        described.is_some_and(|(statement, schema)| session.is_described_lookup(statement, schema))
    }

    /// The client decodes rows by the types that it was told, so they must still hold.
    fn check_unchanged(&self, schema: &Schema) -> Result<()> {
        let oids = |schema: &Schema| -> Vec<u32> {
            schema.fields().iter().map(|field| PostgresType::of(field.data_type()).oid).collect()
        };
        if self.schema.as_deref().is_some_and(|told| told == schema || oids(told) == oids(schema)) {
            return Ok(());
        }
        Err(Code::FEATURE_NOT_SUPPORTED.error("cached plan must not change result type"))
    }
}

fn only_statement(session: &mut Session, sql: &str) -> Result<Option<Statement>> {
    let mut statements = session.parse(sql)?;
    if statements.len() > 1 {
        return Err(Code::SYNTAX_ERROR.error("cannot insert multiple commands into a prepared statement"));
    }
    Ok(statements.pop())
}

impl Connection<'_> {
    pub async fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Outcome {
        let (name, sql) = (name.unwrap_or_default(), Arc::<str>::from(query));
        self.sql = sql.clone();
        if self.statements.contains_key(&name) && !name.is_empty() {
            return Err(Code::DUPLICATE_PREPARED_STATEMENT
                .error(format!("prepared statement \"{name}\" already exists"))
                .into());
        }
        self.statements.remove(&name);
        self.check_room()?;
        let prepared = self.prepare(sql, type_oids).await?;
        self.statements.insert(name, prepared);
        self.socket.send(ParseComplete::new());
        Ok(())
    }

    async fn prepare(&mut self, sql: Arc<str>, type_oids: Vec<u32>) -> Outcome<Arc<Prepared>> {
        let ready = self.session.lock().ready(&sql, &[]).filter(|_| type_oids.is_empty());
        if let Some(answer) = ready {
            return Ok(Arc::new(Prepared {
                sql,
                statement: None,
                parameters: Vec::new(),
                schema: Some(answer.rows.schema()),
            }));
        }
        let key = (sql.clone(), type_oids.clone());
        if let Some(kept) = self.lookups.get(&key).filter(|kept| kept.is_lookup(&self.session.lock())) {
            return Ok(kept.clone());
        }
        let prepared = Arc::new(self.work(move |session, _| Prepared::new(session, sql, &type_oids)).await?);
        if prepared.is_lookup(&self.session.lock()) {
            if self.lookups.len() == MAX_KEPT_LOOKUPS {
                self.lookups.clear();
            }
            self.lookups.insert(key, prepared.clone());
        }
        Ok(prepared)
    }

    pub fn bind(&mut self, bind: Bind) -> Result<()> {
        let prepared = self.statement(&bind.statement_name.unwrap_or_default())?;
        let (given, wanted) = (bind.parameters.len(), prepared.parameters.len());
        if given != wanted {
            let message = format!("bind message supplies {given} parameters, but prepared statement requires {wanted}");
            return Err(Code::PROTOCOL_VIOLATION.error(message));
        }
        let encodings = Formats::new(bind.parameter_format_codes, given)?;
        let values = prepared.parameters.iter().zip(&bind.parameters).enumerate().map(|(index, (parameter, bytes))| {
            let value = parameter.read(bytes.as_deref(), encodings.is_binary(index));
            value.map_err(|error| Error { message: format!("{} (parameter ${})", error.message, index + 1), ..error })
        });
        let values = values.collect::<Result<_>>()?;
        let formats = match &prepared.schema {
            Some(schema) => Formats::new(bind.result_column_format_codes, schema.fields().len())?,
            None => Formats::TEXT,
        };
        self.check_room()?;
        self.portals.insert(bind.portal_name.unwrap_or_default(), Portal { prepared, values, formats, result: None });
        self.socket.send(BindComplete::new());
        Ok(())
    }

    pub fn describe(&mut self, describe: Describe) -> Result<()> {
        let name = describe.name.unwrap_or_default();
        let (prepared, formats) = if describe.target_type == TARGET_TYPE_BYTE_STATEMENT {
            let prepared = self.statement(&name)?;
            self.socket
                .send(ParameterDescription::new(prepared.parameters.iter().map(|parameter| parameter.oid).collect()));
            (prepared, Formats::TEXT)
        } else {
            let portal = self.portals.get(&name).ok_or_else(|| no_portal(&name))?;
            (portal.prepared.clone(), portal.formats.clone())
        };
        self.describe_rows(prepared.schema.as_ref(), &formats);
        Ok(())
    }

    pub async fn execute(&mut self, execute: Execute) -> Outcome {
        let name = execute.name.unwrap_or_default();
        let max_rows = if execute.max_rows > 0 { execute.max_rows as usize } else { usize::MAX };
        if self.portals.get(&name).is_some_and(|portal| portal.result.is_some()) {
            self.session.lock().check_not_failed()?;
        }
        let mut portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
        self.sql = portal.prepared.sql.clone();
        if portal.result.is_none() {
            let ready = self.session.lock().ready(&self.sql, &portal.values);
            if let Some(answer) = ready.filter(|answer| answer.rows.num_rows() < max_rows) {
                portal.prepared.check_unchanged(answer.rows.schema_ref())?;
                self.send_answer(&answer, &portal.formats).await?;
                self.portals.insert(name, Portal { result: Some((None, "SELECT 0".to_owned())), ..portal });
                return Ok(());
            }
            portal.result = self.run(&mut portal).await?;
        }
        match &mut portal.result {
            None => self.socket.send(EmptyQueryResponse::new()),
            Some((cursor, tag)) => {
                if let Some(rows) = cursor
                    && self.send_rows(rows, &portal.formats, max_rows).await? == max_rows
                {
                    self.socket.send(PortalSuspended::new());
                } else {
                    *cursor = None;
                    self.socket.send(CommandComplete::new(tag.clone()));
                }
            }
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    async fn run(&mut self, portal: &mut Portal) -> Outcome<Option<(Option<Cursor>, String)>> {
        let (prepared, values) = (portal.prepared.clone(), std::mem::take(&mut portal.values));
        // Handing a lookup to another thread would take longer than doing it.
        let mut output = prepared.statement.as_ref().and_then(|it| self.session.lock().look_up(it, &values));
        if output.is_none() {
            let execute = move |session: &mut Session, control: &Control| {
                let statement = match prepared.statement.clone() {
                    None => only_statement(session, &prepared.sql)?,
                    parsed => parsed,
                };
                statement.map(|statement| session.execute(&statement, &values, control)).transpose()
            };
            output = self.work(execute).await?;
        }
        Ok(match output {
            None => None,
            Some(Output::Rows { tag, rows }) => {
                portal.prepared.check_unchanged(&rows.schema)?;
                self.answered(rows.sampling);
                Some((Some(Cursor::new(rows)), tag))
            }
            Some(other) => Some((None, self.carry_out(other, Some(&portal.formats)).await?)),
        })
    }

    pub fn close(&mut self, close: Close) {
        let name = close.name.unwrap_or_default();
        if close.target_type == TARGET_TYPE_BYTE_STATEMENT {
            self.statements.remove(&name);
        } else {
            self.portals.remove(&name);
        }
        self.socket.send(CloseComplete::new());
    }

    /// Without a name, all of them.
    pub fn close_portals(&mut self, name: Option<String>) -> Result<()> {
        match name {
            Some(name) => drop(self.portals.remove(&name).ok_or_else(|| no_portal(&name))?),
            None => self.portals.clear(),
        }
        Ok(())
    }

    /// Without a name, all the statements that have one.
    pub fn deallocate(&mut self, name: Option<String>) -> Result<()> {
        if let Some(name) = &name {
            self.statement(name)?;
        }
        self.statements.retain(|kept, _| name.as_ref().map_or(kept.is_empty(), |name| name != kept));
        Ok(())
    }

    fn statement(&self, name: &str) -> Result<Arc<Prepared>> {
        let missing =
            || Code::INVALID_SQL_STATEMENT_NAME.error(format!("prepared statement \"{name}\" does not exist"));
        self.statements.get(name).cloned().ok_or_else(missing)
    }

    fn check_room(&self) -> Result<()> {
        if self.statements.len() + self.portals.len() < MAX_OBJECTS {
            return Ok(());
        }
        let message = format!("this connection has reached the limit of {MAX_OBJECTS} prepared statements and portals");
        Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Close some, or run DEALLOCATE ALL."))
    }
}

fn no_portal(name: &str) -> Error {
    Code::INVALID_CURSOR_NAME.error(format!("portal \"{name}\" does not exist"))
}
