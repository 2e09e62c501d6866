//! How well the other names of a document fit the company that a form keeps.

use foldhash::HashMap;

use crate::corpus::Corpus;

/// So many of a form's documents, and so many of a document's forms, are looked at.
const MOST_DOCUMENTS: usize = 50;
const MOST_FORMS: usize = 200;

pub struct Contexts<'a> {
    corpus: &'a Corpus<'a>,
    /// For each document.
    forms: Vec<Vec<usize>>,
    /// For some forms, the share of their documents in which each other form is.
    company: HashMap<usize, HashMap<usize, f64>>,
}

impl<'a> Contexts<'a> {
    pub fn new(corpus: &'a Corpus) -> Self {
        let forms = (0..corpus.documents.len()).map(|it| corpus.forms_of(it).take(MOST_FORMS).collect()).collect();
        Contexts { corpus, forms, company: HashMap::default() }
    }

    /// From 0 to 1: the mean share of the document's forms other than `short`, in which the rare ones count most.
    pub fn fit(&mut self, document: usize, short: usize, full: usize) -> f64 {
        let Contexts { corpus, forms, company } = self;
        let company = company.entry(full).or_insert_with(|| {
            let documents = &corpus.entries[full].documents;
            let sample = documents.iter().step_by(documents.len().div_ceil(MOST_DOCUMENTS));
            let (share, mut company) = (1.0 / sample.len() as f64, HashMap::default());
            sample.flat_map(|&it| &forms[it]).for_each(|&form| *company.entry(form).or_default() += share);
            company
        });
        let (mut shared, mut all) = (0.0, 0.0);
        for form in forms[document].iter().filter(|&&form| form != short) {
            let rarity = (1.0 + forms.len() as f64 / corpus.entries[*form].documents.len() as f64).ln();
            (shared, all) = (shared + rarity * company.get(form).unwrap_or(&0.0), all + rarity);
        }
        if all > 0.0 { shared / all } else { 0.0 }
    }
}
