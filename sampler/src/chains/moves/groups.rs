//! Finds the variables that must move together, from how tightly tables tie them.

use std::collections::BTreeMap;

use itertools::Itertools;
use marginalia_base::DisjointSets;

use super::history::{History, Link, entropy};
use crate::chains::adjacency::Adjacency;
use crate::ragged::Ragged;

/// Groups tied by less than this many nats move apart.
pub const WEAK: f64 = 0.02;
/// So do two lone variables, unless one tells this share of what there is to know about the other.
const TELLING: f64 = 0.2;
/// The most nats by which lone variables may be tied to the rest; beyond it, their joint move would seldom be accepted.
const LOOSE_ENOUGH: f64 = 1.5;
/// The bulk of a joint move is limited, since every part adds to its rejections. A lone variable's bulk is 1.
const MOST_BULK: usize = 96;
const TALLY_BULK: usize = 6;

/// Variables that should move together.
#[derive(Default)]
pub struct Group {
    pub members: Vec<u32>,
    /// The smaller groups to make do with, if this one cannot be afforded.
    pub parts: Vec<Group>,
}

/// A set of variables on its way to becoming a joint move.
#[derive(Default)]
struct Growth {
    members: Vec<u32>,
    bulk: usize,
    has_tally: bool,
    /// The largest of its subgroups, perhaps itself, that are loose enough to be joint moves.
    joints: Vec<Group>,
    /// The strength of its ties to each other group.
    ties: BTreeMap<u32, f64>,
}

/// Starting from tallies and lone variables, groups merge by their strongest ties.
pub fn partition(adjacency: &Adjacency, history: &History, strength: fn(&Link) -> f64) -> Vec<Group> {
    let (mrf, beliefs) = (adjacency.mrf, &history.beliefs);
    let mut homes = (0..mrf.len()).collect_vec();
    let mut groups = (0..mrf.len()).map(|x| Growth { members: vec![x], bulk: 1, ..Growth::default() }).collect_vec();
    let mut ties = BTreeMap::new();
    for tally in &mrf.tallies {
        let home = groups.len() as u32;
        for &member in &tally.members {
            let former = std::mem::replace(&mut homes[member as usize], home);
            if former >= mrf.len() {
                ties.insert((former, home), 1e3);
            }
        }
        groups.push(Growth {
            members: tally.members.clone(),
            bulk: TALLY_BULK,
            has_tally: true,
            joints: vec![Group { members: tally.members.clone(), parts: Vec::new() }],
            ..Growth::default()
        });
    }
    for (potential, link) in mrf.potentials.iter().zip(&history.links) {
        let ends = potential.scope.iter().map(|&variable| homes[variable as usize]).sorted().dedup().collect_vec();
        for [&a, &b] in ends.iter().array_combinations() {
            *ties.entry((a, b)).or_insert(0.0) += strength(link) / (ends.len() - 1) as f64;
        }
    }
    for (&(a, b), &strength) in &ties {
        groups[a as usize].ties.insert(b, strength);
        groups[b as usize].ties.insert(a, strength);
    }

    let doubt = |a: u32, b: u32| if b < mrf.len() { entropy(&beliefs[a]).min(entropy(&beliefs[b])) } else { 0.0 };
    let ties = ties.into_iter().filter(|&((a, b), strength)| strength > WEAK && strength > TELLING * doubt(a, b));
    let mut partition = DisjointSets::new(groups.len());
    for ((a, b), _) in ties.sorted_by(|x, y| y.1.total_cmp(&x.1)) {
        let (a, b) = (partition.root(a), partition.root(b));
        if a == b || groups[a as usize].bulk + groups[b as usize].bulk > MOST_BULK * history.reach() {
            continue;
        }
        partition.join(a, b);
        let (root, other) = (a.min(b), std::mem::take(&mut groups[a.max(b) as usize]));
        let group = &mut groups[root as usize];
        group.members.extend(other.members);
        group.bulk += other.bulk;
        group.has_tally |= other.has_tally;
        group.joints.extend(other.joints);
        other.ties.into_iter().for_each(|(end, strength)| *group.ties.entry(end).or_insert(0.0) += strength);
        group.ties.retain(|&end, _| partition.root(end) != root);
        if group.has_tally || group.ties.values().sum::<f64>() <= LOOSE_ENOUGH {
            group.joints = vec![Group { members: group.members.clone(), parts: std::mem::take(&mut group.joints) }];
        }
    }
    groups.into_iter().flat_map(|group| group.joints).collect()
}

/// Parts the sorted `tallies` into bundles, joining two if `potentials` tie them by more than `shared` for each member
/// of the larger, or if they have a member in common and anything at all is shared.
pub fn bundle(
    adjacency: &Adjacency,
    links: &[Link],
    tallies: &[u32],
    potentials: &[u32],
    shared: f64,
) -> Vec<Vec<u32>> {
    let places =
        |variable: u32| adjacency.tallies[variable].iter().filter_map(|tally| tallies.binary_search(tally).ok());
    let members = |place: usize| &adjacency.mrf.tallies[tallies[place] as usize].members;
    let tables =
        potentials.iter().map(|&x| (&adjacency.mrf.potentials[x as usize].scope[..], links[x as usize].strength()));
    let overlaps = (0..tallies.len()).flat_map(members).map(|member| (std::slice::from_ref(member), 1.0));
    let mut ties = BTreeMap::new();
    for (scope, strength) in tables.chain(overlaps).filter(|_| shared.is_finite()) {
        for [a, b] in scope.iter().flat_map(|&variable| places(variable)).sorted().array_combinations() {
            *ties.entry((a, b)).or_insert(0.0) += strength / members(a).len().max(members(b).len()) as f64;
        }
    }
    let mut partition = DisjointSets::new(tallies.len());
    ties.into_iter().filter(|tie| tie.1 > shared).for_each(|((a, b), _)| partition.join(a as u32, b as u32));
    let bundles =
        Ragged::grouped(tallies.len(), (0..).zip(tallies).map(|(place, &tally)| (partition.root(place), tally)));
    bundles.rows().filter(|bundle| !bundle.is_empty()).map(<[u32]>::to_vec).collect()
}
