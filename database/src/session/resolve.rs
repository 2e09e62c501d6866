//! What a statement means in this session: which of its names are temporary tables, and what the functions that tell
//! of the session give.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::scalar::ScalarValue;
use marginalia_base::{Control, Result};
use marginalia_dialect::ast::{Expr, Value};
use marginalia_dialect::tree::fill;
use marginalia_dialect::{self as dialect, Definition, Parsed, Resolver, parse_expression, parse_query};
use marginalia_inference::Rows;
use marginalia_schema::Catalog;
use marginalia_values::{TEXT, cast, type_name};

use super::temporary::outlived;
use super::{Session, Statement};
use crate::select::Select;
use crate::{Asker, SystemQuery};

impl Session {
    pub(super) fn statement(&self, Parsed { mut statement, qualified }: Parsed) -> Result<Statement> {
        let mut calls_system_function = false;
        let call = &mut |part: &Expr| {
            calls_system_function |= self.is_system_call(part);
            Ok(None)
        };
        Resolver { table: &mut |_, _| None, qualified: &[], call }.statement(&mut statement)?;
        let (syntax, qualified) = (Arc::new(statement), qualified.into());
        Ok(Statement { syntax, text: None, qualified, calls_system_function, lookup: Arc::default() })
    }

    /// Without a control the statement is only being described, and no function is called.
    pub(super) fn resolve<'a>(
        &mut self,
        statement: &'a Statement,
        control: Option<&Control>,
    ) -> Result<Cow<'a, Statement>> {
        let (mut syntax, mut names_temporary) = (Cow::Borrowed(statement.syntax()), false);
        if !self.temporary.is_empty() {
            let table = &mut |name: &str, has_schema: bool| {
                let temporary = self.temporary.find(name).filter(|_| !has_schema).cloned();
                names_temporary |= temporary.is_some() || Catalog::is_temporary(name);
                temporary
            };
            Resolver { table, qualified: &statement.qualified, call: &mut |_| Ok(None) }.statement(syntax.to_mut())?;
        }
        self.sees_temporary = names_temporary;
        if let dialect::Statement::Define(definition) = &*syntax {
            self.sees_temporary = true;
            self.check_reads_nothing_temporary(definition)?;
        }
        if statement.calls_system_function && self.system_query(&syntax)?.is_none() {
            let call = &mut |part: &Expr| self.is_system_call(part).then(|| self.value_of(part, control)).transpose();
            Resolver { table: &mut |_, _| None, qualified: &[], call }.statement(syntax.to_mut())?;
        } else if !names_temporary {
            return Ok(Cow::Borrowed(statement));
        }
        // Nothing that is kept for the statement as it was typed holds for this one.
        let syntax = Arc::new(syntax.into_owned());
        Ok(Cow::Owned(Statement { syntax, text: None, lookup: Arc::default(), ..statement.clone() }))
    }

    /// The text of a view or a factor would find the ordinary table of that name, or none.
    fn check_reads_nothing_temporary(&self, definition: &Definition) -> Result<()> {
        let (Definition::CreateView { sql, .. } | Definition::CreateFactor { sql, .. }) = definition else {
            return Ok(());
        };
        if self.temporary.is_empty() {
            return Ok(());
        }
        let of_assertion =
            |_| Ok::<_, marginalia_base::Error>(Select::empty("")?.columns([&parse_expression(sql)?]).query(None));
        let (mut query, mut found) = (dialect::Statement::Query(parse_query(sql).or_else(of_assertion)?), None);
        let table = &mut |name: &str, has_schema: bool| {
            found = found.or(self.temporary.find(name).filter(|_| !has_schema));
            None
        };
        Resolver { table, qualified: &[], call: &mut |_| Ok(None) }.statement(&mut query)?;
        found.map_or(Ok(()), |name| Err(outlived(name)))
    }

    fn is_system_call(&self, expression: &Expr) -> bool {
        self.database.shared.system_catalog.is_some_and(|system| (system.is_constant_call)(expression))
    }

    fn value_of(&mut self, call: &Expr, control: Option<&Control>) -> Result<Expr> {
        let query = dialect::Statement::Query(Select::empty("")?.columns([call]).query(None));
        let Some(query) = self.system_query(&query)? else { return Ok(call.clone()) };
        let (schema, mut value) = (query.describe(self.asker()?, &[])?.0, Value::Null);
        if let Some(control) = control {
            for batch in self.ask(&*query, &[], control)?.0 {
                if let Some(text) = cast(batch?.column(0), &TEXT)?.as_string_view().iter().flatten().next() {
                    value = Value::SingleQuotedString(text.to_owned());
                }
            }
        }
        Ok(fill(&format!("CAST($1 AS {})", type_name(schema.field(0).data_type())), [&Expr::value(value)]))
    }

    /// The statement, if it is a query about the database itself.
    pub(super) fn system_query<'a>(
        &mut self,
        statement: &'a dialect::Statement,
    ) -> Result<Option<Box<dyn SystemQuery + 'a>>> {
        let (dialect::Statement::Query(query), Some(system)) = (statement, self.database.shared.system_catalog) else {
            return Ok(None);
        };
        (system.recognize)(query, self.visible()?.catalog())
    }

    /// This session, as such a query sees it.
    pub(super) fn asker(&mut self) -> Result<Asker> {
        let snapshot = self.visible()?;
        let (snapshot, variables) = (self.temporary.added_to(snapshot), Arc::new(self.variables()?));
        Ok(Asker { snapshot, role: self.role, session_id: self.id, variables })
    }

    /// Gives the rows and their number, and keeps what the query has set.
    pub(super) fn ask(
        &mut self,
        query: &dyn SystemQuery,
        parameters: &[ScalarValue],
        control: &Control,
    ) -> Result<(Rows, usize)> {
        let asker = self.asker()?;
        let variables = asker.variables.clone();
        let (schema, batches) = query.run(asker, parameters, control)?;
        self.parameters = variables.parameters();
        let count = batches.iter().map(|batch| batch.num_rows()).sum();
        Ok((Rows::new(schema, batches), count))
    }
}
