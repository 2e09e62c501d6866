//! What each form, and each run of its mentions in a document, may stand for.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::context::Contexts;
use crate::corpus::{Corpus, Entry};
use crate::form::{Class, Gender};
use crate::shorten::Shortening;
use crate::variants;

/// The most forms that are looked at for one word, and the most that one run chooses among.
const MOST_COMPARED: usize = 64;
const MOST_CHOICES: usize = 4;
/// What each of these multiplies the odds by.
const LATEST: f64 = 5.0;
const SAME_TITLE: f64 = 5.0;
const PERFECT_CONTEXT: f64 = 30.0;
/// "Mrs. Smith" is as often John Smith's wife as she is Mary Smith.
const UNKNOWN_GENDER: f64 = 0.015;
const GIVEN_NAME_AGREES: f64 = 8.0;
/// The odds of an acronym of two letters, where no document spells it out. Each further letter multiplies them.
const INITIALS_AGREE: f64 = 0.3;
const FURTHER_LETTER: f64 = 5.0;
/// As many people are yet to be named in full as half of those who were so named in one document alone.
const UNSEEN: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// Whatever a form means where nothing says otherwise.
    Form(usize),
    Run(usize),
}

#[derive(Clone, Copy)]
pub struct Choice {
    pub node: Node,
    pub odds: f64,
    pub reason: &'static str,
}

/// The mentions of a form in a document, which come after the same one of its fuller forms there.
pub struct Run {
    pub form: usize,
    pub document: usize,
    pub mentions: Vec<usize>,
    /// Besides its own form, whose odds are 1.
    pub choices: Vec<Choice>,
    /// The odds that it is none of them.
    pub unseen: f64,
}

pub struct Choices {
    pub runs: Vec<Run>,
    /// For each form. Its other choice, whose odds are 1, is to stay apart.
    pub of_forms: Vec<Option<Choice>>,
}

impl Choices {
    pub fn new(corpus: &Corpus) -> Self {
        let (mut runs, mut spelled_out) = (Vec::new(), HashSet::default());
        (0..corpus.documents.len()).for_each(|document| read(corpus, document, &mut runs, &mut spelled_out));
        let mut alone: HashMap<usize, Vec<usize>> = HashMap::default();
        for (number, run) in runs.iter().enumerate().filter(|(_, run)| run.choices.is_empty()) {
            alone.entry(run.form).or_default().push(number);
        }
        discount_parts(corpus, &mut runs, &alone);

        let variant = |(form, odds)| Choice { node: Node::Form(form), odds, reason: "variant" };
        let mut of_forms = variants::find(corpus).into_iter().map(|found| found.map(variant)).collect_vec();
        let by_use = (0..corpus.entries.len()).filter(|&form| corpus.entries[form].mentions > 0);
        let index = Index::new(corpus, by_use.sorted_by_key(|&form| Reverse(corpus.entries[form].documents.len())));
        let mut contexts = Contexts::new(corpus);
        for (&form, own_runs) in &alone {
            let fuller = elsewhere(&index, form, &spelled_out);
            let mut weigh = |run: &Run| {
                let choices = fuller.iter().map(|&(full, how, odds)| {
                    let fit = 1.0 + PERFECT_CONTEXT * contexts.fit(run.document, form, full);
                    let odds = odds * fit * by_titles(corpus, run, &corpus.entries[full], how);
                    Choice { node: Node::Form(full), odds, reason: how.name() }
                });
                best(choices)
            };
            match fuller.len() {
                0 => {}
                // All its runs are right or wrong together.
                1 => {
                    let choices = own_runs.iter().flat_map(|&run| weigh(&runs[run])).chain(of_forms[form]);
                    of_forms[form] = best(choices).first().copied();
                }
                _ => {
                    let lone = fuller.iter().filter(|(full, ..)| corpus.entries[*full].documents.len() == 1).count();
                    for &run in own_runs {
                        runs[run].choices = weigh(&runs[run]);
                        runs[run].unseen = UNSEEN * lone as f64;
                    }
                }
            }
        }
        Choices { runs, of_forms }
    }
}

