//! PostgreSQL's functions that tell of the database and the session. Each takes its arguments as text, and gives text
//! that is cast to its type.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType::{self, Boolean, Int32, Int64};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use datafusion_pg_catalog::pg_catalog::format_type::create_format_type_udf;
use datafusion_pg_catalog::pg_catalog::quote_ident_udf::create_parse_ident_udf;
use itertools::Itertools;
use marginalia_base::{Code, parse_boolean};
use marginalia_database::Role;
use marginalia_dialect::{arrow_type, ast, normalize, parse_expression, quote_identifier};
use marginalia_planner::to_datafusion;
use marginalia_schema::KeyKind;
use marginalia_values::TEXT;

use crate::PostgresType;
use crate::objects::{NAMESPACES, Objects, Relation, TEMPORARY_NAMESPACE, VARCHAR_OID, description};
use crate::relations::STATIC_TABLES;

/// Those that `pg_description` and `pg_depend` refer to.
const CATALOG_TABLES: [(i32, &str); 2] = [(1259, "pg_class"), (2618, "pg_rewrite")];

/// It is given the first two arguments, each empty if it is missing or NULL.
type Compute = fn(&Objects, &str, &str) -> Option<String>;

const FUNCTIONS: &[(&str, DataType, Compute)] = &[
    ("version", TEXT, |objects, _, _| {
        let version = objects.asker.variables.get("server_version").ok()?;
        Some(format!("PostgreSQL {version} (Marginalia {})", env!("CARGO_PKG_VERSION")))
    }),
    ("current_database", TEXT, |_, _, _| Some(crate::DATABASE.into())),
    ("pg_encoding_to_char", TEXT, |_, number, _| (number == "6").then(|| "UTF8".into())),
    ("current_schema", TEXT, |_, _, _| Some("public".into())),
    ("schema_names", TEXT, |objects, implicit, _| match (parse_boolean(implicit)?, objects.has_temporary_tables()) {
        (false, _) => Some("public".into()),
        (true, false) => Some("pg_catalog,public".into()),
        (true, true) => Some("pg_temp,pg_catalog,public".into()),
    }),
    ("session_user", TEXT, |objects, _, _| Some(objects.asker.role.name().into())),
    ("pg_backend_pid", Int32, |objects, _, _| Some(objects.asker.session_id.to_string())),
    ("pg_my_temp_schema", Int32, |objects, _, _| {
        Some(if objects.has_temporary_tables() { TEMPORARY_NAMESPACE } else { 0 }.to_string())
    }),
    ("pg_is_other_temp_schema", Boolean, |_, _, _| Some("false".into())),
    // No advisory lock can be taken.
    ("pg_advisory_unlock_all", TEXT, |_, _, _| Some(String::new())),
    ("pg_get_userbyid", TEXT, |_, _, _| Some("marginalia".into())),
    ("pg_is_in_recovery", Boolean, |_, _, _| Some("false".into())),
    ("pg_type_is_visible", Boolean, |_, _, _| Some("true".into())),
    ("pg_table_is_visible", Boolean, |objects, oid, _| Some(objects.find(oid)?.is_visible().to_string())),
    ("regclass_oid", Int32, |objects, name, _| {
        let of_catalog = || oid_of(CATALOG_TABLES, name.trim_start_matches("pg_catalog."));
        number(name).or_else(|| Some(objects.find(name)?.oid.to_string())).or_else(of_catalog)
    }),
    ("regclass_name", TEXT, |objects, oid, _| {
        objects.find(oid).map(qualified).or_else(|| name_of(CATALOG_TABLES, oid)).or_else(|| unnamed(oid))
    }),
    ("regnamespace_oid", Int32, |_, name, _| number(name).or_else(|| oid_of(NAMESPACES, name))),
    ("regnamespace_name", TEXT, |_, oid, _| name_of(NAMESPACES, oid).or_else(|| unnamed(oid))),
    ("regtype_oid", Int32, |_, name, _| {
        number(name).or_else(|| oid_of(types(), name.trim_start_matches("pg_catalog."))).or_else(|| type_oid(name))
    }),
    ("pg_get_expr", TEXT, |_, expression, _| Some(expression.to_owned()).filter(|text| !text.is_empty())),
    ("pg_get_viewdef", TEXT, |objects, view, _| objects.find(view)?.definition.clone()),
    ("pg_get_constraintdef", TEXT, |objects, oid, _| {
        let (kind, _, columns) = objects.key(oid)?;
        Some(format!("{} ({columns})", if kind == KeyKind::Primary { "PRIMARY KEY" } else { "UNIQUE" }))
    }),
    ("pg_get_indexdef", TEXT, |objects, oid, number| {
        if let Ok(number @ 1..) = number.parse::<usize>() {
            let (key, table) = objects.find(oid)?.key.as_ref()?;
            return Some(quote_identifier(&objects.relations()[*table].columns[*key.columns.get(number - 1)?].name));
        }
        let ((kind, table, columns), name) = (objects.key(oid)?, quote_identifier(&objects.find(oid)?.name));
        // The short form names the table with its schema.
        let table = if number.is_empty() {
            format!("{}.{}", table.schema, quote_identifier(&table.name))
        } else {
            qualified(table)
        };
        let unique = if kind == KeyKind::Index { "" } else { "UNIQUE " };
        Some(format!("CREATE {unique}INDEX {name} ON {table} USING btree ({columns})"))
    }),
    ("col_description", TEXT, |objects, oid, number| {
        description(objects.find(oid)?.columns.get(number.parse::<usize>().ok()?.checked_sub(1)?)?)
    }),
    // Nothing has partitions, a sequence or a comment, and no size on disk is known.
    ("pg_get_partkeydef", TEXT, |_, _, _| None),
    ("pg_get_serial_sequence", TEXT, |_, _, _| None),
    ("obj_description", TEXT, |_, _, _| None),
    ("shobj_description", TEXT, |_, _, _| None),
    ("pg_database_size", Int64, |_, _, _| None),
    ("pg_table_size", Int64, |_, _, _| None),
    ("pg_relation_size", Int64, |_, _, _| None),
    ("pg_total_relation_size", Int64, |_, _, _| None),
    ("pg_size_pretty", TEXT, |_, bytes, _| {
        // A unit serves up to 10,240 of it. Halves are kept until the end, to round by.
        let (mut halves, mut units) =
            (2 * bytes.parse::<i128>().ok()?, ["bytes", "kB", "MB", "GB", "TB", "PB"].as_slice());
        while halves.abs() >= 20_479 && units.len() > 1 {
            (halves, units) = (halves / 1024, &units[1..]);
        }
        Some(format!("{} {}", (halves + halves.signum()) / 2, units[0]))
    }),
];

