//! DataFusion's errors, as SQLSTATEs and messages for a user.

use datafusion::common::{DataFusionError, SchemaError};
use marginalia_base::{Code, Error};

/// Lets an error of ours pass through DataFusion unchanged.
pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    let place = error.diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| span.start);
    let error = translate(&error);
    match place {
        Some(place) if error.position.is_none() => error.at(place.line, place.column),
        _ => error,
    }
}

fn translate(error: &DataFusionError) -> Error {
    use DataFusionError::*;
    match error {
        Context(_, inner) | Diagnostic(_, inner) => translate(inner),
        Shared(inner) => translate(inner),
        Collection(errors) if !errors.is_empty() => translate(&errors[0]),
        External(inner) => match (inner.downcast_ref::<Error>(), inner.downcast_ref::<DataFusionError>()) {
            (Some(ours), _) => ours.clone(),
            (_, Some(theirs)) => translate(theirs),
            _ => Code::DATA_EXCEPTION.error(inner.to_string()),
        },
        ArrowError(inner, _) => translate_arrow(inner),
        SchemaError(inner, _) => translate_names(inner),
        SQL(inner, _) => Code::SYNTAX_ERROR.error(inner.to_string()),
        NotImplemented(message) if message.contains("logical expression WindowFunction") => Code::FEATURE_NOT_SUPPORTED
            .error("two window calls that differ only in how their constants are written are not supported")
            .with_hint("Write them alike."),
        NotImplemented(message) => Code::FEATURE_NOT_SUPPORTED.error(first_line(message)),
        ResourcesExhausted(_) => Error::out_of_memory(),
        Plan(message) if message.contains("does not satisfy order requirements") => Code::FEATURE_NOT_SUPPORTED
            .error("this window cannot be partitioned or ordered by so involved an expression")
            .with_hint("Compute it in a subquery in FROM."),
        Plan(message) => translate_planning(message),
        Execution(message) => Code::DATA_EXCEPTION.error(first_line(message)),
        // Calls with arguments of the wrong type are reported as internal.
        Internal(message) if message.contains("Function") || message.contains("Expect") => {
            Code::DATATYPE_MISMATCH.error(first_line(message))
        }
        other => Code::INTERNAL_ERROR.error(first_line(&other.message())),
    }
}

fn translate_arrow(error: &datafusion::arrow::error::ArrowError) -> Error {
    use datafusion::arrow::error::ArrowError::*;
    match error {
        DivideByZero => DivideByZero.into(),
        CastError(message) | ParseError(message) => CastError(message.clone()).into(),
        ArithmeticOverflow(message) => ArithmeticOverflow(message.clone()).into(),
        other => Code::DATA_EXCEPTION.error(other.to_string()),
    }
}

fn translate_names(error: &SchemaError) -> Error {
    let (error, column) = match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let error = Code::UNDEFINED_COLUMN.error(format!("column \"{}\" does not exist", field.flat_name()));
            (error.suggest(&field.name, valid_fields.iter().map(|valid| &valid.name)), field)
        }
        SchemaError::AmbiguousReference { field } => {
            (Code::AMBIGUOUS_COLUMN.error(format!("column reference \"{}\" is ambiguous", field.name)), field)
        }
        duplicate => return Code::DUPLICATE_COLUMN.error(duplicate.to_string()),
    };
    column.spans().first().map_or(error.clone(), |span| error.at(span.start.line, span.start.column))
}

fn translate_planning(message: &str) -> Error {
    let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let code = match () {
        () if mentions(&["Invalid function"]) => Code::UNDEFINED_FUNCTION,
        () if mentions(&["GROUP BY", "Aggregate functions"]) => Code::GROUPING_ERROR,
        () if mentions(&["coerce", "coercion", "signature", "Cannot infer"]) => Code::DATATYPE_MISMATCH,
        () if mentions(&["placeholder"]) => Code::UNDEFINED_PARAMETER,
        () => Code::SYNTAX_ERROR,
    };
    let error = code.error(first_line(message));
    match message.split_once('\n') {
        Some((_, advice)) if !advice.trim().is_empty() => error.with_hint(advice.trim()),
        _ => error,
    }
}

fn first_line(message: &str) -> &str {
    message.lines().next().unwrap_or_default()
}
