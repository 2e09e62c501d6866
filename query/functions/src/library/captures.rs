//! What each group of a regular expression holds, by PostgreSQL's rules, where the engine has Perl's.
//!
//! A match is divided from the top down. In a sequence the first part takes the most that lets the rest match, or the
//! least if the pattern is non-greedy. Of alternatives, the first that fills the span counts. A repeated group holds
//! its last turn.

use std::collections::HashSet;
use std::ops::Range;

use itertools::Either;
use marginalia_base::{Code, Control, Result};
use regex_automata::util::syntax;
use regex_syntax::ast::{Ast, Repetition, RepetitionKind, RepetitionRange};

use super::regex::{Ends, parse};

/// Each is compiled by itself, so their size grows with the square of their number.
const MOST_PARTS: usize = 500;

pub struct Structure {
    whole: Part,
    is_lazy: bool,
}

struct Part {
    ends: Ends,
    shape: Shape,
}

enum Shape {
    /// It has no group.
    Plain,
    Group(usize, Box<Part>),
    Sequence(Box<[Part; 2]>),
    Alternatives(Vec<Part>),
    /// From none to `most` turns. An empty span has one if it can, unless the turn is itself non-greedy.
    Turns {
        turn: Box<Part>,
        most: Option<u32>,
        may_be_empty: bool,
    },
}

impl Structure {
    pub fn new(translated: &str, options: syntax::Config, is_lazy: bool) -> Result<Self> {
        let tree = parse(translated, options)?;
        Ok(Structure { whole: Builder { translated, options, parts: 0 }.of(&tree)?, is_lazy })
    }

    pub fn capture(&self, text: &str, span: Range<usize>, groups: &mut [Option<Range<usize>>]) -> Result<()> {
        let mut undivided = vec![(&self.whole, span)];
        while let Some((part, span)) = undivided.pop() {
            match &part.shape {
                Shape::Plain => {}
                Shape::Group(place, inner) => {
                    groups[*place] = Some(span.clone());
                    undivided.push((inner, span));
                }
                Shape::Sequence(parts) => {
                    let [first, rest] = &**parts;
                    for middle in self.cuts(first, text, span.clone()) {
                        Control::check_current()?;
                        if rest.ends.fills(text, middle..span.end) && first.ends.fills(text, span.start..middle) {
                            undivided.extend([(first, span.start..middle), (rest, middle..span.end)]);
                            break;
                        }
                    }
                }
                Shape::Alternatives(parts) => {
                    undivided.extend(parts.iter().find(|it| it.ends.fills(text, span.clone())).map(|it| (it, span)))
                }
                Shape::Turns { turn, may_be_empty, .. } if span.is_empty() => {
                    undivided.extend((*may_be_empty && turn.ends.fills(text, span.clone())).then_some((&**turn, span)))
                }
                Shape::Turns { turn, most, .. } => {
                    undivided.extend(self.last_turn(turn, *most, text, span)?.map(|last| (&**turn, last)))
                }
            }
        }
        Ok(())
    }

    /// The places at which a part that starts the span may end, from the most wanted.
    fn cuts<'a>(&self, part: &Part, text: &'a str, span: Range<usize>) -> impl Iterator<Item = usize> + use<'a> {
        let places = span.start..part.ends.find(text, span, false).map_or(0, |last| last + 1);
        let places = places.filter(|&place| text.is_char_boundary(place));
        if self.is_lazy { Either::Left(places) } else { Either::Right(places.rev()) }
    }

    /// Each turn takes the most that lets the others fill the span. None is empty.
    fn last_turn(
        &self,
        turn: &Part,
        most: Option<u32>,
        text: &str,
        span: Range<usize>,
    ) -> Result<Option<Range<usize>>> {
        let (mut turns, mut tried) = (vec![(span.start, self.cuts(turn, text, span.clone()))], HashSet::new());
        while let (count, Some((start, cuts))) = (turns.len() as u32, turns.last_mut()) {
            Control::check_current()?;
            let is_last = most == Some(count);
            match cuts.next() {
                None => drop(turns.pop()),
                Some(end) if end == *start || (is_last && end < span.end) || !turn.ends.fills(text, *start..end) => {}
                Some(end) if end == span.end => return Ok(Some(*start..end)),
                Some(end) if !tried.insert((end, most.map(|_| count))) => {}
                Some(end) => turns.push((end, self.cuts(turn, text, end..span.end))),
            }
        }
        Ok(None)
    }
}

struct Builder<'a> {
    translated: &'a str,
    options: syntax::Config,
    parts: usize,
}

