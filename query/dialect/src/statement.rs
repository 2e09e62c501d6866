//! The syntax trees of statements. Names are normalized: in lower case unless they were quoted.

#![allow(clippy::large_enum_variant, reason = "a statement holds few of them; only `Value` comes by the million")]

use std::fmt;

use marginalia_base::{CopyOptions, Format, OptionList};
use marginalia_schema::{Column, FactorKind, KeyKind};

use crate::ast;

pub struct Parsed {
    pub statement: Statement,
    /// The tables that it names with a schema, outside its queries.
    pub qualified: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Query),
    Explain {
        query: Query,
        analyze: bool,
    },
    Subscribe {
        view: String,
    },
    CopyFrom {
        table: String,
        columns: Vec<String>,
        format: Format,
    },
    CopyTo {
        source: CopySource,
        /// `None` for the binary format.
        options: Option<CopyOptions>,
    },
    Write(Box<Write>),
    Define(Box<Definition>),
    ShowCreateModel {
        name: String,
    },
    Transaction(TransactionCommand),
    /// `RESET` has no value.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    ResetAll,
    Show {
        name: String,
    },
    ShowAll,
    /// Without a name, all of them.
    Deallocate {
        name: Option<String>,
    },
    /// Each of `types` is a column of a parameter's type.
    Prepare {
        name: String,
        types: Vec<Column>,
        statement: Box<Statement>,
    },
    Execute {
        name: String,
        arguments: Vec<Value>,
    },
    /// Of one portal, or of all.
    Close {
        name: Option<String>,
    },
    Unlisten,
    Discard(Discarded),
    Utility {
        command: Utility,
        tables: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discarded {
    All,
    Temporary,
    Plans,
    Sequences,
}

/// A statement that names tables or views, and changes none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Utility {
    Analyze,
    Vacuum,
    Refresh,
    Lock,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub body: Box<ast::Query>,
    pub given: Option<ast::Expr>,
}

/// For people to read: it may not parse back to the same query.
impl fmt::Display for Query {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.body)?;
        self.given.iter().try_for_each(|condition| write!(formatter, " GIVEN {condition}"))
    }
}

/// `INSERT`, `UPDATE` or `DELETE`.
#[derive(Clone, Debug)]
pub struct Write {
    pub with: Option<ast::With>,
    pub table: String,
    /// What expressions call the table.
    pub alias: String,
    pub action: Action,
    pub returning: Vec<ast::SelectItem>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Insert(Insert),
    Update { assignments: Vec<Assignment>, filter: Filter },
    Delete { filter: Filter },
}

#[derive(Clone, Debug)]
pub struct Insert {
    /// `None` stands for the table's columns, in order.
    pub columns: Option<Vec<String>>,
    pub overriding_system_value: bool,
    pub source: InsertSource,
    pub on_conflict: Option<OnConflict>,
}

#[derive(Clone, Debug)]
pub enum InsertSource {
    /// Rows of equal length.
    Values(Vec<Vec<Value>>),
    Query(Query),
}

/// A value to store. Literals stay apart from expressions, so that a long `VALUES` list is small and needs no plan.
#[derive(Clone, Debug)]
pub enum Value {
    Default,
    Null,
    Boolean(bool),
    Number(String),
    Text(String),
    /// Counted from 0.
    Parameter(usize),
    Expression(Box<ast::Expr>),
}

