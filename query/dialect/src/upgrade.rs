//! Rewriting definitions that were stored in formats 1 and 2, so that they keep their answers, as far as that takes
//! no types. The planner does the rest.
//!
//! Those were read with DataFusion's functions, its regular expressions, and integer literals of 64 bits.

use sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use sqlparser::tokenizer::{Location, Token, Word};

use crate::source::SqlText;
use crate::spellings::is_word;

/// DataFusion's functions whose names now stand for PostgreSQL's, with another result or other arguments.
const FUNCTIONS: &str = "\
    age array_append array_cat array_dims array_length array_ndims array_position array_positions array_prepend \
    array_remove array_replace array_to_string ascii btrim cardinality chr concat concat_ws date_bin date_part \
    date_trunc decode encode factorial exp gcd generate_series initcap lcm log log10 lower lpad ltrim make_date \
    make_time md5 pow power regexp_count regexp_instr regexp_like regexp_match regexp_replace round rpad rtrim sha224 \
    sha256 sha384 sha512 sqrt string_to_array to_hex trunc upper";
/// These gave no useful answer with a template of PostgreSQL's, so such a call takes its meaning.
const WITH_TEMPLATE: [&str; 3] = ["to_char", "to_date", "to_timestamp"];

/// A smaller literal is left alone where nothing is multiplied, since a sum with it hardly overflows.
const LARGE: i32 = 1_000_000;

/// The rows of a learned factor are the *keys* of its weights, and must stay the same to the last bit.
pub fn upgrade(sql: &str, gives_keys: bool) -> String {
    let Ok((spanned, source)) = SqlText::new(sql).and_then(|source| Ok((source.tokens()?, source))) else {
        return sql.to_owned();
    };
    let tokens = Tokens(spanned.iter().map(|token| &token.token).collect());
    let multiplies = (0..spanned.len()).any(|at| tokens.is_product(at));
    let (mut upgraded, mut copied) = (String::new(), Location::new(1, 1));
    for (at, token) in spanned.iter().enumerate() {
        if let Some((before, after)) = tokens.rewrite(at, multiplies, gives_keys) {
            upgraded += source.slice(copied, token.span.start);
            upgraded.extend([
                before,
                after.map_or("", |_| source.slice(token.span.start, token.span.end)),
                after.unwrap_or(""),
            ]);
            copied = token.span.end;
        }
    }
    upgraded + source.slice(copied, Location::new(u64::MAX, 1))
}

struct Tokens<'a>(Vec<&'a Token>);

