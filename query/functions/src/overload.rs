//! Functions that work row by row, and the choice among those of one name.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use marginalia_base::{Code, Control, Error, Result};
use marginalia_values::numeric::{self, WIDE};
use marginalia_values::{INTERVAL, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, item_type};

use crate::value::Value;
use crate::{Typed, common_type, kernel, scales};

/// The most that one call may give for a batch of rows.
const MOST_BYTES: usize = 256 << 20;
/// A pattern can take milliseconds for one row.
pub const ROWS_BETWEEN_CHECKS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Boolean,
    Smallint,
    Integer,
    Bigint,
    Numeric,
    Real,
    Float,
    /// A float, to which no exact number converts.
    Inexact,
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    /// A timestamp with a zone or without, the same throughout the call.
    Moment,
    Interval,
    /// A value of any type, the same throughout the call. It may be NULL.
    Item,
    /// An array of such.
    Items,
    /// An array of numbers, as floats.
    Floats,
    /// Any value, as text. It may be NULL.
    Shown,
    /// An array, with its items as text.
    AllShown,
    // The rest are only ever results.
    /// The type of the first argument.
    Same,
    /// A numeric with the places that the second argument asks for, or none.
    Rounded,
    /// A numeric with so many places.
    Places(u8),
    Many(&'static Kind),
}

pub type RowFunction = for<'a> fn(&mut [Value<'a>]) -> Result<Value<'a>>;

pub struct Overload {
    pub names: &'static [&'static str],
    pub parameters: &'static [Kind],
    pub returns: Kind,
    /// It is called for the rows in which no argument is NULL, unless its kind allows that.
    pub body: RowFunction,
}

/// A table of overloads, each written `"name" | "alias" (argument: Kind, ...) -> Kind = value;`.
macro_rules! overloads {
    ($(
        $($name:literal)|+ ($($argument:ident: $kind:ident),*) -> $returns:ident $(($detail:expr))? = $value:expr;
    )*) => {
        pub const OVERLOADS: &[$crate::overload::Overload] = &[$($crate::overload::Overload {
            names: &[$($name),+],
            parameters: &[$($crate::overload::Kind::$kind),*],
            returns: $crate::overload::Kind::$returns $(($detail))?,
            body: |values| {
                let [$($argument),*] = values else { unreachable!("the call was resolved") };
                $(let $argument = $crate::overload::argument!($kind, $argument);)*
                Ok($value.into())
            },
        }),*];
    };
}

macro_rules! argument {
    (Boolean, $value:ident) => { $crate::overload::argument!(@take Boolean, $value) };
    (Numeric, $value:ident) => { $crate::overload::argument!(@take Numeric, $value) };
    (Float, $value:ident) => { $crate::overload::argument!(@take Float, $value) };
    (Real, $value:ident) => { $crate::overload::argument!(Float, $value) };
    (Inexact, $value:ident) => { $crate::overload::argument!(Float, $value) };
    (Text, $value:ident) => { $crate::overload::borrowed($crate::overload::argument!(@take Text, $value)) };
    (Bytes, $value:ident) => { $crate::overload::borrowed($crate::overload::argument!(@take Bytes, $value)) };
    (Interval, $value:ident) => { $crate::overload::argument!(@take Interval, $value) };
    (Items, $value:ident) => { $crate::overload::argument!(@take Array, $value) };
    (Floats, $value:ident) => { $crate::overload::argument!(@take Array, $value) };
    (AllShown, $value:ident) => { $crate::overload::argument!(@take Array, $value) };
    (Item, $value:ident) => { std::mem::replace($value, $crate::value::Value::Null) };
    (Shown, $value:ident) => { $crate::overload::argument!(Item, $value) };
    (@take $variant:ident, $value:ident) => {
        match $crate::overload::argument!(Item, $value) {
            $crate::value::Value::$variant(inner) => inner,
            _ => unreachable!("the argument was cast"),
        }
    };
    ($counted:ident, $value:ident) => { $crate::overload::argument!(@take Integer, $value) };
}
pub(crate) use {argument, overloads};

