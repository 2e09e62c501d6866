//! The one error type: what went wrong, as an SQLSTATE and a message for the user.

use std::any::Any;

use arrow_schema::ArrowError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// What to write or do instead.
    pub hint: Option<String>,
    /// The place in the SQL text, as line and column from 1.
    pub position: Option<(u64, u64)>,
    /// Where the message may quote data, the one for whoever may not see that data.
    pub redacted: Option<Box<str>>,
    pub violation: Option<Box<Violation>>,
}

/// The constraint that a write broke, for programs that tell one from another.
#[derive(Clone, Debug, Default)]
pub struct Violation {
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    /// In PostgreSQL's words, which some programs parse.
    pub detail: Option<String>,
}

impl Error {
    pub fn out_of_memory() -> Self {
        let hint = "Select fewer rows or columns, check that each join has a condition, or raise the server's limit.";
        Code::OUT_OF_MEMORY.error("the statement needs more than the limit on query memory").with_hint(hint)
    }

    /// From what `catch_unwind` caught.
    pub fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Code::INTERNAL_ERROR.error(format!("internal error: {}", cause.unwrap_or("a panic")))
    }

    /// Whether it tells of the statement's time or memory, so that the same work may succeed later.
    pub fn is_interruption(&self) -> bool {
        matches!(self.code, Code::QUERY_CANCELED | Code::OUT_OF_MEMORY)
    }

    pub fn redact(self) -> Self {
        self.redacted.as_deref().map(|message| self.code.error(message)).unwrap_or(self)
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn with_violation(mut self, violation: Violation) -> Self {
        self.violation = Some(Box::new(violation));
        self
    }

    /// Hints at the name that the user probably meant, if one is close.
    pub fn suggest(self, typed: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let typed = typed.to_lowercase();
        let distance = |name: &str| strsim::osa_distance(&typed, &name.to_lowercase());
        match names.into_iter().min_by_key(|name| distance(name.as_ref())) {
            Some(name) if distance(name.as_ref()) <= typed.len().div_ceil(3) => {
                self.with_hint(format!("Perhaps you meant \"{}\".", name.as_ref()))
            }
            _ => self,
        }
    }

    /// For a fault in SQL that the user has not seen, whose places would be taken for places in their own.
    pub fn unplaced(self) -> Self {
        Error { position: None, ..self }
    }

    pub fn at(mut self, line: u64, column: u64) -> Self {
        self.position = (line > 0).then_some((line, column));
        self
    }
}

/// An SQLSTATE, named as in PostgreSQL's list of error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub &'static str);

