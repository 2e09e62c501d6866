//! What each group is called, and which name a cluster of several goes by.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::corpus::Corpus;

/// Each group that has a mention, or that has a form and is `linked`, with a name of its own. The fullest common names
/// come first. `of_mentions` and `of_forms` give each one's group.
pub fn in_order(
    corpus: &Corpus,
    of_mentions: &[usize],
    of_forms: &[usize],
    linked: impl Iterator<Item = usize>,
) -> Vec<(usize, String)> {
    let needed: HashSet<usize> = linked.chain(of_mentions.iter().copied()).collect();
    let own = of_forms.iter().enumerate().filter(|(_, group)| needed.contains(group));
    let own = own.map(|(form, &group)| (group, form, true));
    let used = std::iter::zip(of_mentions, &corpus.uses).map(|(&group, used)| (group, used.form, false));
    let merit = |&(_, form, is_own): &(usize, usize, bool)| {
        let entry = &corpus.entries[form];
        Reverse((entry.mentions > 0, entry.form.is_full(), is_own, entry.mentions, entry.name.len()))
    };
    let ranked = own.chain(used).unique().sorted_by_cached_key(merit).unique_by(|(group, ..)| *group).collect_vec();

    let mut taken: HashSet<String> = ranked.iter().map(|&(_, form, _)| corpus.entries[form].name.to_owned()).collect();
    let mut namesakes: HashMap<&str, usize> = HashMap::default();
    let name = |(group, form, _): (usize, usize, bool)| {
        let name = corpus.entries[form].name;
        let count = namesakes.entry(name).or_default();
        loop {
            *count += 1;
            let numbered = if *count == 1 { name.to_owned() } else { format!("{name} ({count})") };
            if *count == 1 || taken.insert(numbered.clone()) {
                return (group, numbered);
            }
        }
    };
    ranked.into_iter().map(name).collect()
}