pub fn borrowed<'a, T: ToOwned + ?Sized>(value: std::borrow::Cow<'a, T>) -> &'a T {
    let std::borrow::Cow::Borrowed(value) = value else { unreachable!("an argument lies in its array") };
    value
}

impl Kind {
    /// `None` where it depends on the call.
    fn data_type(self) -> Option<DataType> {
        Some(match self {
            Kind::Boolean => DataType::Boolean,
            Kind::Smallint => DataType::Int16,
            Kind::Integer => DataType::Int32,
            Kind::Bigint => DataType::Int64,
            Kind::Numeric => WIDE,
            Kind::Real => DataType::Float32,
            Kind::Float | Kind::Inexact => DataType::Float64,
            Kind::Text | Kind::Shown => TEXT,
            Kind::Bytes => DataType::Binary,
            Kind::Date => DataType::Date32,
            Kind::Time => TIME,
            Kind::Timestamp => TIMESTAMP,
            Kind::Timestamptz => TIMESTAMPTZ.clone(),
            Kind::Interval => INTERVAL,
            Kind::Floats => DataType::new_list(DataType::Float64, true),
            Kind::AllShown => DataType::new_list(TEXT, true),
            Kind::Places(places) => numeric::with_digits(20, places),
            _ => return None,
        })
    }

    /// PostgreSQL takes the overload with the most exact matches, and then with the most of a family's preferred type.
    fn cost(self, given: &DataType) -> Option<u32> {
        const INEXACT: u32 = 100;
        let is_preferred = matches!(self, Kind::Float | Kind::Moment | Kind::Timestamptz);
        match (self, given) {
            (Kind::Text, DataType::Null) => Some(0),
            (_, DataType::Null) => Some(if is_preferred { 1 } else { 2 }),
            (Kind::Item | Kind::Shown, _) => Some(3),
            (Kind::Items | Kind::AllShown, _) => item_type(given).map(|_| 0),
            (Kind::Inexact, _) => given.is_floating().then_some(0),
            (Kind::Numeric, _) if given.is_decimal() => Some(0),
            (Kind::Moment, DataType::Timestamp(..)) => Some(0),
            // PostgreSQL would refuse this. A count is so often an argument that it is converted, if it fits.
            (Kind::Integer, DataType::Int64) => Some(10 * INEXACT),
            _ => {
                let wanted = self.data_type().unwrap_or(TIMESTAMPTZ.clone());
                let common = common_type(given, &wanted)?;
                let converts = common == wanted || (common.is_decimal() && wanted.is_decimal());
                converts.then_some(if *given == wanted { 0 } else { INEXACT + u32::from(!is_preferred) })
            }
        }
    }
}

impl Overload {
    /// `None` if it cannot take these types.
    pub fn cost(&self, given: &[DataType]) -> Option<u32> {
        let costs = self.parameters.iter().zip(given).map(|(kind, given)| kind.cost(given));
        costs.sum::<Option<u32>>().filter(|_| given.len() == self.parameters.len() && self.item(given).is_some())
    }

    fn item(&self, given: &[DataType]) -> Option<DataType> {
        let mut items = self.parameters.iter().zip(given).filter_map(|(kind, given)| match kind {
            Kind::Item => Some(given),
            Kind::Items => item_type(given),
            _ => None,
        });
        items.try_fold(DataType::Null, |common, item| common_type(&common, item))
    }

