//! Rewriting definitions that were stored in formats 1 and 2, so that they keep their answers.
//!
//! Those were read with DataFusion's functions, its regular expressions, and integer literals of 64 bits.

use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::source::Source;
use crate::spellings::is_word;

/// DataFusion's functions whose names now stand for PostgreSQL's, with another result or other arguments.
const FUNCTIONS: &str = "age array_append array_cat array_dims array_length array_ndims array_position array_positions \
    array_prepend array_remove array_replace array_to_string ascii btrim cardinality chr concat concat_ws date_bin date_part \
    date_trunc decode encode factorial gcd generate_series initcap lcm log log10 lpad ltrim make_date make_time md5 pow \
    power regexp_count regexp_instr regexp_like regexp_match regexp_replace round rpad rtrim sha224 sha256 sha384 sha512 \
    sqrt string_to_array to_hex trunc";
/// These gave no useful answer with a template of PostgreSQL's, so such a call takes its meaning.
const WITH_TEMPLATE: [&str; 3] = ["to_char", "to_date", "to_timestamp"];

pub fn upgrade(sql: &str) -> String {
    let Ok((tokens, source)) = Source::new(sql).and_then(|source| Ok((source.tokens()?, source))) else {
        return sql.to_owned();
    };
    let (mut upgraded, mut copied) = (String::new(), Location::new(1, 1));
    for (at, token) in tokens.iter().enumerate() {
        let before = at.checked_sub(1).map_or(&Token::EOF, |before| &tokens[before].token);
        let written = || source.slice(token.span.start, token.span.end);
        if let Some(rewrite) = rewrite(before, &token.token, &tokens[at + 1..]) {
            upgraded += source.slice(copied, token.span.start);
            upgraded += &rewrite(written());
            copied = token.span.end;
        }
    }
    upgraded + source.slice(copied, Location::new(u64::MAX, 1))
}

fn rewrite(before: &Token, token: &Token, after: &[TokenWithSpan]) -> Option<fn(&str) -> String> {
    let next = after.first().map_or(&Token::EOF, |next| &next.token);
    let is_matched = matches!(
        before,
        Token::Tilde | Token::TildeAsterisk | Token::ExclamationMarkTilde | Token::ExclamationMarkTildeAsterisk
    );
    let is_type = *before == Token::DoubleColon || is_word(before, "as");
    match token {
        Token::Word(_)
            if is_type && *next == Token::LParen && (is_word(token, "char") || is_word(token, "character")) =>
        {
            Some(|_| "varchar".to_owned())
        }
        Token::Word(_) if *next == Token::LParen && *before != Token::Period && !is_type => {
            let differs = FUNCTIONS.split_whitespace().any(|name| is_word(token, name));
            let takes_template = WITH_TEMPLATE.iter().any(|name| is_word(token, name));
            (differs || (takes_template && !ends_with_template(after))).then_some(|name| format!("datafusion.{name}"))
        }
        Token::Number(digits, _) if digits.parse::<i32>().is_ok() => {
            let multiplies = [before, next].iter().any(|side| matches!(side, Token::Mul | Token::ShiftLeft));
            multiplies.then_some(|digits| format!("{digits}::bigint"))
        }
        Token::SingleQuotedString(_) if is_matched => Some(word_boundaries),
        _ => None,
    }
}

/// Whether the last of several arguments, which start at this bracket, is a text without `%`.
fn ends_with_template(tokens: &[TokenWithSpan]) -> bool {
    let mut depth = 0;
    let end = tokens.iter().position(|it| {
        depth += i32::from(it.token == Token::LParen) - i32::from(it.token == Token::RParen);
        depth == 0
    });
    let [.., comma, last] = &tokens[..end.unwrap_or(0)] else { return false };
    comma.token == Token::Comma && matches!(&last.token, Token::SingleQuotedString(text) if !text.contains('%'))
}

fn word_boundaries(pattern: &str) -> String {
    let parts = pattern.split(r"\\").map(|part| part.replace(r"\b", r"\y").replace(r"\B", r"\Y"));
    parts.collect::<Vec<_>>().join(r"\\")
}
