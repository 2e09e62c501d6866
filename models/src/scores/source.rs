//! The table that a classifier's probabilities come from: a row for each value, or a column for each.

use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::{quote_identifier, quote_literal, quote_table};
use marginalia_schema::{Column, Derivation, Table};

use super::LEAST_PROBABILITY;
use crate::request::{Request, certain, texts};

pub struct Source<'a> {
    pub table: &'a Table,
    pub keys: Vec<&'a Column>,
    layout: Layout<'a>,
}

enum Layout<'a> {
    Long {
        value: &'a Column,
        probability: &'a Column,
    },
    /// Each value, and the column of its probabilities.
    Wide(Vec<(String, &'a Column)>),
}

impl<'a> Source<'a> {
    /// A column is known by an option or by its name. If just enough are left for the other roles, they are taken in order.
    pub fn new(request: &'a Request) -> Result<Self> {
        let missing = || {
            let error = Code::INVALID_PARAMETER_VALUE.error("a model of scores needs their table");
            error.with_hint("Add WITH (source = 'table'), naming a table of (key, value, probability).")
        };
        let table = request.context.catalog().table(request.options().text("source").ok_or_else(missing)?)?;
        let own_keys = request.table.primary_key.iter().map(|&key| request.table.columns[key].name.as_str());
        let mut roles: Vec<(&str, Vec<&str>)> = own_keys.map(|key| ("key", vec![key])).collect();
        if roles.len() > 1 && request.options().text("key").is_some() {
            let error = Code::INVALID_PARAMETER_VALUE.error("option \"key\" is for a key of one column");
            return Err(error.with_hint("Give the source's columns the names of the key's."));
        }
        roles.extend(roles.is_empty().then_some(("key", vec!["key", "id"])));
        let key_count = roles.len();
        roles.extend([("value", vec!["value", request.column]), ("probability", vec!["probability"])]);
        let by_name = |(role, names): &(&str, Vec<&str>)| match request.options().text(role) {
            Some(name) => certain(table, name).map(Some),
            None => Ok(names.iter().find_map(|name| certain(table, name).ok())),
        };
        let mut named: Vec<Option<&Column>> = roles.iter().map(by_name).try_collect()?;
        let is_long = named[key_count + 1].is_some() || request.options().text("value").is_some();
        let wide = if is_long { Vec::new() } else { columns_of_values(request, table, &named[..key_count])? };
        if !wide.is_empty() {
            named.truncate(key_count);
        }
        let taken = named.iter().flatten().copied().chain(wide.iter().map(|(_, column)| *column)).collect_vec();
        let is_free = |column: &&Column| !column.is_uncertain() && taken.iter().all(|it| it.name != column.name);
        let is_exact = table.columns.len() == named.len() + wide.len();
        let mut rest = table.columns.iter().filter(is_free).filter(|_| is_exact);
        let resolve = |(column, (role, _)): (&Option<&'a Column>, &(&str, _))| {
            column.or_else(|| rest.next()).ok_or_else(|| {
                let message = format!("which column of \"{}\" holds the {role} is not clear", table.name);
                Code::UNDEFINED_COLUMN.error(message).with_hint(format!("Add the option {role} = 'column'."))
            })
        };
        let mut keys: Vec<&Column> = std::iter::zip(&named, &roles).map(resolve).try_collect()?;
        table.positions(keys.iter().map(|column| &column.name))?;
        let &[value, probability] = &keys.split_off(key_count)[..] else {
            let pairs = wide.iter().map(|(value, column)| format!("{} from {}", quote_literal(value), column.name));
            request.context.control().notice(format!("probabilities by column: {}", pairs.take(50).join(", ")));
            return Ok(Source { table, keys, layout: Layout::Wide(wide) });
        };
        if !probability.data_type.is_numeric() {
            let message = format!("column \"{}\" should hold probabilities, but is not numeric", probability.name);
            let hint = "Name the columns with the options key, value and probability.";
            return Err(Code::DATATYPE_MISMATCH.error(message).with_hint(hint));
        }
        Ok(Source { table, keys, layout: Layout::Long { value, probability } })
    }

    /// The type of a model's column that is not declared yet, and a query of its values.
    pub fn values(&self) -> (&DataType, String) {
        match &self.layout {
            Layout::Long { value, .. } => {
                let (name, table) = (quote_identifier(&value.name), quote_table(&self.table.name));
                (&value.data_type, format!("SELECT DISTINCT {name} FROM {table} WHERE {name} IS NOT NULL"))
            }
            Layout::Wide(columns) => {
                let rows = columns.iter().map(|(value, _)| format!("({})", quote_literal(value))).join(", ");
                (&DataType::Utf8View, format!("SELECT value FROM (VALUES {rows}) AS listed (value)"))
            }
        }
    }

    /// Rows of the key, `value`, `probability`, the `rest` that its list leaves, and `score`.
    pub fn derivation(&self, value_type: &str, values: usize) -> Derivation {
        let partition = self.keys.iter().map(|column| column.name.clone()).collect_vec();
        let keys = partition.iter().map(|key| quote_identifier(key)).join(", ");
        let select = |value: &str, probability: &Column, or_else: &str| {
            let (table, probability) = (quote_table(&self.table.name), quote_identifier(&probability.name));
            format!(
                "SELECT {keys}, CAST({value} AS {value_type}) AS value, CAST({probability} AS DOUBLE PRECISION) AS probability
      FROM {table} WHERE {probability} IS NOT NULL{or_else}"
            )
        };
        let (read, entries) = match &self.layout {
            &Layout::Long { value, probability } => {
                let name = quote_identifier(&value.name);
                (vec![value, probability], select(&name, probability, &format!(" OR {name} IS NOT NULL")))
            }
            Layout::Wide(columns) => {
                let mut selects = columns.iter().map(|(value, column)| select(&quote_literal(value), column, ""));
                (columns.iter().map(|(_, column)| *column).collect(), selects.join("\n      UNION ALL "))
            }
        };
        let columns = self.keys.iter().chain(&read).map(|column| column.name.clone()).collect();
        let [rest, listed] = ["rest", "listed"].map(|name| unlike(name, &partition));
        // A window would cost microseconds for each list. Rounding hides the order in which threads add.
        let sql = format!(
            "SELECT {keys}, value, probability, {rest},
  ln(greatest(probability, {LEAST_PROBABILITY:e})) - ln(greatest({rest} / greatest({values} - {listed}, 1), {LEAST_PROBABILITY:e})) AS score
FROM ({entries}) entries
LEFT JOIN (SELECT {keys}, round(1 - sum(probability), 12) AS {rest}, count(*) AS {listed} FROM (
      {entries}) entries GROUP BY {keys}) lists USING ({keys})
ORDER BY {keys}, value"
        );
        Derivation { source: self.table.name.clone(), columns, partition, sql, ..Derivation::default() }
    }
}

/// A name for a column of ours that none of the user's has.
fn unlike(name: &str, taken: &[String]) -> String {
    (0..).map(|marks| name.to_owned() + &"_".repeat(marks)).find(|name| !taken.contains(name)).expect("names never end")
}

/// The columns that are named after values, if there are several. Where no values are declared, those are all but the
/// key, and must be fractions: in the long layout a value is none.
fn columns_of_values<'a>(
    request: &Request,
    table: &'a Table,
    keys: &[Option<&Column>],
) -> Result<Vec<(String, &'a Column)>> {
    let is_key = |column: &Column| keys.iter().flatten().any(|key| key.name == column.name);
    let others = table.columns.iter().filter(|column| !column.is_uncertain() && !is_key(column));
    let numbers = others.clone().filter(|column| column.data_type.is_numeric());
    let found = match request.declared().and_then(Column::domain) {
        Some(domain) => {
            // `B-PER` is loaded as `b_per`. A prefix, as in `p_toy`, is one that all the columns have.
            let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
            let by_name = numbers.clone().into_group_map_by(|column| plain(&column.name));
            let values = texts(domain)?;
            let twins = values.iter().map(|value| plain(value)).duplicates().collect_vec();
            let under = |prefix: &str| {
                let column = |value: &String| match by_name.get(&plain(&format!("{prefix}{value}")))?[..] {
                    [column] if !twins.contains(&plain(value)) => Some(column),
                    _ => numbers.clone().find(|column| column.name == format!("{prefix}{value}")),
                };
                values.iter().filter_map(|value| Some((value.clone(), column(value)?))).collect_vec()
            };
            let prefixes = numbers.clone().filter_map(|column| column.name.split_inclusive('_').next()).duplicates();
            let layouts = prefixes.chain([""]).map(|prefix| (prefix, under(prefix)));
            let (prefix, found) = layouts.max_by_key(|(_, found)| found.len()).unwrap_or_default();
            let is_left = |column: &&Column| found.iter().all(|(_, it)| it.name != column.name);
            let is_like = |column: &&Column| column.name.starts_with(prefix) && !column.data_type.is_integer();
            if let Some(left) = numbers.filter(is_like).find(is_left).filter(|_| found.len() > 1) {
                let message = format!("column \"{}\" of \"{}\" is named after no value", left.name, table.name);
                let hint =
                    "Rename or drop it. If it holds no probabilities, give a prefix such as p_ to those that do.";
                return Err(Code::INVALID_TEXT_REPRESENTATION.error(message).with_hint(hint));
            }
            found
        }
        None => {
            let fractions = numbers.filter(|column| !column.data_type.is_integer());
            let unnamed_keys = keys.iter().filter(|key| key.is_none()).count();
            let is_all = fractions.clone().count() + unnamed_keys == others.count();
            fractions.filter(|_| is_all).map(|column| (column.name.clone(), column)).collect()
        }
    };
    Ok(if found.len() > 1 { found } else { Vec::new() })
}