/// It is given all its arguments, and may fail.
type Checked = fn(&Objects, &[Option<&str>]) -> marginalia_base::Result<Option<String>>;

const CHECKED: &[(&str, DataType, Checked)] = &[
    ("current_setting", TEXT, |objects, arguments| match *arguments {
        [Some(name)] | [Some(name), Some("false")] if name.contains('.') => objects.asker.variables.get(name).map(Some),
        // Tools ask for many of PostgreSQL's own settings, which have no value here.
        [Some(name), ..] => Ok(objects.asker.variables.get(name).ok()),
        _ => Ok(None),
    }),
    ("set_config", TEXT, |objects, arguments| {
        let &[Some(name), value, local] = arguments else {
            return Err(Code::UNDEFINED_FUNCTION.error("set_config takes a name, a value and whether it is local"));
        };
        objects.asker.variables.set(name, value, local.and_then(parse_boolean) == Some(true))?;
        objects.asker.variables.get(name).map(Some)
    }),
    ("has_table_privilege", Boolean, has_privilege),
    ("has_column_privilege", Boolean, has_privilege),
    ("has_any_column_privilege", Boolean, has_privilege),
    ("has_schema_privilege", Boolean, has_privilege),
    ("has_database_privilege", Boolean, has_privilege),
];

const SYNONYMS: [(&str, &str); 4] = [
    ("current_user", "session_user"),
    ("user", "session_user"),
    ("current_role", "session_user"),
    ("current_catalog", "current_database"),
];

/// Whether only the catalog has it.
pub fn is_function(name: &str) -> bool {
    let names = FUNCTIONS.iter().map(|it| it.0).chain(CHECKED.iter().map(|it| it.0)).chain(SYNONYMS.map(|it| it.0));
    names
        .chain(["current_schemas", "format_type", "parse_ident", "to_regclass", "to_regtype", "to_regnamespace"])
        .any(|known| known == name)
}

pub fn named(name: &str, objects: &Arc<Objects>, volatility: Volatility) -> Option<ScalarUDF> {
    let wanted = match name {
        "format_type" => return Some(create_format_type_udf()),
        "parse_ident" => return Some(create_parse_ident_udf()),
        _ => SYNONYMS.iter().find(|synonym| synonym.0 == name).map_or(name, |synonym| synonym.1),
    };
    let plain = FUNCTIONS.iter().map(|(name, data_type, compute)| (name, data_type, Body::Plain(*compute)));
    let checked = CHECKED.iter().map(|(name, data_type, compute)| (name, data_type, Body::Checked(*compute)));
    let (name, data_type, body) = plain.chain(checked).find(|function| *function.0 == wanted)?;
    let signature = Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility);
    Some(Function { name, data_type, body, signature, objects: objects.clone() }.into())
}

