//! What is left of a name without its titles, articles, descriptions and punctuation.

use std::ops::Range;

use itertools::Itertools;
use marginalia_linkage::tidy;

/// A longer span is no name, and is known by its start.
const MOST_WORDS: usize = 16;

const OF_WOMEN: &[&str] = &[
    "dame",
    "dona",
    "frau",
    "fraulein",
    "lady",
    "madam",
    "madame",
    "mademoiselle",
    "miss",
    "mlle",
    "mme",
    "mrs",
    "ms",
    "senora",
    "signora",
    "sra",
];
const OF_MEN: &[&str] = &["herr", "herrn", "lord", "mister", "mm", "monsieur", "mr", "senor", "signor", "sir"];
const OF_OFFICES: &[&str] = &[
    "admiral",
    "capt",
    "captain",
    "chancellor",
    "col",
    "colonel",
    "doctor",
    "dr",
    "gen",
    "general",
    "gov",
    "governor",
    "judge",
    "lieutenant",
    "lt",
    "m",
    "mayor",
    "minister",
    "president",
    "presidente",
    "prime",
    "prof",
    "professor",
    "rep",
    "rev",
    "secretary",
    "sen",
    "senator",
    "sergeant",
    "sgt",
];
const GENERATIONS: &[&str] =
    &["jr", "sr", "ii", "iii", "iv", "vi", "vii", "viii", "ix", "xi", "xii", "xiii", "xiv", "xv", "xvi", "xviii"];
const ARTICLES: &[&str] = &["l", "la", "le", "les", "the"];
const LEGAL_FORMS: &[&str] = &["ag", "co", "corp", "corporation", "gmbh", "inc", "llc", "ltd", "oy", "oyj", "plc"];

/// The kinds of name that are shortened in different ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Person,
    Place,
    Other,
}

impl Class {
    fn of(kind: &str) -> Class {
        match kind.to_lowercase().as_str() {
            "per" | "pers" | "person" => Class::Person,
            "loc" | "location" | "gpe" | "place" => Class::Place,
            _ => Class::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gender {
    Woman,
    Man,
}

impl Gender {
    /// That which a tidy title tells.
    pub fn of(title: &str) -> Option<Gender> {
        OF_WOMEN.contains(&title).then_some(Gender::Woman).or(OF_MEN.contains(&title).then_some(Gender::Man))
    }
}

pub fn is_title(word: &str) -> bool {
    Gender::of(word).is_some() || OF_OFFICES.contains(&word)
}

#[derive(Clone, Debug)]
pub struct Form<'a> {
    pub kind: &'a str,
    pub class: Class,
    /// Tidy, and never none.
    pub words: Vec<String>,
    /// Such as `jr` or `xiv`, which is not among the words.
    pub generation: Option<String>,
    /// How many words come before a comma, as in "Paris, Texas".
    pub unqualified: usize,
    /// The first letters of its capitalised words, and those of all.
    pub initials: [String; 2],
    /// A few capitals, such as "U.N." or "NASA".
    pub is_acronym: bool,
    /// A place of very few letters, or with a full stop.
    pub is_cut_short: bool,
}

/// One way of writing a form.
pub struct Spelling<'a> {
    pub form: Form<'a>,
    /// As an entity would be called.
    pub name: &'a str,
    pub title: Option<String>,
}

#[derive(Clone)]
struct Word {
    tidy: String,
    bytes: Range<usize>,
    is_lower: bool,
    /// How many commas and brackets come before it.
    clause: usize,
}

impl<'a> Spelling<'a> {
    pub fn new(kind: &'a str, text: &'a str) -> Self {
        let (class, mut words) = (Class::of(kind), words(text));
        let (mut title, mut generation, mut name) = (None, None, text);
        if class == Class::Person {
            let position = words.iter().skip(1).position(|word| GENERATIONS.contains(&word.tidy.as_str()));
            let suffix = position.map(|at| words.remove(at + 1));
            title = strip_person(&mut words);
            if let [first, .., last] = &words[..] {
                name = &text[first.bytes.start..suffix.iter().fold(last.bytes.end, |end, it| end.max(it.bytes.end))];
            }
            generation = suffix.map(|word| word.tidy);
        } else {
            strip_thing(&mut words);
        }
        let initials = [false, true].map(|all| {
            words.iter().filter(|word| all || !word.is_lower).filter_map(|word| word.tidy.chars().next()).collect()
        });
        let letters = words.iter().flat_map(|word| text[word.bytes.clone()].chars()).collect_vec();
        let is_compact = words.len() == 1 || words.len() == letters.len();
        let is_acronym = is_compact && (2..=7).contains(&letters.len()) && letters.iter().all(|it| it.is_uppercase());
        let is_cut_short =
            class == Class::Place && !is_acronym && ((2..=3).contains(&letters.len()) || text.ends_with('.'));
        let is_cut_short = is_cut_short && text.starts_with(char::is_uppercase);
        let unqualified = words.iter().take_while(|word| word.clause == words[0].clause).count();
        let words = match words.into_iter().map(|word| word.tidy).collect_vec() {
            none if none.is_empty() => vec![text.to_owned()],
            letters if is_acronym => vec![letters.concat()],
            words => words,
        };
        Spelling {
            form: Form { kind, class, words, generation, unqualified, initials, is_acronym, is_cut_short },
            name,
            title,
        }
    }
}

impl Form<'_> {
    /// Forms that differ only in where their words are cut are one.
    pub fn letters(&self) -> String {
        self.words.concat()
    }