impl Tokens<'_> {
    fn near(&self, at: usize, offset: isize) -> &Token {
        self.0.get(at.wrapping_add_signed(offset)).map_or(&Token::EOF, |token| token)
    }

    /// What goes before a token and after it. With nothing after it, the token itself is dropped.
    fn rewrite(&self, at: usize, multiplies: bool, gives_keys: bool) -> Option<(&'static str, Option<&'static str>)> {
        let is = |offset: isize, word: &str| is_word(self.near(at, offset), word);
        let is_type = *self.near(at, -1) == Token::DoubleColon || is(-1, "as");
        match self.near(at, 0) {
            Token::Tilde | Token::TildeAsterisk | Token::ExclamationMarkTilde | Token::ExclamationMarkTildeAsterisk => {
                Some((" OPERATOR(datafusion.", Some(")")))
            }
            // `extract(year FROM day)` is `date_part('year', day)`.
            _ if is(0, "extract") && is(3, "from") => Some(("datafusion.date_part", None)),
            Token::Word(_) if is(-2, "extract") && is(1, "from") => Some(("'", Some("'"))),
            _ if is(-3, "extract") && is(0, "from") => Some((",", None)),
            _ if is_type && (is(0, "char") || is(0, "character")) && !is(1, "varying") => {
                // After `AS` it may be a name instead.
                let is_cast = !is(-1, "as") || matches!(self.near(at, 1), Token::LParen | Token::RParen);
                is_cast.then_some(("varchar", None))
            }
            // It has gained columns, whose names a query may use for others.
            _ if self.calls_spans(at) => {
                Some(("(SELECT doc_id, sent_id, first_tok, last_tok, kind, text FROM ", Some("")))
            }
            Token::RParen if self.opening(at).is_some_and(|opening| self.calls_spans(opening.wrapping_sub(1))) => {
                let is_free = |word: &Word| !RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword) && !is(1, "given");
                let has_alias = is(1, "as") || matches!(self.near(at, 1), Token::Word(word) if is_free(word));
                Some(("", Some(if has_alias { ")" } else { ") AS spans" })))
            }
            Token::Word(_) if is_type || *self.near(at, 1) != Token::LParen => None,
            Token::Word(_) => self.calls_other_function(at).then_some(("datafusion.", Some(""))),
            Token::Number(digits, _) if digits.contains(['.', 'e', 'E']) => {
                let is_divided = [-1, 1].iter().any(|&side| *self.near(at, side) == Token::Div);
                (gives_keys && (is_divided || self.is_operand(at))).then_some(("", Some("::float8")))
            }
            Token::Number(digits, _) => {
                let may_overflow = multiplies || digits.parse::<i32>().is_ok_and(|number| number >= LARGE);
                (digits.parse::<i32>().is_ok() && may_overflow && self.is_operand(at)).then_some(("", Some("::bigint")))
            }
            _ => None,
        }
    }

    fn calls_spans(&self, at: usize) -> bool {
        let has_arguments = *self.near(at, 1) == Token::LParen && !matches!(self.near(at, 2), Token::Word(_));
        is_word(self.near(at, 0), "spans") && has_arguments
    }

    /// The bracket that this one closes.
    fn opening(&self, at: usize) -> Option<usize> {
        let mut depth = 0;
        self.0[..=at].iter().rposition(|&token| {
            depth += i32::from(*token == Token::RParen) - i32::from(*token == Token::LParen);
            depth == 0
        })
    }

    /// The word is followed by a bracket.
    fn calls_other_function(&self, at: usize) -> bool {
        let mut depth = 0;
        let length = self.0[at + 1..].iter().position(|&token| {
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            depth == 0
        });
        let (before, end) = (self.near(at, -1), at + 1 + length.unwrap_or(0));
        let is_alias =
            matches!(before, Token::Period | Token::RParen | Token::Word(Word { keyword: Keyword::NoKeyword, .. }));
        let is_table = is_word(self.near(end, 1), "as")
            && (*self.near(end, 2) == Token::LParen
                || ["not", "materialized"].iter().any(|word| is_word(self.near(end, 2), word)));
        let has_template = *self.near(end, -2) == Token::Comma
            && matches!(self.near(end, -1), Token::SingleQuotedString(text) if !text.contains('%'));
        let is = |name: &str| is_word(self.0[at], name);
        // That of DataFusion is an integer, which divides as one.
        let is_divided_sum = is("sum") && [before, self.near(end, 1)].contains(&&Token::Div);
        let differs = FUNCTIONS.split_whitespace().any(is) || (WITH_TEMPLATE.into_iter().any(is) && !has_template);
        !is_alias && !is_table && (differs || is_divided_sum)
    }

    /// Not the `*` of a select list or of `count(*)`.
    fn is_product(&self, at: usize) -> bool {
        let is_wildcard = matches!(self.near(at, 1), Token::RParen | Token::Comma) || is_word(self.near(at, 1), "from");
        matches!(self.near(at, 0), Token::Mul | Token::ShiftLeft) && !is_wildcard
    }

    fn is_operand(&self, at: usize) -> bool {
        let is_bracketed = *self.near(at, -1) == Token::LParen && !matches!(self.near(at, -2), Token::Word(_));
        let reach = if is_bracketed && *self.near(at, 1) == Token::RParen { 2 } else { 1 };
        [-reach, reach]
            .iter()
            .any(|&side| matches!(self.near(at, side), Token::Mul | Token::ShiftLeft | Token::Plus | Token::Minus))
    }
}