/// Adds a document's runs, with the choices that they have in it.
fn read(corpus: &Corpus, document: usize, runs: &mut Vec<Run>, spelled_out: &mut HashSet<(usize, usize)>) {
    let (index, first) = (Index::new(corpus, corpus.forms_of(document)), runs.len());
    let mut fuller: HashMap<usize, Vec<(usize, Shortening)>> = HashMap::default();
    let (mut last_seen, mut numbers) = (HashMap::default(), HashMap::default());
    let (mut first_run, mut latest_of) = (HashMap::default(), Vec::new());
    for mention in corpus.documents[document].clone() {
        let form = corpus.uses[mention].form;
        let fuller = fuller.entry(form).or_insert_with(|| index.fullest(form, |_| true));
        let latest = fuller.iter().filter_map(|(full, _)| Some((last_seen.get(full)?, *full))).max();
        let latest = latest.map(|(_, full)| full).filter(|_| fuller.len() > 1);
        let title = corpus.uses[mention].title.as_ref().filter(|_| fuller.len() > 1);
        let run = *numbers.entry((form, latest, title)).or_insert_with(|| {
            runs.push(Run { form, document, mentions: Vec::new(), choices: Vec::new(), unseen: 0.0 });
            latest_of.push(latest);
            runs.len() - 1
        });
        runs[run].mentions.push(mention);
        first_run.entry(form).or_insert(run);
        if corpus.uses[mention].is_likely {
            last_seen.insert(form, mention);
        }
    }
    for (run, latest) in runs[first..].iter_mut().zip(latest_of) {
        let choices = fuller[&run.form].iter().map(|&(full, how)| {
            spelled_out.extend((how == Shortening::Acronym).then_some((run.form, full)));
            let (entry, recency) = (&corpus.entries[full], if latest == Some(full) { LATEST } else { 1.0 });
            let odds = how.odds(entry.form.class) * recency * by_titles(corpus, run, entry, how);
            Choice { node: Node::Run(first_run[&full]), odds, reason: how.name() }
        });
        run.choices = best(choices);
    }
}

/// "Senate" stands by itself in many documents, and so is not short for the "Senate Finance Committee" of one.
fn discount_parts(corpus: &Corpus, runs: &mut [Run], alone: &HashMap<usize, Vec<usize>>) {
    let forms = runs.iter().map(|run| run.form).collect_vec();
    for run in runs.iter_mut().filter(|run| corpus.entries[run.form].form.class != Class::Person) {
        let by_itself = alone.get(&run.form).map_or(0, Vec::len) as f64;
        for choice in run.choices.iter_mut().filter(|choice| choice.reason == Shortening::Start.name()) {
            let (Node::Run(full) | Node::Form(full)) = choice.node;
            let in_full = corpus.entries[forms[full]].documents.len() as f64;
            choice.odds *= in_full / (in_full + by_itself);
        }
    }
}

/// The fuller forms of other documents that a form may be short for, each with its odds before any context.
fn elsewhere(index: &Index, form: usize, spelled_out: &HashSet<(usize, usize)>) -> Vec<(usize, Shortening, f64)> {
    let (entries, short) = (&index.corpus.entries, &index.corpus.entries[form].form);
    let mut fuller =
        index.fullest(form, |how| matches!(how, Shortening::Surname | Shortening::Acronym | Shortening::Abbreviation));
    if fuller.iter().any(|&(full, _)| spelled_out.contains(&(form, full))) {
        fuller.retain(|&(full, _)| spelled_out.contains(&(form, full)));
    } else if short.is_acronym && short.class != Class::Person {
        fuller.truncate(1);
    }
    let weigh = |(full, how): (usize, Shortening)| {
        let documents = entries[full].documents.len() as f64;
        let odds = match how {
            Shortening::Acronym if spelled_out.contains(&(form, full)) => how.odds(short.class) * documents,
            Shortening::Acronym => {
                INITIALS_AGREE * FURTHER_LETTER.powi(short.last().chars().count() as i32 - 2) * documents.sqrt()
            }
            Shortening::Abbreviation => INITIALS_AGREE * documents,
            _ if short.words.len() > 1 => GIVEN_NAME_AGREES * documents,
            _ => documents,
        };
        (full, how, odds)
    };
    fuller.into_iter().map(weigh).collect()
}