    pub fn last(&self) -> &str {
        self.words.last().expect("there is a word")
    }

    /// Whether it has two words that are more than initials.
    pub fn is_full(&self) -> bool {
        self.words.iter().filter(|word| !is_initial(word) || self.class != Class::Person).count() > 1
    }
}

/// One letter of an alphabet that has capitals.
pub fn is_initial(word: &str) -> bool {
    word.chars().exactly_one().is_ok_and(char::is_lowercase)
}

fn words(text: &str) -> Vec<Word> {
    let (mut words, mut clause) = (Vec::new(), 0);
    let is_break = |it: char| it.is_whitespace() || it.is_ascii_punctuation() || matches!(it, '’' | '‘' | '“' | '”');
    let mut start = 0;
    for piece in text.split_inclusive(is_break) {
        let word = piece.trim_end_matches(is_break);
        let is_possessive = word == "s" && text[..start].trim_end().ends_with(['\'', '’']);
        let tidy = tidy(word).replace(' ', "");
        if !tidy.is_empty() && !is_possessive && words.len() < MOST_WORDS {
            let is_lower = word.chars().all(char::is_lowercase);
            words.push(Word { tidy, bytes: start..start + word.len(), is_lower, clause });
        }
        clause += usize::from(piece.ends_with([',', '(', ')', ';']));
        start += piece.len();
    }
    words
}

/// Keeps the capitalised words of the clause that has the most, after their titles. Returns the most telling title.
fn strip_person(words: &mut Vec<Word>) -> Option<String> {
    let names = |clause: &[Word]| clause.iter().filter(|word| !word.is_lower && word.tidy.len() > 1).count();
    let fullest = words.chunk_by(|a, b| a.clause == b.clause).rev().max_by_key(|clause| names(clause))?;
    *words = fullest.to_vec();
    let is_cased = words.iter().any(|word| !word.is_lower);
    let is_before = |word: &&Word| is_title(&word.tidy) || (is_cased && word.is_lower);
    let before = words[..words.len() - 1].iter().take_while(is_before).count();
    let titles = words.drain(..before).map(|word| word.tidy).filter(|word| is_title(word));
    let title = titles.max_by_key(|title| Gender::of(title).is_some());
    if words.iter().any(|word| !word.is_lower) {
        words.retain(|word| !word.is_lower);
    }
    title
}

/// Drops an article, and a company's legal form.
fn strip_thing(words: &mut Vec<Word>) {
    if words.len() > 1 && ARTICLES.contains(&words[0].tidy.as_str()) && words[1].tidy.len() > 1 {
        words.remove(0);
    }
    while words.len() > 1 && words.last().is_some_and(|word| LEGAL_FORMS.contains(&word.tidy.as_str())) {
        words.pop();
    }
}