/// For the session's own role, which may read whatever the catalog shows it.
fn has_privilege(objects: &Objects, arguments: &[Option<&str>]) -> marginalia_base::Result<Option<String>> {
    let only_reads = |wanted: &str| ["select", "usage", "connect"].contains(&&*wanted.trim().to_lowercase());
    let is_held = |wanted: &str| objects.asker.role == Role::Owner || wanted.split(',').any(only_reads);
    Ok(arguments.last().copied().flatten().map(|wanted| is_held(wanted).to_string()))
}

impl Relation {
    /// Whether it is found without its schema.
    fn is_visible(&self) -> bool {
        ["public", "pg_temp"].contains(&self.schema)
    }
}

impl Objects {
    /// By its OID, or by its name as a query would write it.
    fn find(&self, text: &str) -> Option<&Relation> {
        if let Ok(oid) = text.parse::<i32>() {
            return self.relations().iter().find(|relation| relation.oid == oid);
        }
        let name = parse_expression(text).ok()?;
        let parts = match &name {
            ast::Expr::Identifier(name) => std::slice::from_ref(name),
            ast::Expr::CompoundIdentifier(parts) => parts,
            _ => return None,
        };
        let mut parts = parts.iter().rev().map(normalize);
        let (name, schema) = (parts.next()?, parts.next());
        let is_there = |relation: &Relation| schema.as_ref().map_or(relation.is_visible(), |it| it == relation.schema);
        let found = self.relations().iter().filter(|relation| relation.name == name && is_there(relation));
        found.max_by_key(|relation| relation.schema == "pg_temp")
    }

    /// Its kind, its table and its columns.
    fn key(&self, oid: &str) -> Option<(KeyKind, &Relation, String)> {
        let (key, table) = self.find(oid)?.key.as_ref()?;
        let table = &self.relations()[*table];
        let columns = key.columns.iter().map(|&column| quote_identifier(&table.columns[column].name)).join(", ");
        Some((key.kind, table, columns))
    }
}

fn qualified(relation: &Relation) -> String {
    let name = quote_identifier(&relation.name);
    if relation.is_visible() { name } else { format!("{}.{name}", relation.schema) }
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

/// An OID of nothing is shown as itself.
fn unnamed(oid: &str) -> Option<String> {
    number(oid).map(|oid| if oid == "0" { "-".to_owned() } else { oid })
}

/// By its name in SQL, where that is not the one in `pg_type`.
fn type_oid(name: &str) -> Option<String> {
    let ast::Expr::Cast { data_type, .. } = parse_expression(&format!("NULL::{name}")).ok()? else { return None };
    let oid = match &data_type {
        ast::DataType::Varchar(_) | ast::DataType::CharacterVarying(_) => VARCHAR_OID as u32,
        ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(item, _)) => {
            PostgresType::of(&DataType::new_list(arrow_type(item)?.0, true)).oid
        }
        scalar => PostgresType::of(&arrow_type(scalar)?.0).oid,
    };
    Some(oid.to_string())
}

fn oid_of(objects: impl IntoIterator<Item = (i32, &'static str)>, name: &str) -> Option<String> {
    objects.into_iter().find(|object| object.1 == name).map(|object| object.0.to_string())
}

fn name_of(objects: impl IntoIterator<Item = (i32, &'static str)>, oid: &str) -> Option<String> {
    objects.into_iter().find(|object| Ok(object.0) == oid.parse()).map(|object| object.1.to_owned())
}

enum Body {
    Plain(Compute),
    Checked(Checked),
}

struct Function {
    name: &'static str,
    data_type: &'static DataType,
    body: Body,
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
        let as_text = |argument: &ColumnarValue| Ok(cast(&argument.to_array(call.number_rows)?, &DataType::Utf8)?);
        let arguments = call.args.iter().map(as_text).collect::<Result<Vec<_>>>()?;
        let result = |row: usize| {
            let values = arguments.iter().map(|array| array.is_valid(row).then(|| array.as_string::<i32>().value(row)));
            let values = values.collect_vec();
            let text = |index: usize| values.get(index).copied().flatten().unwrap_or_default();
            match self.body {
                Body::Plain(compute) => Ok(compute(&self.objects, text(0), text(1))),
                Body::Checked(compute) => compute(&self.objects, &values).map_err(to_datafusion),
            }
        };
        let results = (0..call.number_rows).map(result).collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(cast(&StringArray::from(results), self.data_type)?))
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
