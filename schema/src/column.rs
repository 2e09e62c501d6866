//! A column's declaration, and the way from a user's values to stored ones and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result, Violation};
use marginalia_values::{assign, show_value};
use serde::{Deserialize, Serialize};

use crate::table::encode_rows;

/// The most values that an uncertain column may have.
pub const MAX_DOMAIN_VALUES: usize = 1 << 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// Text is `Utf8View`.
    #[serde(with = "as_text")]
    pub data_type: DataType,
    pub nullable: bool,
    #[serde(default, rename = "cluster", with = "as_flag")]
    pub kind: ColumnKind,
    /// The `n` of `varchar(n)`.
    pub max_characters: Option<u32>,
    /// An SQL expression.
    pub default: Option<String>,
    pub identity: Option<Identity>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ColumnKind {
    #[default]
    Certain,
    /// `UNCERTAIN (...)`, over a *domain*: distinct values of the column's type, none of them NULL. A stored value is a
    /// position in it.
    Values(ArrayRef),
    /// `UNCERTAIN CLUSTER`. A stored value is the key of a row that this one is with.
    Clusters,
}

/// The counter of an identity or serial column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// `GENERATED ALWAYS`: a statement may not give a value.
    pub always: bool,
    pub start: i64,
    pub step: i64,
    pub next: i64,
}

impl Identity {
    /// Hands out the next numbers.
    pub fn draw(&mut self, count: usize) -> Result<ArrayRef> {
        let Identity { next, step, .. } = *self;
        let after = step.checked_mul(count as i64).and_then(|span| next.checked_add(span));
        self.next =
            after.ok_or_else(|| Code::NUMERIC_VALUE_OUT_OF_RANGE.error("an identity has run out of numbers"))?;
        Ok(Arc::new(Int64Array::from_iter_values((0..count as i64).map(|drawn| next + drawn * step))))
    }
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        let name = name.into();
        let (kind, max_characters, default, identity) = Default::default();
        Column { name, data_type, nullable: true, kind, max_characters, default, identity }
    }

    pub fn is_uncertain(&self) -> bool {
        !matches!(self.kind, ColumnKind::Certain)
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.kind, ColumnKind::Clusters)
    }

    pub fn domain(&self) -> Option<&ArrayRef> {
        match &self.kind {
            ColumnKind::Values(domain) => Some(domain),
            ColumnKind::Certain | ColumnKind::Clusters => None,
        }
    }

    /// The same column, uncertain over these values.
    pub fn with_domain(self, values: &ArrayRef) -> Result<Self> {
        let refuse = |fault: &str| Code::INVALID_TABLE_DEFINITION.error(format!("column \"{}\" {fault}", self.name));
        let values = self.convert(values)?;
        if values.is_empty() {
            return Err(refuse("needs at least one value"));
        }
        if values.null_count() > 0 {
            return Err(refuse("cannot have NULL among its values, since NULL means that its value is unknown"));
        }
        if values.len() > MAX_DOMAIN_VALUES {
            let error = refuse(&format!("has more values than the limit of {MAX_DOMAIN_VALUES}"));
            return Err(Error { code: Code::PROGRAM_LIMIT_EXCEEDED, ..error });
        }
        let (rows, mut seen) = (encode_rows(std::slice::from_ref(&values))?, HashSet::default());
        if let Some(repeated) = rows.iter().position(|row| !seen.insert(row)) {
            return Err(refuse(&format!("lists the value {} twice", show_value(&values, repeated))));
        }
        Ok(Column { kind: ColumnKind::Values(values), ..self })
    }

    /// As declared.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.data_type.clone(), self.nullable)
    }

    /// The type of this column in a segment.
    pub fn stored_type(&self) -> &DataType {
        if self.domain().is_some() { &DataType::UInt32 } else { &self.data_type }
    }

    /// Casts values to the declared type.
    pub fn convert(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let named = |error: Error| Error { message: format!("column \"{}\": {}", self.name, error.message), ..error };
        let values = assign(values, &self.data_type).map_err(named)?;
        let Some(limit) = self.max_characters.map(|limit| limit as usize) else { return Ok(values) };
        let too_long = |text: &str| text.len() > limit && text.chars().count() > limit;
        match values.as_string_view().iter().position(|text| text.is_some_and(too_long)) {
            None => Ok(values),
            Some(row) => Err(named(
                Code::STRING_DATA_RIGHT_TRUNCATION
                    .error(format!("{} is too long for type character varying({limit})", show_value(&values, row))),
            )),
        }
    }

    /// The stored form of values, which must obey the declaration.
    pub fn encode(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let nulls = values.logical_null_count();
        if nulls > 0 && !self.nullable {
            let message = format!("null value in column \"{}\" violates not-null constraint", self.name);
            let violation = Violation { column: Some(self.name.clone()), ..Violation::default() };
            return Err(Code::NOT_NULL_VIOLATION.error(message).with_violation(violation));
        }
        if nulls == values.len() {
            return Ok(new_null_array(self.stored_type(), nulls));
        }
        let values = self.convert(values)?;
        let Some(domain) = self.domain() else { return Ok(values) };
        let (known, given) = (encode_rows(std::slice::from_ref(domain))?, encode_rows(std::slice::from_ref(&values))?);
        let indices: HashMap<_, u32> = known.iter().zip(0..).collect();
        let index =
            |row| indices.get(&given.row(row)).copied().ok_or_else(|| self.not_a_value(&show_value(&values, row)));
        let evidence = (0..values.len()).map(|row| values.is_valid(row).then(|| index(row)).transpose());
        Ok(Arc::new(evidence.collect::<Result<UInt32Array>>()?))
    }

    /// Stored values in the declared type. Those of an uncertain column are its evidence.
    pub fn decode(&self, stored: &ArrayRef) -> Result<ArrayRef> {
        self.domain().map_or_else(|| Ok(stored.clone()), |domain| Ok(take(domain, stored, None)?))
    }

    /// The error for a value, as [`show_value`] shows it, that is outside this uncertain column's domain.
    pub fn not_a_value(&self, value: &str) -> Error {
        const MAX_LISTED: usize = 50;
        let values =
            self.domain().into_iter().flat_map(|domain| (0..domain.len()).map(move |row| show_value(domain, row)));
        let listed = values.take(MAX_LISTED).join(", ");
        let more = if self.domain().is_some_and(|domain| domain.len() > MAX_LISTED) { ", ..." } else { "" };
        let message = format!("{value} is not a value of column \"{}\", whose values are {listed}{more}", self.name);
        Code::INVALID_TEXT_REPRESENTATION.error(message)
    }
}

/// A declaration says only whether it is of clusters. A domain is stored apart, as an array.
mod as_flag {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::ColumnKind;

    pub fn serialize<S: Serializer>(kind: &ColumnKind, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(matches!(kind, ColumnKind::Clusters))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ColumnKind, D::Error> {
        Ok(if bool::deserialize(deserializer)? { ColumnKind::Clusters } else { ColumnKind::Certain })
    }
}

mod as_text {
    use arrow::datatypes::DataType;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(data_type)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
