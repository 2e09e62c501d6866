//! Grounding a factor made of joins, filters and projections, without trying each value of each cell in each row.
//!
//! ```text
//! SELECT w.weight FROM token t JOIN word_weight w ON w.string = t.string AND w.label = t.label
//!
//! skeleton:  SELECT cell(t.label), t.string FROM token t                       one row for each term
//! tail:      SELECT s.number, v.number, w.weight                               one table for each distinct string
//!            FROM signatures s, values v, word_weight w WHERE w.string = s.string AND w.label = v.value
//! ```
//!
//! The *skeleton* says which cells meet, from certain columns alone. The *signature* is what else the weight needs of a
//! skeleton row. The *tail* gives the weight for each distinct signature and each value of the cells. Both are
//! ordinary queries, and DataFusion runs them.

mod clusters;
mod flatten;
pub mod pairs;
mod query;
mod skeleton;
mod split;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt32Type;
use marginalia_base::Result;

pub use self::flatten::flatten;
pub use self::query::Conjunctive;
pub use self::skeleton::Skeleton;
use self::skeleton::for_each_table;
pub use self::split::{Split, connected};
use crate::grounder::Grounder;
use crate::terms::{Kind, Tabulated, Terms};

pub fn ground(query: &Conjunctive, grounder: &Grounder, terms: &mut Terms) -> Result<()> {
    let split = Split::new(query);
    if pairs::try_ground(&split, grounder, terms)? {
        return Ok(());
    }
    let skeleton = Skeleton::of(&split, grounder)?;
    let (shape, mut tables) = (split.shape(), Vec::new());
    let kind = if query.readings.is_empty() { Kind::Table } else { Kind::Pair };
    for_each_table(&split, &skeleton, grounder, |weights| tables.push(terms.tabulate(kind, &shape, weights)))?;

    let cells = terms.cells;
    let numberings: Vec<_> = split.cells().map(|(column, _)| cells.numbering(column)).collect();
    let mut scope = vec![0; numberings.len()];
    for (columns, signatures) in skeleton.parts {
        grounder.control.check()?;
        let rows: Vec<&[u32]> = columns.iter().map(|rows| &**rows.as_primitive::<UInt32Type>().values()).collect();
        for (term, signature) in signatures.into_iter().enumerate() {
            if let table @ Tabulated::Potential(_) = tables[signature as usize] {
                scope
                    .iter_mut()
                    .zip(&numberings)
                    .zip(&rows)
                    .for_each(|((cell, number), rows)| *cell = number(rows[term]));
                terms.add_table(table, &scope)?;
            }
        }
    }
    Ok(())
}
