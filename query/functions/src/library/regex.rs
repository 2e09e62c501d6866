//! PostgreSQL's regular expressions on an engine that takes linear time, and so has no back references or lookaround.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, meta};

use crate::overload::invalid;

/// A statement seldom has more patterns.
const KEPT: usize = 32;

thread_local! {
    static COMPILED: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) };
}

pub struct Regex {
    pattern: String,
    flags: String,
    first: meta::Regex,
    /// PostgreSQL takes the longest match where the engine takes the first alternative that matches.
    longest: Option<meta::Regex>,
    /// PostgreSQL has rules of its own for the extent of such a match.
    mixes_greed: bool,
}

impl Regex {
    pub fn new(pattern: &str, flags: &str) -> Result<Rc<Regex>> {
        COMPILED.with_borrow_mut(|compiled| {
            if let Some(known) = compiled.iter().find(|known| known.pattern == pattern && known.flags == flags) {
                return Ok(known.clone());
            }
            compiled.truncate(KEPT - 1);
            compiled.insert(0, Rc::new(Regex::compile(pattern, flags)?));
            Ok(compiled[0].clone())
        })
    }

    fn compile(pattern: &str, flags: &str) -> Result<Regex> {
        let mut options = syntax::Config::new().dot_matches_new_line(true);
        for flag in flags.chars() {
            options = match flag {
                'g' => options,
                'i' | 'c' => options.case_insensitive(flag == 'i'),
                's' | 'w' => options.dot_matches_new_line(true).multi_line(flag == 'w'),
                'n' | 'm' | 'p' => options.dot_matches_new_line(false).multi_line(flag != 'p'),
                'x' => options.ignore_whitespace(true),
                _ => return Err(invalid(format!("invalid regular expression option: \"{flag}\""))),
            };
        }
        let Translation { text, is_lazy, is_greedy } = translate(pattern)?;
        let build = |kind| {
            let built =
                meta::Builder::new().syntax(options).configure(meta::Config::new().match_kind(kind)).build(&text);
            built.map_err(|error| {
                let cause = error.syntax_error().map_or("it is too large".to_owned(), ToString::to_string);
                malformed(cause.rsplit("error: ").next().unwrap_or_default())
            })
        };
        let longest = if is_lazy { None } else { Some(build(MatchKind::All)?) };
        let (pattern, flags) = (pattern.to_owned(), flags.to_owned());
        Ok(Regex {
            pattern,
            flags,
            first: build(MatchKind::LeftmostFirst)?,
            longest,
            mixes_greed: is_lazy && is_greedy,
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    /// The matches from a byte on. After an empty one, the search goes on from the next character.
    pub fn matches<'a>(&'a self, text: &'a str, mut from: usize) -> Result<impl Iterator<Item = Captures> + 'a> {
        if self.mixes_greed {
            let error = Code::FEATURE_NOT_SUPPORTED
                .error("a pattern cannot mix non-greedy quantifiers with greedy ones or with |");
            return Err(error.with_hint("Write a class that stops the match, as in [^,]*."));
        }
        Ok(std::iter::from_fn(move || {
            text.get(from..)?;
            let start = self.first.find(Input::new(text).range(from..))?.start();
            let engine = self.longest.as_ref().unwrap_or(&self.first);
            let mut found = engine.create_captures();
            engine.search_captures(&Input::new(text).range(start..).anchored(Anchored::Yes), &mut found);
            let end = found.get_match()?.end();
            from = if end > start { end } else { end + text[end..].chars().next().map_or(1, char::len_utf8) };
            Some(found)
        }))
    }
}

fn malformed(cause: &str) -> Error {
    Code::INVALID_REGULAR_EXPRESSION.error(format!("invalid regular expression: {cause}"))
}

#[derive(Default)]
struct Translation {
    text: String,
    is_lazy: bool,
    is_greedy: bool,
}

/// To the engine's syntax.
fn translate(pattern: &str) -> Result<Translation> {
    let (mut out, mut characters) = (Translation::default(), pattern.chars().peekable());
    // In a bracket expression, how many characters it has had.
    let mut class: Option<usize> = None;
    // For each open group, where its alternatives start.
    let mut groups: Vec<Vec<usize>> = Vec::new();
    while let Some(next) = characters.next() {
        match (next, class) {
            ('\\', _) => match characters.next().ok_or_else(|| malformed("it ends with a backslash"))? {
                'd' => out.text += "[0-9]",
                'D' => out.text += "[^0-9]",
                'y' => out.text += r"\b",
                'Y' => out.text += r"\B",
                'm' => out.text += r"\b{start}",
                'M' => out.text += r"\b{end}",
                'Z' => out.text += r"\z",
                'b' => out.text += r"\x08",
                'B' => out.text += r"\\",
                'e' => out.text += r"\x1b",
                // Unicode's properties, which PostgreSQL lacks.
                property @ ('p' | 'P') if characters.peek() == Some(&'{') => {
                    out.text.extend(
                        ['\\', property]
                            .into_iter()
                            .chain(characters.by_ref().take_while(|&it| it != '}'))
                            .chain(['}']),
                    );
                }
                letter if letter.is_ascii_alphanumeric() => out.text.extend(['\\', letter]),
                other => out.text += &format!(r"\x{{{:x}}}", u32::from(other)),
            },
            ('[', None) => {
                out.text.extend(Some('[').into_iter().chain(characters.next_if_eq(&'^')));
                class = Some(0);
                continue;
            }
            ('[', Some(_)) if characters.peek() == Some(&':') => {
                let name: String = characters.by_ref().take_while(|&it| it != ']').collect();
                let ascii = format!("[{name}]");
                out.text += match name.trim_matches(':') {
                    "alpha" => r"\p{Alphabetic}",
                    "alnum" => r"\p{Alphabetic}0-9",
                    "upper" => r"\p{Uppercase}",
                    "lower" => r"\p{Lowercase}",
                    "space" => r"\s",
                    "word" => r"\w",
                    "<" | ">" => return Err(malformed(r"write \m or \M for the start or the end of a word")),
                    _ => &ascii,
                };
            }
            (']', Some(1..)) => {
                out.text.push(']');
                class = None;
            }
            ('[' | ']' | '&' | '~' | '^', Some(_)) => out.text.extend(['\\', next]),
            ('(', None) => {
                let options = characters.next_if_eq(&'?');
                out.text.extend(
                    Some('(').into_iter().chain(options).chain(options.and_then(|_| characters.next_if_eq(&':'))),
                );
                groups.push(vec![out.text.len()]);
            }
            ('|', None) => {
                out.is_greedy = true;
                out.text.push(next);
                groups.last_mut().into_iter().for_each(|starts| starts.push(out.text.len()));
            }
            (')', None) => {
                groups.pop().into_iter().for_each(|starts| longest_first(&mut out.text, &starts));
                out.text.push(next);
            }
            ('{', None) if !characters.peek().is_some_and(char::is_ascii_digit) => out.text += r"\{",
            ('*' | '+' | '?' | '{', None) => {
                let bounds: String = if next == '{' {
                    characters.by_ref().take_while(|&it| it != '}').chain(['}']).collect()
                } else {
                    String::new()
                };
                let lazy = characters.next_if_eq(&'?');
                if next != '{' || bounds.contains(',') {
                    *(if lazy.is_some() { &mut out.is_lazy } else { &mut out.is_greedy }) = true;
                }
                out.text.extend(Some(next).into_iter().chain(bounds.chars()).chain(lazy));
            }
            _ => out.text.push(next),
        }
        class = class.map(|count| count + 1);
    }
    Ok(out)
}

/// Sorts the alternatives that end the text. PostgreSQL gives a group the longest that lets the rest match, and the
/// engine the first. Those with groups of their own stay, as groups are known by their order.
fn longest_first(text: &mut String, starts: &[usize]) {
    if starts.len() == 1 || text[starts[0]..].contains('(') {
        return;
    }
    let ends = starts[1..].iter().map(|start| start - 1).chain([text.len()]);
    let alternatives = starts.iter().zip(ends).map(|(&start, end)| &text[start..end]);
    let sorted = alternatives.sorted_by_key(|alternative| Reverse(alternative.len())).join("|");
    text.replace_range(starts[0].., &sorted);
}
