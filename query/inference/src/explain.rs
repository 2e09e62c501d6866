//! `EXPLAIN`: which parts of a query run on all worlds at once, which world by world, and where the time went.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use marginalia_algebra::{Node, Operator};
use marginalia_base::Result;
use marginalia_planner::FreshNames;
use marginalia_planner::tables::{Computation, Computed, scans};

use crate::query::RunningQuery;
use crate::rows::Rows;

impl RunningQuery<'_> {
    pub fn explain(&self, analyze: bool) -> Result<Rows> {
        let (plan, _) = self.plan()?;
        let mut lines: Vec<String> =
            FreshNames::hide_endings(&plan.display_indent().to_string()).lines().map(String::from).collect();
        self.explain_answers(&plan, &mut lines)?;
        if analyze {
            self.analyze(&mut lines)?;
        }
        let rows = RecordBatch::try_from_iter([(
            "QUERY PLAN",
            Arc::new(StringViewArray::from_iter_values(lines)) as ArrayRef,
        )])?;
        Ok(Rows::new(rows.schema(), vec![rows]))
    }

    fn explain_answers(&self, plan: &LogicalPlan, lines: &mut Vec<String>) -> Result<()> {
        for (_, computed) in scans::<Computed>(plan) {
            let Computation::Answer(summation) = &computed.computation else { continue };
            let plan = self.context.executor.optimize(summation.plan.clone(), self.context.control())?;
            let root = self.lower(&plan)?.root;
            let manner = if runs_each_world(&root) { "in part world by world" } else { "incremental" };
            lines.push(format!("answer: worlds are summed out ({manner})"));
            root.explain(1, lines);
            self.explain_answers(&plan, lines)?;
        }
        Ok(())
    }

    fn analyze(&self, lines: &mut Vec<String>) -> Result<()> {
        let (start, before) = (Instant::now(), self.context.stored_worlds.store().components_sampled());
        let rows = self.run()?;
        let sampling = rows.sampling;
        let count: usize =
            self.context.timed("ordinary SQL", || rows.map_ok(|rows| rows.num_rows()).sum::<Result<_>>())?;
        let (timings, after) =
            (self.context.notes.timings.borrow(), self.context.stored_worlds.store().components_sampled());
        let milliseconds = |time: Duration| format!("{:.3} ms", time.as_secs_f64() * 1e3);
        lines.push(format!("Rows: {count}"));
        if let Some(sampling) = sampling {
            lines.push(format!(
                "Worlds: {}, {}",
                sampling.worlds,
                if sampling.converged { "converged" } else { "not converged" }
            ));
            lines.push(format!("Components sampled meanwhile: {}", after - before));
        }
        for task in timings.iter().map(|(task, _)| task).unique() {
            let time = timings.iter().filter(|(own, _)| own == task).map(|(_, time)| *time).sum();
            lines.push(format!("Time in {task}: {}", milliseconds(time)));
        }
        lines.push(format!("Time in all: {}", milliseconds(start.elapsed())));
        Ok(())
    }
}

fn runs_each_world(node: &Node) -> bool {
    matches!(node.operator, Operator::EachWorld(_)) || node.inputs.iter().any(runs_each_world)
}
