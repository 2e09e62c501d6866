//! Windows: what `OVER` names, and the functions that take one.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    self as logical, AggregateUDF, Expr, LogicalPlan, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition, WindowUDF,
};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{self, NamedWindowExpr, WindowSpec, WindowType};
use marginalia_dialect::normalize;
use marginalia_functions::comparison::sort_key;
use marginalia_functions::{Typed, call, case, foreign, shifts, unify};
use marginalia_values::INTERVAL;

use super::calls::enlist;
use super::expression::{Binder, Stage};
use super::relation::column;
use super::select::sort_keys;
use super::{constant, unsupported};
use crate::from_datafusion;

#[derive(Clone)]
pub struct Window {
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    frame: WindowFrame,
}

impl Window {
    fn whole(partition: Vec<Expr>, order: Vec<SortExpr>) -> Self {
        Window { partition, order, frame: WindowFrame::new(None) }
    }

    fn call(&self, function: impl Into<WindowFunctionDefinition>, arguments: Vec<Expr>) -> WindowFunction {
        let mut call = WindowFunction::new(function, arguments);
        (call.params.partition_by, call.params.order_by) = (self.partition.clone(), self.order.clone());
        call.params.window_frame = self.frame.clone();
        call
    }

    fn column(
        &self,
        binder: &Binder,
        function: WindowFunctionDefinition,
        arguments: Vec<Typed>,
        finish: impl Fn(&mut WindowFunction),
    ) -> Result<Typed> {
        let plain = foreign::typed(function.name(), arguments, &|arguments| {
            WindowFunction::new(function.clone(), arguments).into()
        })?;
        let Expr::WindowFunction(plain_call) = plain.expr else { unreachable!("it was made so") };
        let mut call = self.call(function.clone(), plain_call.params.args);
        finish(&mut call);
        let name = enlist(
            &mut binder.calls(Stage::Windows, "window")?.windows,
            call.into(),
            function.name(),
            &binder.planner.names,
        );
        let value = column(&name, &plain.data_type);
        value.clone().cast(&value.working_type())
    }

    pub fn aggregate(
        &self,
        binder: &Binder,
        function: Arc<AggregateUDF>,
        arguments: Vec<Typed>,
        filter: Option<Expr>,
    ) -> Result<Typed> {
        let filtered = |call: &mut WindowFunction| call.params.filter = filter.clone().map(Box::new);
        let value = self.column(binder, function.clone().into(), arguments.clone(), filtered)?;
        if self.frame.start_bound.is_unbounded() || ["count", "array_agg"].contains(&function.name()) {
            return Ok(value);
        }
        // DataFusion keeps a value for a sliding frame that only NULLs are left in.
        let present = self.column(binder, count_udaf().into(), arguments[..1].to_vec(), filtered)?;
        case(vec![(call(">", vec![present, Typed::constant(0)])?.expr, value)], Typed::null())
    }

    pub fn function(
        &self,
        binder: &Binder,
        function: &Arc<WindowUDF>,
        mut values: Vec<Typed>,
        nulls: Option<NullTreatment>,
    ) -> Result<Typed> {
        let is_sorted = !self.partition.is_empty() || !self.order.is_empty();
        let function = &if is_sorted { shifts::of_sorted_rows(function) } else { function.clone() };
        let own = |arguments| {
            self.column(binder, function.clone().into(), arguments, |call| call.params.null_treatment = nulls)
        };
        if let Some(count) = values.get_mut(1) {
            *count = count.clone().expect(&DataType::Int64, function.name())?;
            if count.literal().is_none()
                || count
                    .integer()
                    .is_some_and(|count| i32::try_from(count).is_err() || (count < 1 && function.name() == "nth_value"))
            {
                return Err(
                    unsupported(format!("this offset of {}", function.name())).with_hint("Write a constant integer.")
                );
            }
            if count.integer().is_none() {
                return Typed::null().cast(&values.remove(0).settled()?.working_type());
            }
        }
        match (function.name(), &values[..]) {
            ("ntile", [buckets]) if !buckets.expr.any_column_refs() => {
                let place = self.column(binder, row_number_udwf().into(), Vec::new(), |_| {})?;
                let whole = Window::whole(self.partition.clone(), self.order.clone());
                call(
                    "ntile of",
                    vec![
                        buckets.clone(),
                        place,
                        whole.aggregate(binder, count_udaf(), vec![Typed::constant(1i64)], None)?,
                    ],
                )
            }
            ("lag" | "lead", [value, offset, default]) => {
                let mut both = unify(vec![value.clone(), default.clone()], function.name())?;
                let (default, value) = (both.remove(1), both.remove(0));
                let has_row = own(vec![Typed::constant(true), offset.clone()])?.expr.is_not_null();
                case(vec![(has_row, own(vec![value, offset.clone()])?)], default)
            }
            _ => own(values),
        }
    }
}

