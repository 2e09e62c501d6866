//! Spellings of PostgreSQL's that sqlparser does not read, as those that it does.

use sqlparser::tokenizer::{Token, TokenWithSpan};

pub fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(own) if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word))
}

pub fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let at = |index: usize| tokens.get(index).map_or(&Token::EOF, |token| &token.token);
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| is_word(token, word));
    let respelled = |index: usize| {
        let (before, token, after) = (at(index.wrapping_sub(1)), at(index), at(index + 1));
        let is_name = *before == Token::Period || is_word(before, "as");
        let ends_value = matches!(
            before,
            Token::Word(_)
                | Token::RParen
                | Token::RBracket
                | Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::Placeholder(_)
        );
        if is_word(token, "isnull") && ends_value && !is_name && !is_word(before, "select") && *after != Token::LParen {
            return Some(vec![Token::make_keyword("IS"), Token::make_keyword("NULL")]);
        }
        // `sqlparser` would read `f(CASE value ...)` as the standard's `f(key VALUE value)`.
        if is_word(token, "value") && is_any(before, &["case", "not"]) {
            return Some(vec![Token::make_word("value", Some('"'))]);
        }
        // In `a>=-1` the sign is no part of the operator.
        if let Token::CustomBinaryOperator(symbols) = token
            && let Some((operator, sign)) = symbols.split_at_checked(symbols.len() - 1)
        {
            let plain =
                [Token::GtEq, Token::Gt, Token::Neq, Token::ShiftLeft, Token::ShiftRight, Token::Minus, Token::Plus];
            return [operator, sign]
                .map(|part| plain.iter().find(|it| it.to_string() == part).cloned())
                .into_iter()
                .collect();
        }
        // No table has children for `ONLY` to leave out.
        if is_word(token, "only") && is_any(before, &["from", "join", "update"]) && matches!(after, Token::Word(_)) {
            return Some(Vec::new());
        }
        if index == 0 && is_word(token, "table") && matches!(after, Token::Word(_)) {
            return Some(vec![Token::make_keyword("SELECT"), Token::Mul, Token::make_keyword("FROM")]);
        }
        // Any lock on rows makes its transaction the writer, so `FOR NO KEY UPDATE` and `FOR KEY SHARE` are no weaker.
        let is_no = is_word(before, "for") && is_word(token, "no") && is_word(after, "key");
        if is_no || (is_any(before, &["for", "no"]) && is_word(token, "key") && is_any(after, &["update", "share"])) {
            return Some(Vec::new());
        }
        // `trim(LEADING FROM a, b)` is `ltrim(a, b)`.
        let mut starts = (index.saturating_sub(3)..=index).filter(|&start| is_word(at(start), "trim"));
        let (start, (name, length)) = starts.find_map(|start| Some((start, trim_as_call(&tokens[start..])?)))?;
        (index < start + length)
            .then(|| if index == start { vec![Token::make_word(name, None), Token::LParen] } else { Vec::new() })
    };
    let changes: Vec<(usize, Vec<Token>)> =
        (0..tokens.len()).filter_map(|index| Some((index, respelled(index)?))).collect();
    let (mut changes, mut result) = (changes.into_iter().peekable(), Vec::with_capacity(tokens.len()));
    for (index, written) in tokens.into_iter().enumerate() {
        match changes.next_if(|change| change.0 == index) {
            Some((_, others)) => result.extend(others.into_iter().map(|token| TokenWithSpan::new(token, written.span))),
            None => result.push(written),
        }
    }
    result
}

/// For a `trim` that names no characters before a `FROM`: the function, and how many tokens precede its arguments.
fn trim_as_call(tokens: &[TokenWithSpan]) -> Option<(&'static str, usize)> {
    let [_, open, first, rest @ ..] = tokens else { return None };
    let sides = [("leading", "ltrim"), ("trailing", "rtrim"), ("both", "btrim"), ("from", "btrim")];
    let (_, name) = sides.into_iter().find(|(side, _)| open.token == Token::LParen && is_word(&first.token, side))?;
    let mut depth = 1;
    let mut levels = rest.iter().map_while(|next| {
        depth += i32::from(next.token == Token::LParen) - i32::from(next.token == Token::RParen);
        (depth > 0).then_some(depth == 1 && is_word(&next.token, "from"))
    });
    match levels.position(|is_own_from| is_own_from) {
        None => Some((name, 3)),
        Some(0) => Some((name, 4)),
        Some(_) => None,
    }
}