impl Value {
    pub fn expression(&self) -> Option<&ast::Expr> {
        if let Value::Expression(expression) = self { Some(expression) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub column: String,
    pub value: Value,
}

/// Which rows an `UPDATE` or a `DELETE` touches.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub from: Vec<ast::TableWithJoins>,
    pub condition: Option<ast::Expr>,
}

#[derive(Clone, Debug)]
pub struct OnConflict {
    pub target: ConflictTarget,
    /// Empty for `DO NOTHING`.
    pub assignments: Vec<Assignment>,
    pub condition: Option<ast::Expr>,
}

#[derive(Clone, Debug)]
pub enum ConflictTarget {
    Any,
    Columns(Vec<String>),
    Constraint(String),
}

/// A statement that changes the catalog and returns no rows.
#[derive(Clone, Debug)]
pub enum Definition {
    CreateTable {
        name: String,
        if_not_exists: bool,
        contents: TableContents,
        /// `ON COMMIT DROP`
        until_commit: bool,
    },
    /// `CREATE SCHEMA IF NOT EXISTS public`
    CreatePublicSchema,
    RenameView {
        kind: ObjectKind,
        name: String,
        if_exists: bool,
        to: String,
    },
    AlterTable {
        name: String,
        if_exists: bool,
        changes: Vec<TableChange>,
    },
    CreateIndex {
        table: String,
        if_not_exists: bool,
        key: KeyDefinition,
    },
    Truncate {
        tables: Vec<String>,
        restart_identity: bool,
    },
    /// `materialized` holds the tolerance.
    CreateView {
        name: String,
        or_replace: bool,
        if_not_exists: bool,
        materialized: Option<f64>,
        sql: String,
        /// The line and column of `sql` in the statement.
        start: (u64, u64),
    },
    /// An assertion too.
    CreateFactor {
        name: String,
        or_replace: bool,
        kind: FactorKind,
        sql: String,
        start: (u64, u64),
    },
    CreateModel(CreateModel),
    Train {
        subject: TrainingSubject,
        options: OptionList,
    },
    Calibrate {
        targets: Vec<TrainingTarget>,
        options: OptionList,
    },
    Drop {
        kind: ObjectKind,
        names: Vec<String>,
        if_exists: bool,
        cascade: bool,
    },
}

#[derive(Clone, Debug)]
pub enum TableContents {
    Declared { columns: Vec<ColumnDefinition>, keys: Vec<KeyDefinition>, like: Vec<Like> },
    Query { names: Vec<String>, query: Query, with_data: bool },
}

/// `LIKE table INCLUDING ...`
#[derive(Clone, Debug, Default)]
pub struct Like {
    pub table: String,
    /// How many of the declared columns come before it.
    pub position: usize,
    pub defaults: bool,
    pub identity: bool,
    pub indexes: bool,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    /// Without its domain, which is yet to be evaluated.
    pub column: Column,
    pub domain: Option<Domain>,
    pub keys: Vec<KeyDefinition>,
}

#[derive(Clone, Debug)]
pub enum Domain {
    Values(Vec<Value>),
    Query(Query),
}

#[derive(Clone, Debug)]
pub struct KeyDefinition {
    pub name: Option<String>,
    pub kind: KeyKind,
    pub columns: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum TableChange {
    AddColumn {
        definition: ColumnDefinition,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn {
        name: String,
        to: String,
    },
    /// `to` carries the column's name and its new type.
    SetType {
        to: Column,
        using: Option<Box<ast::Expr>>,
    },
    SetDefault {
        name: String,
        default: Option<String>,
    },
    SetNullable {
        name: String,
        nullable: bool,
    },
    AddKey(KeyDefinition),
    DropKey {
        name: String,
        if_exists: bool,
    },
    Rename {
        to: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ObjectKind {
    Table,
    Index,
    View,
    MaterializedView,
    Factor,
    Assertion,
    Model,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            ObjectKind::Table => "table",
            ObjectKind::Index => "index",
            ObjectKind::View => "view",
            ObjectKind::MaterializedView => "materialized view",
            ObjectKind::Factor => "factor",
            ObjectKind::Assertion => "assertion",
            ObjectKind::Model => "model",
        })
    }
}

#[derive(Clone, Debug)]
pub struct CreateModel {
    pub name: String,
    /// Each a table and one of its columns.
    pub on: Vec<(String, String)>,
    pub using: String,
    pub options: OptionList,
}

#[derive(Clone, Debug)]
pub enum TrainingSubject {
    Model(String),
    Columns(Vec<TrainingTarget>),
}

/// `table SET column = target, ... WHERE condition`
#[derive(Clone, Debug)]
pub struct TrainingTarget {
    pub table: String,
    pub assignments: Vec<(String, ast::Expr)>,
    pub condition: Option<ast::Expr>,
}

#[derive(Clone, Debug)]
pub enum CopySource {
    /// No columns stands for all of them.
    Table {
        name: String,
        columns: Vec<String>,
    },
    Query(Query),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransactionCommand {
    Begin(Modes),
    /// `SET TRANSACTION`
    SetModes(Modes),
    /// `SET SESSION CHARACTERISTICS AS TRANSACTION`
    SetDefaultModes(Modes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modes {
    /// As `SHOW transaction_isolation` spells it.
    pub isolation: Option<&'static str>,
    pub read_only: Option<bool>,
}

pub const ISOLATION_LEVELS: [&str; 4] = ["read uncommitted", "read committed", "repeatable read", "serializable"];
