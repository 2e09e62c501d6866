//! Which shards a graph has once some of its components are grounded anew.

use std::sync::Arc;

use foldhash::HashSet;
use marginalia_base::Memory;

use crate::component::Component;
use crate::request::{Reads, is_read};
use crate::shard::{Shard, origin};

/// What becomes of the shards beside new components.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// They are packed again with them, or many small writes would leave as many shards.
    Anew,
    /// They stay, since a running query counts on the same shards in each of its batches.
    Apart,
}

/// The shards once `components` take the place of those with `replaced` cells, or of all.
pub fn reshard(
    old: &[Arc<Shard>],
    mut components: Vec<Arc<Component>>,
    memory: &Memory,
    replaced: Option<&Reads>,
    packing: Packing,
) -> Vec<Arc<Shard>> {
    let grounded: HashSet<u128> = components.iter().map(|component| component.version).collect();
    let survives = |component: &&Arc<Component>| {
        grounded.contains(&component.version) || replaced.is_some_and(|cells| !is_read(&component.ranges, cells))
    };
    let touched: Vec<bool> = old.iter().map(|shard| replaced.is_none_or(|cells| shard.holds(cells))).collect();
    let mut known: HashSet<u128> = HashSet::default();
    let mut repacked = HashSet::default();
    for (shard, _) in old.iter().zip(&touched).filter(|(_, is_touched)| **is_touched) {
        known.extend(shard.components.iter().map(|component| component.version));
        repacked.extend(
            shard.components.iter().find(|component| !survives(component)).map(|lost| origin(lost.first_cell())),
        );
    }
    components.retain(|component| !known.contains(&component.version));
    if packing == Packing::Anew {
        repacked.extend(components.iter().map(|component| origin(component.first_cell())));
    }

    let (mut shards, mut loose) = (Vec::new(), Vec::from_iter(components.into_iter().map(|fresh| (fresh, None))));
    for (shard, is_touched) in old.iter().zip(touched) {
        if repacked.contains(&origin(shard.components[0].first_cell())) {
            let kept = shard.components.iter().filter(|component| !is_touched || survives(component));
            loose.extend(kept.map(|component| (component.clone(), Some(shard))));
        } else {
            shards.push(shard.clone());
        }
    }
    shards.extend(Shard::pack(loose, memory));
    shards.sort_by_key(|shard| shard.components[0].first_cell());
    shards
}
