//! Letter case. PostgreSQL changes each letter alone, into one letter: Unicode's simple mapping, where Rust has the
//! full one, and its regular expressions have case folding.

use std::convert::Infallible;
use std::ops::RangeInclusive;

use itertools::Itertools;
use regex_syntax::ast::{self, Ast, ClassSetItem, Span};

pub fn small(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

pub fn capital(letter: char) -> char {
    // A Greek letter with an iota below has a capital of its own, some places on.
    let step = match letter {
        '\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}' => 8,
        '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => 9,
        _ => return letter.to_uppercase().exactly_one().unwrap_or(letter),
    };
    char::from_u32(u32::from(letter) + step).unwrap_or(letter)
}

/// A regular expression with the small and the capital of each of its letters beside it.
pub fn in_either_case(pattern: &str, tree: &Ast) -> String {
    let Ok(widened) = ast::visit(tree, Widener { pattern, copied: 0, widened: String::new() });
    widened
}

struct Widener<'a> {
    pattern: &'a str,
    copied: usize,
    widened: String,
}

impl Widener<'_> {
    /// A class may stand for a letter, and within another class.
    fn widen(&mut self, span: Span, letters: RangeInclusive<char>) {
        let others: String =
            letters.clone().flat_map(|it| [small(it), capital(it)]).filter(|it| !letters.contains(it)).collect();
        if !others.is_empty() {
            let (before, own) = self.pattern[self.copied..span.end.offset].split_at(span.start.offset - self.copied);
            self.widened.extend([before, "[", own, &others, "]"]);
            self.copied = span.end.offset;
        }
    }
}

impl ast::Visitor for Widener<'_> {
    type Output = String;
    type Err = Infallible;

    fn visit_pre(&mut self, part: &Ast) -> Result<(), Infallible> {
        if let Ast::Literal(letter) = part {
            self.widen(letter.span, letter.c..=letter.c);
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        match item {
            ClassSetItem::Literal(letter) => self.widen(letter.span, letter.c..=letter.c),
            ClassSetItem::Range(range) => self.widen(range.span, range.start.c..=range.end.c),
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<String, Infallible> {
        Ok(self.widened + &self.pattern[self.copied..])
    }
}
