//! Subqueries as values. `rewrite` later makes joins of them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, Spans};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, Exists, SetComparison, SetQuantifier};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Subquery, lit};
use marginalia_base::{Code, Result};
use marginalia_dialect::ast;
use marginalia_functions::comparison::{comparable, compare_rows};
use marginalia_functions::{Typed, array, call};

use super::expression::{Binder, row};
use super::grouping::aggregate;
use super::relation::{column, filter, project};
use super::{Relation, query};

pub fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() }
}

/// The subquery that an expression has as its own operand.
pub fn within(expression: &Expr) -> Option<&Subquery> {
    match expression {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

impl Binder<'_> {
    fn of_one_column(&self, written: &ast::Query) -> Result<(Relation, Typed)> {
        let relation = query(self.planner, written, self.scope)?;
        let [value] = &relation.values()[..] else {
            return Err(Code::SYNTAX_ERROR.error("subquery must return only one column"));
        };
        Ok((relation, value.clone().settled()?))
    }

    fn selecting(&self, plan: LogicalPlan, value: Expr) -> Result<Subquery> {
        Ok(subquery(project(plan, vec![value.alias(self.planner.names.next("value"))])?))
    }

    fn has_rows(&self, plan: LogicalPlan) -> Result<Expr> {
        Ok(Expr::Exists(Exists::new(self.selecting(plan, lit(true))?, false)))
    }

    pub(super) fn exists(&self, written: &ast::Query) -> Result<Typed> {
        self.has_rows(query(self.planner, written, self.scope)?.plan).map(Typed::boolean)
    }

    pub(super) fn scalar_subquery(&self, written: &ast::Query) -> Result<Typed> {
        let (relation, value) = self.of_one_column(written)?;
        if value.is_unknown() {
            return Ok(Typed::null());
        }
        Ok(Typed::new(Expr::ScalarSubquery(self.selecting(relation.plan, value.expr)?), value.data_type))
    }

    /// `ARRAY(query)`.
    pub(super) fn array_subquery(&self, written: &ast::Query) -> Result<Typed> {
        let (Relation { plan, order, .. }, value) = self.of_one_column(written)?;
        let (name, item) = (self.planner.names.next("array"), value.working_type());
        let items =
            AggregateFunction::new_udf(array_agg_udaf(), vec![value.cast(&item)?.expr], false, None, order, None);
        let plan = aggregate(plan, &[], vec![Expr::AggregateFunction(items).alias(&name)], &self.planner.names)?;
        let value = call("coalesce", vec![column(&name, &DataType::new_list(item, true)), array(Vec::new())?])?;
        Ok(Typed::new(Expr::ScalarSubquery(self.selecting(plan, value.expr)?), value.data_type))
    }

    /// `value operator ANY (query)`, or `ALL`.
    pub(super) fn compare_with_rows(
        &self,
        value: &ast::Expr,
        operator: Operator,
        all: bool,
        written: &ast::Query,
    ) -> Result<Typed> {
        let Some(fields) = row(value) else {
            let (relation, item) = self.of_one_column(written)?;
            let [value, item] = comparable(self.value(value)?, operator, item)?;
            let quantifier = if all { SetQuantifier::All } else { SetQuantifier::Any };
            return Ok(Typed::boolean(Expr::SetComparison(SetComparison::new(
                value.into(),
                self.selecting(relation.plan, item)?,
                operator,
                quantifier,
            ))));
        };
        // The comparison moves into the subquery, so the row is read from there.
        let relation = query(self.planner, written, self.scope)?;
        let fields =
            Binder::new(self.planner, &self.scope.inner(&[]), "a row that is compared with a subquery").all(fields)?;
        let holds = compare_rows(fields, operator, relation.values())?.expr;
        let decides = if all { !holds } else { holds };
        let is_unknown = self.has_rows(filter(relation.plan.clone(), Some(decides.clone().is_null()))?)?;
        let any =
            self.has_rows(filter(relation.plan, Some(decides))?)?.or(lit(ScalarValue::Boolean(None)).and(is_unknown));
        Ok(Typed::boolean(if all { !any } else { any }))
    }
}
