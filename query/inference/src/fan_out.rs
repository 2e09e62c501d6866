//! How many rows one cell can bring or take away.

use datafusion::arrow::array::BooleanArray;
use marginalia_algebra::{
    Consolidated, Context, Counts, JoinKind, Keys, Leaves, Multiplicity, Node, Operator, Stream, evaluate,
};
use marginalia_base::Result;
use marginalia_planner::Input;

use crate::incremental::Instance;

/// Of a node's rows, while the other cells are as in the instance's first world. Infinite if it cannot be told.
pub fn fan_out(node: &Node, instance: &Instance, context: &Context) -> Result<f64> {
    let inputs = node.inputs.iter().map(|input| fan_out(input, instance, context)).collect::<Result<Vec<f64>>>()?;
    let changed: f64 = inputs.iter().sum();
    Ok(match &node.operator {
        Operator::Leaf(leaf) => {
            matches!(&instance.bound.inputs[*leaf], Input::Scan(scan, _) if scan.uncertain.is_some()).into()
        }
        Operator::Unnest(_) | Operator::Window(_) | Operator::EachWorld(_) if changed > 0.0 => f64::INFINITY,
        Operator::Join(join) => {
            let (left_keys, right_keys): (Vec<usize>, Vec<usize>) = join.keys.iter().copied().unzip();
            let matches = |side: usize, keys| most_alike(&node.inputs[side], keys, instance, context);
            let gives_pairs = matches!(join.kind, JoinKind::Inner | JoinKind::Left);
            let of_left = if inputs[0] > 0.0 && gives_pairs { matches(1, &right_keys)? } else { 1.0 };
            let of_right = if inputs[1] > 0.0 { matches(0, &left_keys)? } else { 1.0 };
            inputs[0] * of_left + inputs[1] * of_right
        }
        _ => changed,
    })
}

/// The most rows that agree on some columns, and at least one.
fn most_alike(node: &Node, keys: &[usize], instance: &Instance, context: &Context) -> Result<f64> {
    let rows = evaluate(node, &FirstWorld(instance), Multiplicity::Bag, context)?;
    let (columns, types): (Vec<_>, Vec<_>) =
        keys.iter().map(|&key| (rows.columns[key].clone(), node.types[key].clone())).unzip();
    let (mut groups, counts) = (Consolidated::new(&types), rows.weights.iter().map(|weight| weight.get(0) as f64));
    groups.merge(&columns, counts, |first| first, |sum, more| *sum += more)?;
    Ok(groups.values.into_iter().fold(1.0, f64::max))
}

/// It leaves out the many rows that only other worlds hold.
struct FirstWorld<'a>(&'a Instance);

impl<'a> Leaves<'a, Counts<'a>> for FirstWorld<'a> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        Ok(self.0.scan(leaf, keys)?.map(|rows| {
            let is_held = BooleanArray::from_iter(rows.weights.iter().map(|weight| weight.get(0) > 0));
            rows.filter(&is_held)
        }))
    }
}
