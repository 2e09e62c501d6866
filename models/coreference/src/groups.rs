//! Ties what is all but sure into groups, as far as the verdicts allow, and links those that are left in doubt.
//!
//! A run that is linked to several groups is with at most one, since those are kept apart. So its chance of each is in
//! proportion to the odds of that choice.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;

use crate::choices::{Choice, Choices, Node};
use crate::corpus::Corpus;
use crate::{Grouping, Link, Verdict, names};

/// A choice of this probability is taken as sure.
const SURE: f64 = 0.97;
/// The least chance that a run in doubt is none of its choices. Log odds are measured against that.
const LEAST_ALONE: f64 = 0.002;

/// Disjoint sets, which never join two elements that a verdict parts.
#[derive(Clone)]
pub struct Sets {
    parents: Vec<usize>,
    /// For a set's root, elements that the set must not hold.
    foes: HashMap<usize, Vec<usize>>,
}

impl Sets {
    pub fn root(&mut self, mut element: usize) -> usize {
        while self.parents[element] != element {
            self.parents[element] = self.parents[self.parents[element]];
            element = self.parents[element];
        }
        element
    }

    fn tie(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        let foes = self.foes.get(&one).cloned().unwrap_or_default();
        if one != other && foes.iter().all(|&foe| self.root(foe) != other) {
            self.parents[one] = other;
            if self.foes.remove(&one).is_some() {
                self.foes.entry(other).or_default().extend(foes);
            }
        }
    }
}

/// The elements are the forms, then the runs, and then the mentions.
pub fn make(corpus: &Corpus, Choices { runs, of_forms }: &Choices, verdicts: &[Verdict]) -> Result<Grouping, Verdict> {
    let first_mention = of_forms.len() + runs.len();
    let element = |node: Node| match node {
        Node::Form(form) => form,
        Node::Run(run) => of_forms.len() + run,
    };
    let mut sets = Sets { parents: (0..first_mention + corpus.uses.len()).collect(), foes: HashMap::default() };
    let mut apart = obey(&mut sets, verdicts, first_mention)?;

    let mut doubts = Vec::new();
    for (number, run) in runs.iter().enumerate() {
        run.mentions.iter().for_each(|mention| sets.tie(first_mention + mention, element(Node::Run(number))));
    }
    for (number, run) in runs.iter().enumerate() {
        let own = Choice { node: Node::Form(run.form), odds: 1.0, reason: "spelling" };
        let choices =
            run.choices.iter().copied().chain([own]).sorted_by(|a, b| b.odds.total_cmp(&a.odds)).collect_vec();
        let total = run.unseen + choices.iter().map(|choice| choice.odds).sum::<f64>();
        let is_likely = run.mentions.iter().any(|&mention| corpus.uses[mention].is_likely);
        match choices[0].odds >= SURE * total || !is_likely {
            true => sets.tie(element(Node::Run(number)), element(choices[0].node)),
            false => doubts.push((Node::Run(number), choices, run.unseen.max(LEAST_ALONE * total))),
        }
    }
    // A verdict may have put a run with some form, which settles its choice.
    let settled: foldhash::HashSet<usize> = (0..of_forms.len()).map(|form| sets.root(form)).collect();
    doubts.retain(|(run, ..)| !settled.contains(&sets.root(element(*run))));
    let mut of_variants = Vec::new();
    for (form, choice) in of_forms.iter().enumerate().filter_map(|(form, choice)| Some((form, (*choice)?))) {
        match choice.odds >= SURE * (1.0 + choice.odds) {
            true => sets.tie(form, element(choice.node)),
            false => of_variants.push((form, element(choice.node), choice)),
        }
    }

    // Choices that may turn out to be one entity cannot be kept apart, so the likeliest stands for them all.
    let mut families = sets.clone();
    of_variants.iter().for_each(|&(form, other, _)| families.tie(form, other));
    let mut linked = of_variants.into_iter().map(|(a, b, it)| ([a, b], it.reason, Some(it.odds.ln()))).collect_vec();
    for (run, choices, alone) in doubts {
        let mut distinct: Vec<Choice> = Vec::new();
        for choice in choices {
            let family = families.root(element(choice.node));
            match distinct.iter_mut().find(|known| families.root(element(known.node)) == family) {
                Some(known) => known.odds += choice.odds,
                None => distinct.push(choice),
            }
        }
        let link = |it: &Choice| ([element(run), element(it.node)], it.reason, Some((it.odds / alone).ln()));
        linked.extend(distinct.iter().map(link));
        let rivals = distinct.iter().map(|choice| element(choice.node)).array_combinations();
        apart.extend(rivals.map(|pair| (pair, "rivals", None)));
    }

    // What must be apart comes last, and so prevails.
    let mut by_roots = BTreeMap::new();
    for (pair, reason, weight) in linked.into_iter().chain(apart) {
        let [one, other] = pair.map(|element| sets.root(element));
        by_roots.extend((one != other).then_some(([one.min(other), one.max(other)], (reason, weight))));
    }
    let of_mentions = (0..corpus.uses.len()).map(|mention| sets.root(first_mention + mention)).collect_vec();
    let of_forms = (0..of_forms.len()).map(|form| sets.root(form)).collect_vec();
    let named = names::in_order(corpus, &of_mentions, &of_forms, by_roots.keys().flatten().copied());
    let numbers: HashMap<usize, u32> = named.iter().map(|(root, _)| *root).zip(0..).collect();
    let link = |([one, other], (reason, weight)): ([usize; 2], _)| {
        let (one, other) = (*numbers.get(&one)?, *numbers.get(&other)?);
        Some(Link { groups: [one.min(other), one.max(other)], reason, weight })
    };
    Ok(Grouping {
        group_of: of_mentions.iter().map(|root| numbers[root]).collect(),
        links: by_roots.into_iter().filter_map(link).collect(),
        names: named.into_iter().map(|(_, name)| name).collect(),
    })
}

/// Two elements, a reason and a weight, as in a [`Link`].
type Pair = ([usize; 2], &'static str, Option<f64>);

/// Ties the mentions that are the same, and returns those that are not.
fn obey(sets: &mut Sets, verdicts: &[Verdict], first_mention: usize) -> Result<Vec<Pair>, Verdict> {
    let elements = |verdict: &Verdict| verdict.mentions.map(|mention| first_mention + mention);
    verdicts.iter().filter(|verdict| verdict.is_same).map(elements).for_each(|[one, other]| sets.tie(one, other));
    let part = |verdict: &Verdict| {
        let [one, other] = elements(verdict).map(|element| sets.root(element));
        sets.foes.entry(one).or_default().push(other);
        sets.foes.entry(other).or_default().push(one);
        if one == other { Err(*verdict) } else { Ok(([one, other], "verdict", None)) }
    };
    verdicts.iter().filter(|verdict| !verdict.is_same).map(part).collect()
}