impl Binder<'_> {
    pub(super) fn window(&self, over: &WindowType) -> Result<Window> {
        let definitions = self.calls.map(|calls| calls.borrow().named_windows.clone()).unwrap_or_default();
        let written = match over {
            WindowType::WindowSpec(written) => resolve(written, &definitions)?,
            WindowType::NamedWindow(name) => named(name, &definitions)?,
        };
        let partition = self
            .all(&written.partition_by)?
            .into_iter()
            .map(|value| sort_key(value).map(|key| key.expr))
            .try_collect()?;
        let keys = self.all(written.order_by.iter().map(|key| &key.expr))?;
        let default = ast::WindowFrame::default();
        let frame = self.frame(written.window_frame.as_ref().unwrap_or(&default), &keys)?;
        Ok(Window { partition, order: sort_keys(keys, &written.order_by)?, frame })
    }

    fn frame(&self, written: &ast::WindowFrame, keys: &[Typed]) -> Result<WindowFrame> {
        use ast::WindowFrameBound::*;
        let invalid = |message: &str| Code::WINDOWING_ERROR.error(message);
        let (start, end) = (&written.start_bound, written.end_bound.as_ref().unwrap_or(&CurrentRow));
        let side = |bound: &ast::WindowFrameBound| match bound {
            Preceding(_) => -1,
            CurrentRow => 0,
            Following(_) => 1,
        };
        if side(start) > side(end) || *start == Following(None) || *end == Preceding(None) {
            return Err(invalid("a frame cannot start after its end"));
        }
        let has_offset = [start, end].iter().any(|bound| matches!(bound, Preceding(Some(_)) | Following(Some(_))));
        let (units, offset_type) = match (written.units, keys) {
            (ast::WindowFrameUnits::Rows, _) => (WindowFrameUnits::Rows, DataType::Int64),
            (ast::WindowFrameUnits::Groups, []) => return Err(invalid("GROUPS mode requires an ORDER BY clause")),
            (_, []) if !has_offset => return Ok(WindowFrame::new(None)),
            (ast::WindowFrameUnits::Groups, _) => (WindowFrameUnits::Groups, DataType::Int64),
            // Without offsets these two are one, and DataFusion has ranges of fewer types.
            (_, [key, ..]) if !has_offset && !key.data_type.is_numeric() => (WindowFrameUnits::Groups, DataType::Int64),
            _ if !has_offset => (WindowFrameUnits::Range, DataType::Int64),
            (_, [key]) if key.data_type.is_numeric() => (WindowFrameUnits::Range, sort_key(key.clone())?.data_type),
            (_, [key]) if matches!(key.data_type, DataType::Date32 | DataType::Timestamp(..)) => {
                (WindowFrameUnits::Range, INTERVAL)
            }
            _ => {
                return Err(invalid(
                    "RANGE with an offset requires one ORDER BY column: a number, a date or a timestamp",
                ));
            }
        };
        let offset = |written: &Option<Box<ast::Expr>>| {
            let Some(written) = written else { return Ok(ScalarValue::UInt64(None)) };
            let offset = constant(self.planner, written, "a frame's offset", Some(&offset_type))?;
            let holds = |operator, other| {
                Ok::<_, marginalia_base::Error>(
                    marginalia_functions::evaluate(&call(operator, vec![offset.clone(), other])?.expr)? == true.into(),
                )
            };
            let is_exact = !offset_type.is_numeric() || holds("=", self.value(written)?)?;
            let is_valid = holds(">=", Typed::quoted("0"))? && is_exact;
            if !is_valid && !self.planner.is_describing() {
                return Err(invalid("a frame's offset must be of its column's type, and neither negative nor NULL"));
            }
            let value = offset.literal().cloned().expect("it is constant");
            if units == WindowFrameUnits::Range {
                Ok(value)
            } else {
                value.cast_to(&DataType::UInt64).map_err(from_datafusion)
            }
        };
        let bound = |bound: &ast::WindowFrameBound| match bound {
            CurrentRow => Ok(WindowFrameBound::CurrentRow),
            Preceding(written) => offset(written).map(WindowFrameBound::Preceding),
            Following(written) => offset(written).map(WindowFrameBound::Following),
        };
        Ok(WindowFrame::new_bounds(units, bound(start)?, bound(end)?))
    }
}

