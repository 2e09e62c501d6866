//! A column's declaration.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// Text is `Utf8View`.
    pub data_type: DataType,
    pub nullable: bool,
    /// The values of an uncertain column: distinct, not NULL, of `data_type`.
    pub domain: Option<ArrayRef>,
    /// The `n` of `varchar(n)`.
    pub max_characters: Option<u32>,
    /// An SQL expression.
    pub default: Option<String>,
    pub identity: Option<Identity>,
}

/// The counter of an identity or serial column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    /// `GENERATED ALWAYS`: a statement may not give a value.
    pub always: bool,
    pub start: i64,
    pub step: i64,
    pub next: i64,
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        let name = name.into();
        Column { name, data_type, nullable: true, domain: None, max_characters: None, default: None, identity: None }
    }

    /// As declared.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.data_type.clone(), self.nullable)
    }

    /// The type of this column in a segment.
    pub fn stored_type(&self) -> &DataType {
        if self.domain.is_some() { &DataType::UInt32 } else { &self.data_type }
    }
}
