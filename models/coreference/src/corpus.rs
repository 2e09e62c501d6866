//! The distinct forms of a corpus, and where each is used.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_linkage::tidy;

use crate::Mention;
use crate::form::{Class, Form, Gender, Spelling, is_title};

pub struct Corpus<'a> {
    pub entries: Vec<Entry<'a>>,
    /// For each mention.
    pub uses: Vec<Use>,
    /// The mentions of each document.
    pub documents: Vec<Range<usize>>,
}

/// A form, and what its likely mentions say of it.
pub struct Entry<'a> {
    pub form: Form<'a>,
    /// Its commonest spelling.
    pub name: &'a str,
    pub mentions: usize,
    /// They ascend.
    pub documents: Vec<usize>,
    pub titles: Vec<String>,
    pub gender: Option<Gender>,
}

pub struct Use {
    pub form: usize,
    pub title: Option<String>,
    pub is_likely: bool,
}

impl<'a> Corpus<'a> {
    pub fn new(mentions: &[Mention<'a>]) -> Self {
        let mut corpus = Corpus { entries: Vec::new(), uses: Vec::new(), documents: Vec::new() };
        let mut spellings: HashMap<(&str, &str), Spelling> = HashMap::default();
        let (mut forms, mut counts) = (HashMap::default(), HashMap::default());
        for (document, mentions) in mentions.chunk_by(|a, b| a.document == b.document).enumerate() {
            corpus.documents.push(corpus.uses.len()..corpus.uses.len() + mentions.len());
            for &Mention { kind, text, before, is_likely, .. } in mentions {
                let spelling = spellings.entry((kind, text)).or_insert_with(|| Spelling::new(kind, text));
                let Spelling { form, name, title } = &*spelling;
                let outer = || (form.class == Class::Person).then(|| tidy(before)).filter(|word| is_title(word));
                let title = title.clone().or_else(outer);
                // Mr. and Mrs. Smith have nothing else to tell them apart.
                let gender = title.as_deref().and_then(Gender::of).filter(|_| !form.is_full());
                let key = (kind, form.letters(), form.generation.clone(), gender == Some(Gender::Woman));
                let number = *forms.entry(key).or_insert_with(|| {
                    let (documents, titles) = Default::default();
                    corpus.entries.push(Entry { form: form.clone(), name, mentions: 0, documents, titles, gender });
                    corpus.entries.len() - 1
                });
                if is_likely {
                    let entry = &mut corpus.entries[number];
                    entry.count(document, title.as_ref());
                    *counts.entry((number, *name)).or_insert(0) += 1;
                    let merit = |name: &'a str| (counts.get(&(number, name)).copied(), name.len());
                    if merit(name) > merit(entry.name) {
                        (entry.name, entry.form) = (name, form.clone());
                    }
                }
                corpus.uses.push(Use { form: number, title, is_likely });
            }
        }
        corpus
    }

    /// Those of its likely mentions, in order.
    pub fn forms_of(&self, document: usize) -> impl Iterator<Item = usize> {
        self.uses[self.documents[document].clone()].iter().filter(|it| it.is_likely).map(|it| it.form).unique()
    }
}

impl Entry<'_> {
    fn count(&mut self, document: usize, title: Option<&String>) {
        self.mentions += 1;
        if self.documents.last() != Some(&document) {
            self.documents.push(document);
        }
        if let Some(title) = title.filter(|title| !self.titles.contains(title)) {
            self.titles.push(title.clone());
            self.gender = self.gender.or(Gender::of(title));
        }
    }
}
