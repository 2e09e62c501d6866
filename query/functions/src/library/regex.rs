//! PostgreSQL's regular expressions on an engine that takes linear time, and so has no back references or lookaround.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, meta};
use regex_syntax::ast::Ast;
use regex_syntax::ast::parse::ParserBuilder;

use super::captures::{Structure, last_group};
use super::letter_case::in_either_case;
use crate::overload::invalid;

/// A statement seldom has more patterns.
const KEPT: usize = 32;

thread_local! {
    static COMPILED: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) };
}

pub struct Regex {
    pattern: String,
    flags: String,
    translated: String,
    options: syntax::Config,
    /// It finds where a match starts.
    first: meta::Regex,
    /// PostgreSQL takes the longest match or the shortest, where the engine takes the first alternative that matches.
    ends: Ends,
    group_count: usize,
    structure: OnceCell<Structure>,
    is_lazy: bool,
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
        // A pattern may start with flags of its own, as in `(?i)`.
        let embedded = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        let embedded = embedded.filter(|(letters, _)| letters.chars().all(|it| it.is_ascii_lowercase()));
        let (own_flags, body) = embedded.filter(|(letters, _)| !letters.is_empty()).unwrap_or(("", pattern));
        for flag in flags.chars().chain(own_flags.chars()) {
            options = match flag {
                'g' => options,
                'i' | 'c' => options.case_insensitive(flag == 'i'),
                's' | 'w' => options.dot_matches_new_line(true).multi_line(flag == 'w'),
                'n' | 'm' | 'p' => options.dot_matches_new_line(false).multi_line(flag != 'p'),
                'x' => options.ignore_whitespace(true),
                _ => return Err(invalid(format!("invalid regular expression option: \"{flag}\""))),
            };
        }
        let Translation { mut text, is_lazy, is_greedy } = translate(body, options)?;
        if options.get_case_insensitive() {
            (text, options) = (in_either_case(&text, &parse(&text, options)?), options.case_insensitive(false));
        }
        Ok(Regex {
            pattern: pattern.to_owned(),
            flags: flags.to_owned(),
            first: build(&text, options, MatchKind::LeftmostFirst)?,
            ends: Ends::new(&text, options)?,
            group_count: last_group(&parse(&text, options)?) as usize,
            translated: text,
            options,
            structure: OnceCell::new(),
            is_lazy,
            mixes_greed: is_lazy && is_greedy,
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    /// The matches from a byte on. After an empty one, the search goes on from the next character.
    pub fn matches<'a>(&'a self, text: &'a str, mut from: usize) -> Result<impl Iterator<Item = Range<usize>> + 'a> {
        if self.mixes_greed {
            let error = Code::FEATURE_NOT_SUPPORTED
                .error("a pattern cannot mix non-greedy quantifiers with greedy ones or with |");
            return Err(error.with_hint("Write a class that stops the match, as in [^,]*."));
        }
        Ok(std::iter::from_fn(move || {
            text.get(from..)?;
            let start = self.first.find(Input::new(text).range(from..))?.start();
            let end = self.ends.find(text, start..text.len(), self.is_lazy)?;
            from = if end > start { end } else { end + text[end..].chars().next().map_or(1, char::len_utf8) };
            Some(start..end)
        }))
    }

    /// What each group holds in a match.
    pub fn groups(&self, text: &str, whole: Range<usize>) -> Result<Vec<Option<Range<usize>>>> {
        let mut groups = vec![None; self.group_count];
        if !groups.is_empty() {
            let structure = match self.structure.get() {
                Some(known) => known,
                None => {
                    let made = Structure::new(&self.translated, self.options, self.is_lazy)?;
                    self.structure.get_or_init(|| made)
                }
            };
            structure.capture(text, whole, &mut groups)?;
        }
        Ok(groups)
    }
}

/// Finds where the matches from a given start end.
pub struct Ends(meta::Regex);

impl Ends {
    pub fn new(translated: &str, options: syntax::Config) -> Result<Self> {
        build(translated, options, MatchKind::All).map(Ends)
    }

    /// The end of the longest match that starts the span and lies within it, or of the shortest.
    pub fn find(&self, text: &str, span: Range<usize>, shortest: bool) -> Option<usize> {
        let input = Input::new(text).range(span).anchored(Anchored::Yes).earliest(shortest);
        self.0.search_half(&input).map(|end| end.offset())
    }

    pub fn fills(&self, text: &str, span: Range<usize>) -> bool {
        self.find(text, span.clone(), false) == Some(span.end)
    }
}

fn build(translated: &str, options: syntax::Config, kind: MatchKind) -> Result<meta::Regex> {
    let built = meta::Builder::new().syntax(options).configure(meta::Config::new().match_kind(kind)).build(translated);
    built.map_err(|error| {
        let cause = error.syntax_error().map_or("it is too large".to_owned(), ToString::to_string);
        malformed(cause.rsplit("error: ").next().unwrap_or_default())
    })
}

pub fn parse(translated: &str, options: syntax::Config) -> Result<Ast> {
    let tree = ParserBuilder::new().ignore_whitespace(options.get_ignore_whitespace()).build().parse(translated);
    tree.map_err(|error| malformed(&error.kind().to_string()))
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
fn translate(pattern: &str, options: syntax::Config) -> Result<Translation> {
    let (mut out, mut characters) = (Translation::default(), pattern.chars().peekable());
    // In a bracket expression, how many characters it has had.
    let mut class: Option<usize> = None;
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
                'x' => {
                    let digits: String = characters.peeking_take_while(char::is_ascii_hexdigit).collect();
                    out.text += &format!(r"\x{{{digits}}}");
                }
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
                out.text += match characters.next_if_eq(&'^') {
                    None => "[",
                    Some(_) if options.get_dot_matches_new_line() => "[^",
                    // What comes next must not make a range of the line break.
                    Some(_) => r"[^[\n]",
                };
                class = Some(0);
                continue;
            }
            ('[', Some(_)) if characters.peek() == Some(&':') => {
                let name: String = characters.by_ref().take_while(|&it| it != ']').collect();
                let ascii = format!("[{name}]");
                out.text += match name.trim_matches(':') {
                    "alpha" => r"\p{Alphabetic}",
                    "alnum" => r"\p{Alphabetic}0-9",
                    "upper" | "lower" if options.get_case_insensitive() => r"\p{Alphabetic}",
                    "upper" => r"\p{Uppercase}",
                    "lower" => r"\p{Lowercase}",
                    "space" => r"\s",
                    "print" => r"[^\p{Cc}\p{Cn}\p{Zl}\p{Zp}]",
                    "graph" => r"[^\p{Cc}\p{Cn}\s]",
                    "punct" => r"[^\p{Cc}\p{Cn}\s\p{Alphabetic}\p{Nd}]",
                    "cntrl" => r"\p{Cc}",
                    "word" => r"\w",
                    "<" | ">" => return Err(malformed(r"write \m or \M for the start or the end of a word")),
                    _ => &ascii,
                };
            }
            ('[', Some(_)) if matches!(characters.peek(), Some('=' | '.')) => {
                return Err(malformed("write the character itself, not [=a=] or [.a.]"));
            }
            (']', Some(1..)) => {
                out.text.push(']');
                class = None;
            }
            ('[' | ']' | '&' | '~' | '^' | ' ' | '#', Some(_)) => out.text.extend(['\\', next]),
            ('(', None) if characters.next_if_eq(&'?').is_some() => match characters.next() {
                Some(':') => out.text += "(?:",
                Some('=' | '!' | '<') => return Err(malformed("look-around is not supported")),
                _ => return Err(malformed("flags such as (?i) can only start it")),
            },
            ('|', None) => {
                out.is_greedy = true;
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
