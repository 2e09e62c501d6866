//! Comparing values, rows, and a value with each of a list.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, StructArray, UInt32Array, new_empty_array,
};
use datafusion::arrow::compute::{is_null, take};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, Operator, binary_expr, ident};
use datafusion::physical_expr::create_physical_expr;
use marginalia_base::{Code, Result};
use marginalia_values::keys::{self, has_key};
use marginalia_values::{TEXT, item_type, type_name};

use crate::forms::undefined;
use crate::typed::resolve;
use crate::{Typed, call, from_datafusion, kernel};

const KEY: &str = "key";

pub fn operator(name: &str) -> Option<Operator> {
    Some(match name {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        "IS DISTINCT FROM" => Operator::IsDistinctFrom,
        "IS NOT DISTINCT FROM" => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

/// What an operator must compare, join or group in the value's place. Each knows that minus zero is zero, so a float
/// stays bare, for pruning.
pub fn key(value: Typed) -> Result<Typed> {
    if value.data_type.is_floating() { Ok(value) } else { canonical(value) }
}

/// What is sorted, partitioned or counted in the value's place.
pub fn sort_key(value: Typed) -> Result<Typed> {
    canonical(value).map(nulls_last)
}

/// Its [`keys::key`], for whatever goes by bits.
pub fn canonical(value: Typed) -> Result<Typed> {
    if value.is_unknown() { value.cast(&TEXT) } else { recoded(KEY, value, keys::key) }
}

/// The value, if the expression is its [`canonical`] form.
pub fn keyed(expression: &Expr) -> Option<&Expr> {
    kernel::called(expression).filter(|(name, _)| *name == KEY).map(|(_, arguments)| &arguments[0])
}

/// Its [`keys::ordinal`].
pub fn ordinal(value: Typed) -> Result<Typed> {
    recoded("ordinal", value, keys::ordinal)
}

/// Undoes [`ordinal`], for a value of this type.
pub fn from_ordinal(ordinal: Expr, to: &DataType) -> Typed {
    let own = to.clone();
    if !has_key(to) {
        return Typed::new(ordinal, own);
    }
    let ordinal = Typed::new(ordinal, DataType::Null);
    kernel::call("from ordinal", vec![ordinal], to.clone(), move |ordinals, _| keys::from_ordinal(&ordinals[0], &own))
}

fn recoded(name: &str, value: Typed, recode: fn(&ArrayRef) -> Result<ArrayRef>) -> Result<Typed> {
    let working = value.working_type();
    if !has_key(&working) {
        return Ok(value);
    }
    let returns = recode(&new_empty_array(&working))?.data_type().clone();
    Ok(kernel::call(name, vec![value.cast(&working)?], returns, move |values, _| recode(&values[0])))
}

/// In an array, a NULL item is greater than any other. This puts a flag before each item, which Arrow compares first.
fn nulls_last(value: Typed) -> Typed {
    let DataType::List(item) = &value.data_type else { return value };
    let fields = Fields::from(vec![Field::new("is_null", DataType::Boolean, true), Field::clone(item)]);
    let flagged = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
    kernel::call("flagged", vec![value], DataType::List(flagged.clone()), move |arrays, _| {
        let (_, offsets, items, nulls) = arrays[0].as_list::<i32>().clone().into_parts();
        let pairs = StructArray::try_new(fields.clone(), vec![Arc::new(is_null(&items)?), items], None)?;
        Ok(Arc::new(ListArray::try_new(flagged.clone(), offsets, Arc::new(pairs), nulls)?))
    })
}

pub fn compare(left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
    let [left, right] = comparable(left, operator, right)?;
    Ok(Typed::boolean(binary_expr(left, operator, right)))
}

/// The keys of two values, in one type.
pub fn comparable(left: Typed, operator: Operator, right: Typed) -> Result<[Expr; 2]> {
    let given = [left.data_type.clone(), right.data_type.clone()];
    let resolved = resolve(vec![left, right], "operand").map_err(|error| match error.code {
        Code::DATATYPE_MISMATCH => undefined(&operator.to_string(), &given),
        _ => error,
    });
    let (values, common) = resolved?;
    let is_mixed = common == DataType::Float32 && values.iter().any(|value| value.data_type != common);
    if common.is_nested() && matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) {
        let flagged = |value: &Typed| sort_key(value.clone().cast(&common)?).map(|key| key.expr);
        return Ok([flagged(&values[0])?, flagged(&values[1])?]);
    }
    let keys = keys(values, if is_mixed { DataType::Float64 } else { common }, key)?;
    Ok(keys.try_into().expect("two values have two keys"))
}

/// Constants take the type of the rest if they lose nothing by it, so that a column stays bare for pruning and joining.
fn keys(values: Vec<Typed>, common: DataType, key: fn(Typed) -> Result<Typed>) -> Result<Vec<Expr>> {
    let narrow = values.iter().find(|value| value.literal().is_none()).map(|value| value.data_type.clone());
    let narrowed = narrow.filter(|narrow| *narrow != common && !narrow.is_null()).and_then(|narrow| {
        let exact = |value: &Typed| {
            if value.literal().is_none() {
                return (value.data_type == narrow).then(|| value.clone());
            }
            let narrowed = value.clone().cast(&narrow).ok()?;
            (narrowed.clone().cast(&common).ok()? == value.clone().cast(&common).ok()?).then_some(narrowed)
        };
        values.iter().map(exact).collect::<Option<Vec<_>>>()
    });
    let values = narrowed.map_or_else(|| values.into_iter().map(|value| value.cast(&common)).collect(), Ok)?;
    values.into_iter().map(|value| Ok(key(value)?.expr)).collect()
}

/// `(a, b) < (c, d)`: the first pair that differs decides.
pub fn compare_rows(left: Vec<Typed>, operator: Operator, right: Vec<Typed>) -> Result<Typed> {
    if left.len() != right.len() || left.is_empty() {
        return Err(Code::SYNTAX_ERROR.error("unequal number of entries in row expressions"));
    }
    let mut rest: Option<Expr> = None;
    for (left, right) in left.into_iter().zip(right).rev() {
        let [left, right] = comparable(left, operator, right)?;
        let pair = |operator| binary_expr(left.clone(), operator, right.clone());
        rest = Some(match (rest, operator) {
            (None, _) => pair(operator),
            (Some(rest), Operator::Eq | Operator::IsNotDistinctFrom) => pair(operator).and(rest),
            (Some(rest), Operator::NotEq | Operator::IsDistinctFrom) => pair(operator).or(rest),
            (Some(rest), Operator::Lt | Operator::LtEq) => pair(Operator::Lt).or(pair(Operator::Eq).and(rest)),
            (Some(rest), _) => pair(Operator::Gt).or(pair(Operator::Eq).and(rest)),
        });
    }
    Ok(Typed::boolean(rest.expect("the rows are not empty")))
}

/// `value IN (list)`.
pub fn is_in(value: Typed, list: Vec<Typed>) -> Result<Typed> {
    // As in PostgreSQL, the items that read no column first take one type, if there are several.
    let (constants, mut others): (Vec<_>, Vec<_>) = list.into_iter().partition(|item| !item.expr.any_column_refs());
    let mut tests = Vec::new();
    if constants.len() > 1 {
        let (values, common) = resolve([vec![value.clone()], constants].concat(), "IN")?;
        let is_mixed = common == DataType::Float32 && values[0].data_type != common;
        if is_mixed || values[1..].iter().any(|item| item.literal().is_none()) {
            let test = |item: &Typed| Ok(compare(values[0].clone(), Operator::Eq, item.clone().cast(&common)?)?.expr);
            tests = values[1..].iter().map(test).collect::<Result<_>>()?;
        } else {
            let mut keys = keys(values, common, canonical)?;
            tests.push(keys.remove(0).in_list(keys, false));
        }
    } else {
        others.extend(constants);
    }
    for other in others {
        tests.push(compare(value.clone(), Operator::Eq, other)?.expr);
    }
    Ok(Typed::boolean(any_of(tests)))
}

/// A balanced tree, since a list may be longer than a stack is deep.
pub fn any_of(mut tests: Vec<Expr>) -> Expr {
    if tests.len() <= 1 {
        return tests.pop().unwrap_or(Typed::constant(false).expr);
    }
    let second_half = tests.split_off(tests.len() / 2);
    any_of(tests).or(any_of(second_half))
}

/// `value operator ANY (array)`, or `ALL`.
pub fn quantified(value: Typed, operator: &str, all: bool, array: Typed) -> Result<Typed> {
    let array = match array.is_unknown() {
        true => {
            let item = value.clone().settled()?.working_type();
            array.cast(&DataType::new_list(
                if item.is_decimal() { marginalia_values::numeric::WIDE } else { item },
                true,
            ))?
        }
        false => array.clone().cast(&array.working_type())?,
    };
    let Some(item) = item_type(&array.data_type).cloned() else {
        let message = format!("ANY and ALL take an array or a subquery, not type {}", type_name(&array.data_type));
        return Err(Code::WRONG_OBJECT_TYPE.error(message));
    };
    if let Some(ScalarValue::List(list)) = array.literal()
        && list.is_valid(0)
        && item != DataType::Float32
        && value.data_type != DataType::Float32
        && operator == if all { "<>" } else { "=" }
    {
        let items = list.value(0);
        let items = (0..items.len()).map(|at| ScalarValue::try_from_array(&items, at).map(Typed::constant));
        let found = is_in(value, items.collect::<Result<_, _>>().map_err(from_datafusion)?)?;
        return Ok(if all { Typed::boolean(!found.expr) } else { found });
    }
    let value = if value.is_unknown() { value.coerce(&item)? } else { value };
    let pair =
        Arc::new(Schema::new(vec![Field::new("value", value.data_type.clone(), true), Field::new("item", item, true)]));
    let test =
        call(operator, pair.fields().iter().map(|it| Typed::new(ident(it.name()), it.data_type().clone())).collect())?;
    let test = test.expect(&DataType::Boolean, "ANY or ALL")?.expr;
    let physical = |schema| create_physical_expr(&test, &schema, &ExecutionProps::new(), &Default::default());
    let test = DFSchema::try_from(pair.clone()).and_then(physical).map_err(from_datafusion)?;
    let body = move |arguments: &[ArrayRef], rows: usize| -> Result<ArrayRef> {
        let (values, lists) = (&arguments[0], arguments[1].as_list::<i32>());
        let of_row = |row: usize| {
            if lists.is_null(row % lists.len()) {
                return Ok(None);
            }
            let items = lists.value(row % lists.len());
            let repeated = take(values, &UInt32Array::from_value((row % values.len()) as u32, items.len()), None)?;
            let pairs = RecordBatch::try_new(pair.clone(), vec![repeated, items])?;
            let holds =
                test.evaluate(&pairs).and_then(|holds| holds.into_array(pairs.num_rows())).map_err(from_datafusion)?;
            let is_decided = holds.as_boolean().iter().any(|holds| holds == Some(!all));
            Ok((is_decided || holds.null_count() == 0).then_some(is_decided != all))
        };
        Ok(Arc::new((0..rows).map(of_row).collect::<Result<BooleanArray>>()?))
    };
    Ok(kernel::call(
        format!("{operator} {}", if all { "ALL" } else { "ANY" }),
        vec![value, array],
        DataType::Boolean,
        body,
    ))
}