    pub fn call(&'static self, arguments: Vec<Typed>) -> Result<Typed> {
        let given: Vec<DataType> = arguments.iter().map(Typed::working_type).collect();
        let item = self.item(&given).filter(|item| !item.is_null()).unwrap_or(TEXT);
        let is_local = given.contains(&TIMESTAMP) && !given.contains(&TIMESTAMPTZ);
        let concrete = |kind: Kind| match kind {
            Kind::Moment => {
                if is_local {
                    TIMESTAMP
                } else {
                    TIMESTAMPTZ.clone()
                }
            }
            Kind::Items => DataType::new_list(item.clone(), true),
            _ => kind.data_type().unwrap_or(item.clone()),
        };
        let convert = |(argument, &kind): (Typed, &Kind)| match kind {
            Kind::Item | Kind::Items => scales::to_common(argument, &concrete(kind)),
            Kind::Shown if argument.data_type.is_decimal() => Ok(argument.printed(&TEXT)),
            Kind::Shown | Kind::AllShown => shown(argument, &concrete(kind)),
            _ => argument.coerce(&concrete(kind)),
        };
        let arguments = arguments.into_iter().zip(self.parameters).map(convert).collect::<Result<Vec<_>>>()?;
        let returns = match self.returns {
            Kind::Same => arguments[0].data_type.clone(),
            Kind::Rounded => rounded(&arguments),
            Kind::Many(&kind) => DataType::new_list(concrete(kind), true),
            kind => concrete(kind),
        };
        let to = returns.clone();
        let takes_null = |at: usize| matches!(self.parameters[at], Kind::Item | Kind::Shown);
        Ok(kernel::call(self.names[0], arguments, returns, move |arrays, rows| {
            by_rows(arrays, rows, &to, &takes_null, self.body)
        }))
    }
}

pub fn by_rows(
    arrays: &[ArrayRef],
    rows: usize,
    to: &DataType,
    takes_null: &dyn Fn(usize) -> bool,
    body: RowFunction,
) -> Result<ArrayRef> {
    let (mut results, mut arguments, mut bytes) = (Vec::with_capacity(rows), Vec::new(), 0);
    for row in 0..rows {
        if row % ROWS_BETWEEN_CHECKS == 0 {
            Control::check_current()?;
        }
        arguments.clear();
        for array in arrays {
            arguments.push(Value::read(array, if array.len() == 1 { 0 } else { row })?);
        }
        let is_null = arguments.iter().enumerate().any(|(at, value)| matches!(value, Value::Null) && !takes_null(at));
        let result = if is_null { Value::Null } else { body(&mut arguments)? };
        bytes += result.bytes();
        if bytes > MOST_BYTES {
            return Err(too_large());
        }
        results.push(result);
    }
    Value::collect(results, to)
}

/// As a value is printed, which for a boolean is not as it is cast.
pub fn shown(value: Typed, to: &DataType) -> Result<Typed> {
    let is_boolean = *item_type(&value.data_type).unwrap_or(&value.data_type) == DataType::Boolean;
    let text = value.cast(to)?;
    if !is_boolean {
        return Ok(text);
    }
    fn initial(value: Value) -> Value {
        match value {
            Value::Text(word) => word[..1].to_owned().into(),
            Value::Array(items) => Value::Array(items.into_iter().map(initial).collect()),
            other => other,
        }
    }
    let to = to.clone();
    let body = move |arrays: &[ArrayRef], rows| {
        by_rows(arrays, rows, &to, &|_| false, |values| Ok(initial(values[0].clone())))
    };
    Ok(kernel::call("initial", vec![text.clone()], text.data_type, body))
}

fn rounded(arguments: &[Typed]) -> DataType {
    let whole = numeric::fixed_digits(&arguments[0].data_type).map_or(numeric::MOST_DIGITS, |(whole, _)| whole + 1);
    let places = arguments.get(1).map_or(Some(0), Typed::integer).and_then(|places| u8::try_from(places.max(0)).ok());
    places.map_or(WIDE, |places| numeric::with_digits(whole, places))
}

/// Whether no argument is NULL in a row.
pub fn present(arguments: &[ArrayRef], row: usize) -> bool {
    arguments.iter().all(|argument| argument.is_valid(row % argument.len()))
}

fn too_large() -> Error {
    Code::PROGRAM_LIMIT_EXCEEDED.error("the results of one function would take more than 256 MB for a batch of rows")
}

pub fn invalid(message: impl Into<String>) -> Error {
    Code::INVALID_PARAMETER_VALUE.error(message)
}

/// Fails before a result of so many parts of this size is made.
pub fn reserve(parts: usize, bytes: usize) -> Result<()> {
    if parts.saturating_mul(bytes) > MOST_BYTES { Err(too_large()) } else { Ok(()) }
}