/// A definition sees those before it.
fn named(name: &ast::Ident, definitions: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let missing = || Code::UNDEFINED_OBJECT.error(format!("window \"{}\" does not exist", normalize(name)));
    let position =
        definitions.iter().position(|definition| normalize(&definition.0) == normalize(name)).ok_or_else(missing)?;
    match &definitions[position].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &definitions[..position]),
        NamedWindowExpr::WindowSpec(written) => resolve(written, &definitions[..position]),
    }
}

/// With what it takes over from the window that it names.
fn resolve(written: &WindowSpec, definitions: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &written.window_name else { return Ok(written.clone()) };
    let base = named(name, definitions)?;
    if !written.partition_by.is_empty()
        || base.window_frame.is_some()
        || !(base.order_by.is_empty() || written.order_by.is_empty())
    {
        return Err(Code::WINDOWING_ERROR.error(format!("cannot override a clause of window \"{}\"", normalize(name))));
    }
    Ok(WindowSpec {
        order_by: [&base.order_by[..], &written.order_by].concat(),
        window_frame: written.window_frame.clone(),
        ..base
    })
}

/// A window without an order of its own takes its rows as a subquery has sorted them.
pub fn follow(call: &mut Expr, input_order: &[SortExpr]) {
    const OF_PEERS: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];
    if let Expr::WindowFunction(call) = call
        && call.params.order_by.is_empty()
        && !OF_PEERS.contains(&call.fun.name())
    {
        call.params.order_by = input_order.to_vec();
    }
}

/// One node for each order in which the rows are needed.
pub fn apply(mut plan: LogicalPlan, mut calls: Vec<(Expr, String)>) -> Result<LogicalPlan> {
    let order = |call: &Expr| {
        if let Expr::WindowFunction(call) = call {
            Some((call.params.partition_by.clone(), call.params.order_by.clone()))
        } else {
            None
        }
    };
    while let Some(first) = calls.first().map(|(call, _)| order(call)) {
        let alike = calls.extract_if(.., |(call, _)| order(call) == first).map(|(call, name)| call.alias(name));
        plan = LogicalPlan::Window(logical::Window::try_new(alike.collect(), plan.into()).map_err(from_datafusion)?);
    }
    Ok(plan)
}

/// Adds a column of row numbers or ranks.
pub fn numbering(
    plan: LogicalPlan,
    function: Arc<WindowUDF>,
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    name: &str,
) -> datafusion::common::Result<LogicalPlan> {
    let call = Expr::from(Window::whole(partition, order).call(function, Vec::new()));
    logical::Window::try_new(vec![call.alias(name)], plan.into()).map(LogicalPlan::Window)
}
