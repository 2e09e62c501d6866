//! The ways in which one form is short for another.

use crate::form::{Class, Form, is_initial};
use crate::variants::is_slip;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortening {
    /// "Obama", "B. Obama" or "Barack Obama", for "Barack Hussein Obama".
    Surname,
    /// "Barack".
    GivenName,
    Acronym,
    /// "Calif." for "California".
    Abbreviation,
    /// "Paris" for "Paris, Texas".
    Unqualified,
    /// "Continental" for "Continental Illinois".
    Start,
    /// "Nabisco" for "RJR Nabisco".
    End,
}

impl Shortening {
    pub fn of(short: &Form, full: &Form) -> Option<Shortening> {
        let (own, all) = (&short.words[..], &full.words[..]);
        if short.kind != full.kind {
            return None;
        }
        if short.is_acronym && all.len() > 1 && full.initials.contains(&own[0]) {
            return Some(Shortening::Acronym);
        }
        if short.class == Class::Person {
            return of_person(short, full);
        }
        if let ([short_word], [word], true) = (own, all, short.is_cut_short) {
            return word
                .strip_prefix(short_word)
                .is_some_and(|rest| rest.len() > 2)
                .then_some(Shortening::Abbreviation);
        }
        match own.len() < all.len() {
            true if own == &all[..full.unqualified] => Some(Shortening::Unqualified),
            true if all.starts_with(own) => Some(Shortening::Start),
            true if all[..full.unqualified].ends_with(own) => Some(Shortening::End),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Shortening::Surname => "surname",
            Shortening::GivenName => "given name",
            Shortening::Acronym => "acronym",
            Shortening::Abbreviation => "abbreviation",
            Shortening::Unqualified | Shortening::Start | Shortening::End => "part",
        }
    }

    /// The odds that it is meant so where one document has both forms. "York" is seldom New York.
    pub fn odds(self, class: Class) -> f64 {
        match (self, class) {
            (Shortening::Surname | Shortening::Acronym, _) => 100.0,
            (Shortening::GivenName | Shortening::Abbreviation | Shortening::Unqualified, _) => 10.0,
            (Shortening::Start, Class::Place) => 1.2,
            (Shortening::End, Class::Place) => 0.2,
            (Shortening::Start, _) => 4.0,
            (Shortening::End, _) => 1.5,
        }
    }
}

fn of_person(short: &Form, full: &Form) -> Option<Shortening> {
    let size = |form: &Form| (form.words.len(), form.generation.is_some(), form.words.concat().len());
    if size(short) >= size(full) || (short.generation.is_some() && short.generation != full.generation) {
        return None;
    }
    let ((surname, given), (full_surname, full_given)) = (short.words.split_last()?, full.words.split_last()?);
    let is_slipped = given.is_empty() && !full_given.is_empty() && is_slip(surname, full_surname);
    let mut rest = full_given.iter();
    if (surname == full_surname || is_slipped) && given.iter().all(|name| rest.any(|full| abbreviates(name, full))) {
        return Some(Shortening::Surname);
    }
    full_given.starts_with(&short.words).then_some(Shortening::GivenName)
}

/// "B." and "Ben" for "Benjamin", but not "Daniel" for "Daniela".
fn abbreviates(short: &str, full: &str) -> bool {
    full.strip_prefix(short).is_some_and(|rest| rest.is_empty() || is_initial(short) || rest.len() > 2)
}