/// What the titles of a run's mentions multiply the odds of a fuller form by.
fn by_titles(corpus: &Corpus, run: &Run, full: &Entry, how: Shortening) -> f64 {
    let mut titles = run.mentions.iter().filter_map(|&mention| corpus.uses[mention].title.as_ref());
    let short = &corpus.entries[run.form];
    let is_wife = short.titles.iter().any(|title| ["mrs", "mme", "madame", "lady"].contains(&title.as_str()));
    match (titles.clone().find_map(|title| Gender::of(title)), full.gender) {
        (Some(own), Some(theirs)) if own != theirs => 0.0,
        (Some(Gender::Woman), None) if is_wife && how == Shortening::Surname && !short.form.is_full() => UNKNOWN_GENDER,
        _ if titles.any(|title| full.titles.contains(title)) => SAME_TITLE,
        _ => 1.0,
    }
}

fn best(choices: impl Iterator<Item = Choice>) -> Vec<Choice> {
    choices.filter(|choice| choice.odds > 0.0).sorted_by(|a, b| b.odds.total_cmp(&a.odds)).take(MOST_CHOICES).collect()
}

/// Some forms, by the words and the initials that a shorter form could be known by.
struct Index<'a> {
    corpus: &'a Corpus<'a>,
    forms: HashMap<(&'a str, &'a str), Vec<usize>>,
    /// By the start of their last words, which an abbreviation spares, and mostly a slip too.
    starts: HashMap<(&'a str, &'a str), Vec<usize>>,
}

impl<'a> Index<'a> {
    fn new(corpus: &'a Corpus, forms: impl Iterator<Item = usize>) -> Self {
        let mut index = Index { corpus, forms: HashMap::default(), starts: HashMap::default() };
        for number in forms {
            let form = &corpus.entries[number].form;
            let initials = form.initials.iter().filter(|_| form.words.len() > 1);
            for key in form.words.iter().chain(initials).unique() {
                index.forms.entry((form.kind, key)).or_default().push(number);
            }
            index.starts.entry((form.kind, start(form.last()))).or_default().push(number);
        }
        index
    }

    /// The forms that this one is short for, without those that are in turn short for another of them.
    fn fullest(&self, form: usize, counts: impl Fn(Shortening) -> bool) -> Vec<(usize, Shortening)> {
        let (entries, short) = (&self.corpus.entries, &self.corpus.entries[form].form);
        let lists = [self.forms.get(&(short.kind, short.last())), self.starts.get(&(short.kind, start(short.last())))];
        let compared = lists.into_iter().flatten().flat_map(|forms| forms.iter().take(MOST_COMPARED)).unique();
        let shortened =
            |&full: &usize| Some((full, Shortening::of(short, &entries[full].form).filter(|how| counts(*how))?));
        let found = compared.filter_map(shortened).collect_vec();
        // A form that is common in its own right stands for the rarer ones that lengthen it.
        let yields = |own: usize, other: usize| {
            let (own, other) = (&entries[own], &entries[other]);
            let is_shorter = Shortening::of(&own.form, &other.form).is_some();
            let is_longer = Shortening::of(&other.form, &own.form) == Some(Shortening::Surname);
            let is_commoner =
                |one: &Entry, other: &Entry| one.form.is_full() && one.documents.len() > 2 * other.documents.len();
            (is_shorter && !is_commoner(own, other)) || (is_longer && is_commoner(other, own))
        };
        found.iter().copied().filter(|&(own, _)| !found.iter().any(|&(other, _)| yields(own, other))).collect()
    }
}

fn start(word: &str) -> &str {
    word.char_indices().nth(2).map_or(word, |(end, _)| &word[..end])
}