impl Code {
    pub const FEATURE_NOT_SUPPORTED: Code = Code("0A000");
    pub const CONNECTION_FAILURE: Code = Code("08006");
    pub const PROTOCOL_VIOLATION: Code = Code("08P01");
    pub const CARDINALITY_VIOLATION: Code = Code("21000");
    pub const DATA_EXCEPTION: Code = Code("22000");
    pub const STRING_DATA_RIGHT_TRUNCATION: Code = Code("22001");
    pub const NUMERIC_VALUE_OUT_OF_RANGE: Code = Code("22003");
    pub const INVALID_DATETIME_FORMAT: Code = Code("22007");
    pub const DATETIME_FIELD_OVERFLOW: Code = Code("22008");
    pub const DIVISION_BY_ZERO: Code = Code("22012");
    pub const INVALID_REGULAR_EXPRESSION: Code = Code("2201B");
    pub const CHARACTER_NOT_IN_REPERTOIRE: Code = Code("22021");
    pub const INVALID_PARAMETER_VALUE: Code = Code("22023");
    pub const INVALID_TEXT_REPRESENTATION: Code = Code("22P02");
    pub const INVALID_BINARY_REPRESENTATION: Code = Code("22P03");
    pub const BAD_COPY_FILE_FORMAT: Code = Code("22P04");
    pub const NOT_NULL_VIOLATION: Code = Code("23502");
    pub const FOREIGN_KEY_VIOLATION: Code = Code("23503");
    pub const UNIQUE_VIOLATION: Code = Code("23505");
    pub const CHECK_VIOLATION: Code = Code("23514");
    pub const ACTIVE_SQL_TRANSACTION: Code = Code("25001");
    pub const READ_ONLY_SQL_TRANSACTION: Code = Code("25006");
    pub const NO_ACTIVE_SQL_TRANSACTION: Code = Code("25P01");
    pub const IN_FAILED_SQL_TRANSACTION: Code = Code("25P02");
    pub const IDLE_IN_TRANSACTION_SESSION_TIMEOUT: Code = Code("25P03");
    pub const INVALID_SQL_STATEMENT_NAME: Code = Code("26000");
    pub const INVALID_AUTHORIZATION_SPECIFICATION: Code = Code("28000");
    pub const INVALID_PASSWORD: Code = Code("28P01");
    pub const DEPENDENT_OBJECTS_STILL_EXIST: Code = Code("2BP01");
    pub const INVALID_CURSOR_NAME: Code = Code("34000");
    pub const INVALID_SAVEPOINT_SPECIFICATION: Code = Code("3B001");
    pub const INVALID_SCHEMA_NAME: Code = Code("3F000");
    pub const SERIALIZATION_FAILURE: Code = Code("40001");
    pub const INSUFFICIENT_PRIVILEGE: Code = Code("42501");
    pub const SYNTAX_ERROR: Code = Code("42601");
    pub const DUPLICATE_COLUMN: Code = Code("42701");
    pub const AMBIGUOUS_COLUMN: Code = Code("42702");
    pub const UNDEFINED_COLUMN: Code = Code("42703");
    pub const UNDEFINED_OBJECT: Code = Code("42704");
    pub const DUPLICATE_OBJECT: Code = Code("42710");
    pub const DUPLICATE_ALIAS: Code = Code("42712");
    pub const GROUPING_ERROR: Code = Code("42803");
    pub const DATATYPE_MISMATCH: Code = Code("42804");
    pub const WRONG_OBJECT_TYPE: Code = Code("42809");
    pub const CANNOT_COERCE: Code = Code("42846");
    pub const UNDEFINED_FUNCTION: Code = Code("42883");
    pub const GENERATED_ALWAYS: Code = Code("428C9");
    pub const RESERVED_NAME: Code = Code("42939");
    pub const UNDEFINED_TABLE: Code = Code("42P01");
    pub const UNDEFINED_PARAMETER: Code = Code("42P02");
    pub const DUPLICATE_PREPARED_STATEMENT: Code = Code("42P05");
    pub const DUPLICATE_SCHEMA: Code = Code("42P06");
    pub const DUPLICATE_TABLE: Code = Code("42P07");
    pub const INVALID_COLUMN_REFERENCE: Code = Code("42P10");
    pub const INVALID_TABLE_DEFINITION: Code = Code("42P16");
    pub const INVALID_OBJECT_DEFINITION: Code = Code("42P17");
    pub const INVALID_RECURSION: Code = Code("42P19");
    pub const WINDOWING_ERROR: Code = Code("42P20");
    pub const DISK_FULL: Code = Code("53100");
    pub const OUT_OF_MEMORY: Code = Code("53200");
    pub const TOO_MANY_CONNECTIONS: Code = Code("53300");
    pub const PROGRAM_LIMIT_EXCEEDED: Code = Code("54000");
    pub const STATEMENT_TOO_COMPLEX: Code = Code("54001");
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: Code = Code("55000");
    pub const OBJECT_IN_USE: Code = Code("55006");
    pub const LOCK_NOT_AVAILABLE: Code = Code("55P03");
    pub const QUERY_CANCELED: Code = Code("57014");
    pub const ADMIN_SHUTDOWN: Code = Code("57P01");
    pub const IO_ERROR: Code = Code("58030");
    pub const INTERNAL_ERROR: Code = Code("XX000");
    pub const DATA_CORRUPTED: Code = Code("XX001");

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), hint: None, position: None, redacted: None, violation: None }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::DivideByZero => Code::DIVISION_BY_ZERO.error("division by zero"),
            ArrowError::CastError(message) | ArrowError::ParseError(message) => {
                Code::INVALID_TEXT_REPRESENTATION.error(message)
            }
            ArrowError::ArithmeticOverflow(message) => Code::NUMERIC_VALUE_OUT_OF_RANGE.error(message),
            ArrowError::ExternalError(source) => match source.downcast::<Error>() {
                Ok(error) => *error,
                Err(source) => Code::DATA_EXCEPTION.error(source.to_string()),
            },
            other => Code::DATA_EXCEPTION.error(other.to_string()),
        }
    }
}
