//! PostgreSQL's functions that tell of the database and the session. Each takes its arguments as text, and gives text
//! that is cast to its type.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, Boolean, Int32, Int64, Utf8};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use itertools::Itertools;
use marginalia_database::Role;
use marginalia_dialect::{ast, normalize, parse_expression, quote_identifier};
use marginalia_schema::KeyKind;

use crate::STATIC_TABLES;
use crate::objects::{NAMESPACES, Objects, Relation, description};

/// It is given the first two arguments, each empty if it is missing or NULL.
type Compute = fn(&Objects, &str, &str) -> Option<String>;

const FUNCTIONS: &[(&str, DataType, Compute)] = &[
    ("version", Utf8, |objects, _, _| {
        Some(format!("PostgreSQL {} (Marginalia {})", objects.setting("server_version")?, env!("CARGO_PKG_VERSION")))
    }),
    ("current_database", Utf8, |_, _, _| Some(crate::DATABASE.into())),
    ("current_schema", Utf8, |_, _, _| Some("public".into())),
    ("current_setting", Utf8, |objects, name, _| objects.setting(name)),
    ("session_user", Utf8, |objects, _, _| {
        Some(if objects.role == Role::Owner { "marginalia" } else { "reader" }.into())
    }),
    ("pg_get_userbyid", Utf8, |_, _, _| Some("marginalia".into())),
    ("pg_is_in_recovery", Boolean, |_, _, _| Some("false".into())),
    ("pg_type_is_visible", Boolean, |_, _, _| Some("true".into())),
    ("pg_table_is_visible", Boolean, |objects, oid, _| Some((objects.find(oid)?.schema == "public").to_string())),
    ("to_regclass", Int32, |objects, name, _| number(name).or_else(|| Some(objects.find(name)?.oid.to_string()))),
    ("regclass_name", Utf8, |objects, oid, _| Some(qualified(objects.find(oid)?))),
    ("to_regnamespace", Int32, |_, name, _| number(name).or_else(|| oid_of(NAMESPACES, name))),
    ("regnamespace_name", Utf8, |_, oid, _| name_of(NAMESPACES, oid)),
    ("to_regtype", Int32, |_, name, _| number(name).or_else(|| oid_of(types(), name))),
    ("regtype_name", Utf8, |_, oid, _| name_of(types(), oid)),
    ("pg_get_expr", Utf8, |_, expression, _| Some(expression.to_owned()).filter(|text| !text.is_empty())),
    ("pg_get_viewdef", Utf8, |objects, view, _| objects.find(view)?.definition.clone()),
    ("pg_get_constraintdef", Utf8, |objects, oid, _| {
        let (kind, _, columns) = objects.key(oid)?;
        Some(format!("{} ({columns})", if kind == KeyKind::Primary { "PRIMARY KEY" } else { "UNIQUE" }))
    }),
    ("pg_get_indexdef", Utf8, |objects, oid, _| {
        let ((kind, table, columns), name) = (objects.key(oid)?, quote_identifier(&objects.find(oid)?.name));
        let unique = if kind == KeyKind::Index { "" } else { "UNIQUE " };
        Some(format!("CREATE {unique}INDEX {name} ON {table} USING btree ({columns})"))
    }),
    ("col_description", Utf8, |objects, oid, number| {
        description(objects.find(oid)?.columns.get(number.parse::<usize>().ok()?.checked_sub(1)?)?)
    }),
    // Nothing has a comment, and no size on disk is known.
    ("obj_description", Utf8, |_, _, _| None),
    ("shobj_description", Utf8, |_, _, _| None),
    ("pg_database_size", Int64, |_, _, _| None),
    ("pg_table_size", Int64, |_, _, _| None),
    ("pg_relation_size", Int64, |_, _, _| None),
    ("pg_total_relation_size", Int64, |_, _, _| None),
    ("pg_size_pretty", Utf8, |_, bytes, _| Some(format!("{} bytes", number(bytes)?))),
];

pub fn is_function(name: &str) -> bool {
    FUNCTIONS.iter().any(|(known, ..)| *known == name)
        || ["current_user", "current_catalog", "current_schemas", "format_type"].contains(&name)
}

pub fn all(objects: &Arc<Objects>) -> impl Iterator<Item = ScalarUDF> {
    FUNCTIONS.iter().map(|(name, data_type, compute)| {
        let signature = Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Stable);
        Function { name, data_type, compute: *compute, signature, objects: objects.clone() }.into()
    })
}

impl Objects {
    fn setting(&self, name: &str) -> Option<String> {
        self.settings.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.clone())
    }

    /// By its OID, or by its name as a query would write it.
    fn find(&self, text: &str) -> Option<&Relation> {
        if let Ok(oid) = text.parse::<i32>() {
            return self.relations.iter().find(|relation| relation.oid == oid);
        }
        let name = parse_expression(text).ok()?;
        let parts = match &name {
            ast::Expr::Identifier(name) => std::slice::from_ref(name),
            ast::Expr::CompoundIdentifier(parts) => parts,
            _ => return None,
        };
        let mut parts = parts.iter().rev().map(normalize);
        let (name, schema) = (parts.next()?, parts.next().unwrap_or("public".into()));
        self.relations.iter().find(|relation| relation.name == name && relation.schema == schema)
    }

    /// Its kind, its table and its columns.
    fn key(&self, oid: &str) -> Option<(KeyKind, String, String)> {
        let (key, table) = self.find(oid)?.key.as_ref()?;
        let table = &self.relations[*table];
        let columns = key.columns.iter().map(|&column| quote_identifier(&table.columns[column].name)).join(", ");
        Some((key.kind, qualified(table), columns))
    }
}

fn qualified(relation: &Relation) -> String {
    let name = quote_identifier(&relation.name);
    if relation.schema == "public" { name } else { format!("{}.{name}", relation.schema) }
}

fn types() -> impl Iterator<Item = (i32, &'static str)> {
    STATIC_TABLES.pg_type.data().iter().flat_map(|batch| {
        let oids = batch["oid"].as_primitive::<Int32Type>().values().iter().copied();
        oids.zip(batch["typname"].as_string::<i32>().iter().flatten())
    })
}

fn number(text: &str) -> Option<String> {
    text.parse::<i64>().ok().map(|number| number.to_string())
}

fn oid_of(objects: impl IntoIterator<Item = (i32, &'static str)>, name: &str) -> Option<String> {
    objects.into_iter().find(|object| object.1 == name).map(|object| object.0.to_string())
}

fn name_of(objects: impl IntoIterator<Item = (i32, &'static str)>, oid: &str) -> Option<String> {
    objects.into_iter().find(|object| Ok(object.0) == oid.parse()).map(|object| object.1.to_owned())
}

struct Function {
    name: &'static str,
    data_type: &'static DataType,
    compute: Compute,
    signature: Signature,
    objects: Arc<Objects>,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let as_text = |argument: &ColumnarValue| Ok(cast(&argument.to_array(call.number_rows)?, &Utf8)?);
        let arguments = call.args.iter().take(2).map(as_text).collect::<Result<Vec<_>>>()?;
        let argument = |index: usize, row| {
            arguments
                .get(index)
                .filter(|array| array.is_valid(row))
                .map_or("", |array| array.as_string::<i32>().value(row))
        };
        let results =
            (0..call.number_rows).map(|row| (self.compute)(&self.objects, argument(0, row), argument(1, row)));
        Ok(ColumnarValue::Array(cast(&results.collect::<StringArray>(), self.data_type)?))
    }
}

/// Within one query, a function is known by its name.
impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name)
    }
}