impl<'a> Builder<'a> {
    fn text(&self, trees: &[Ast]) -> &'a str {
        let span =
            trees.first().zip(trees.last()).map(|(first, last)| first.span().start.offset..last.span().end.offset);
        &self.translated[span.unwrap_or_default()]
    }

    fn part(&mut self, text: &str, shape: impl FnOnce(&mut Self) -> Result<Shape>) -> Result<Part> {
        Control::check_current()?;
        self.parts += 1;
        if self.parts > MOST_PARTS {
            let error = Code::PROGRAM_LIMIT_EXCEEDED.error("the regular expression has too many groups to capture");
            return Err(error.with_hint("Write (?:...) for those that are not needed."));
        }
        Ok(Part { shape: shape(self)?, ends: Ends::new(text, self.options)? })
    }

    fn plain(&mut self, text: &str) -> Result<Part> {
        self.part(text, |_| Ok(Shape::Plain))
    }

    fn of(&mut self, tree: &Ast) -> Result<Part> {
        let text = self.text(std::slice::from_ref(tree));
        match tree {
            Ast::Concat(sequence) => self.sequence(&sequence.asts),
            Ast::Group(group) if let Some(number) = group.capture_index() => {
                self.part(text, |it| Ok(Shape::Group(number as usize - 1, it.of(&group.ast)?.into())))
            }
            Ast::Group(group) => self.of(&group.ast),
            Ast::Alternation(choice) if has_group(tree) => self.part(text, |it| {
                choice.asts.iter().map(|branch| it.of(branch)).collect::<Result<_>>().map(Shape::Alternatives)
            }),
            Ast::Repetition(repetition) if has_group(tree) => self.part(text, |it| it.repeated(repetition)),
            _ => self.plain(text),
        }
    }

    /// What comes before the first group is one part, and so is all that follows it.
    fn sequence(&mut self, items: &[Ast]) -> Result<Part> {
        let (first, rest) = match (items, items.iter().position(has_group)) {
            (_, None) => return self.plain(self.text(items)),
            ([only], _) => return self.of(only),
            (_, Some(plain)) => items.split_at(plain.max(1)),
        };
        self.part(self.text(items), |it| Ok(Shape::Sequence([it.sequence(first)?, it.sequence(rest)?].into())))
    }

    /// `x{m,n}` is `x{m-1,n-1}x` if it can be, and the groups are those of the last.
    fn repeated(&mut self, Repetition { op, ast: turn, .. }: &Repetition) -> Result<Shape> {
        let (least, most) = match op.kind {
            RepetitionKind::ZeroOrOne => (0, Some(1)),
            RepetitionKind::ZeroOrMore => (0, None),
            RepetitionKind::OneOrMore => (1, None),
            RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
            RepetitionKind::Range(RepetitionRange::AtLeast(least)) => (least, None),
            RepetitionKind::Range(RepetitionRange::Bounded(least, most)) => (least, Some(most)),
        };
        if least == 0 {
            let is_lazy = |part: &Ast| {
                matches!(part, Ast::Repetition(inner)
                    if !inner.greedy && !matches!(inner.op.kind, RepetitionKind::Range(RepetitionRange::Exactly(_))))
            };
            let may_be_empty = most != Some(0) && !contains(turn, is_lazy);
            return Ok(Shape::Turns { turn: self.of(turn)?.into(), most, may_be_empty });
        }
        let most = most.map_or(String::new(), |most| (most - 1).to_string());
        let earlier = format!("{}{{{},{most}}}", self.text(std::slice::from_ref(turn)), least - 1);
        Ok(Shape::Sequence([self.plain(&earlier)?, self.of(turn)?].into()))
    }
}

fn has_group(tree: &Ast) -> bool {
    contains(tree, |part| matches!(part, Ast::Group(group) if group.is_capturing()))
}

/// The engine forgets a group that is repeated no times, which PostgreSQL still counts.
pub fn last_group(tree: &Ast) -> u32 {
    let own = if let Ast::Group(group) = tree { group.capture_index().unwrap_or(0) } else { 0 };
    children(tree).iter().map(last_group).fold(own, u32::max)
}

fn contains(tree: &Ast, test: fn(&Ast) -> bool) -> bool {
    test(tree) || children(tree).iter().any(|part| contains(part, test))
}

fn children(tree: &Ast) -> &[Ast] {
    match tree {
        Ast::Group(group) => std::slice::from_ref(&*group.ast),
        Ast::Repetition(repetition) => std::slice::from_ref(&*repetition.ast),
        Ast::Alternation(choice) => &choice.asts,
        Ast::Concat(sequence) => &sequence.asts,
        _ => &[],
    }
}
