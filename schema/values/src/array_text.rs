//! An array of one dimension as text: `{1,"a b",NULL}`.

/// The text of each item, or `None` if this is no array.
pub fn split(text: &str) -> Option<Vec<Option<String>>> {
    let inside = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let (mut items, mut characters) = (Vec::new(), inside.chars().peekable());
    while characters.peek().is_some() {
        let (mut item, mut in_quotes, mut kept) = (String::new(), false, None);
        while let Some(next) = characters.next_if(|&next| in_quotes || next != ',') {
            match next {
                '"' => in_quotes = !in_quotes,
                '\\' => item.push(characters.next()?),
                '{' | '}' if !in_quotes => return None,
                _ if !in_quotes && item.is_empty() && next.is_whitespace() => {}
                _ => item.push(next),
            }
            if next == '"' || next == '\\' {
                kept = Some(item.len());
            }
        }
        item.truncate(item.trim_end().len().max(kept.unwrap_or(0)));
        let ends_in_comma = characters.next().is_some() && characters.peek().is_none();
        if in_quotes || ends_in_comma || (item.is_empty() && kept.is_none()) {
            return None;
        }
        items.push(Some(item).filter(|item| kept.is_some() || !item.eq_ignore_ascii_case("null")));
    }
    Some(items)
}

/// Puts in quotes what was written from `start` on, if it could be read as something else.
pub fn quote_from(start: usize, out: &mut String) {
    let item = &out[start..];
    if item.is_empty()
        || item.eq_ignore_ascii_case("null")
        || item.contains(|it: char| it.is_ascii_whitespace() || "{},\"\\".contains(it))
    {
        let item = out.split_off(start).replace('\\', "\\\\").replace('"', "\\\"");
        out.extend(["\"", &item, "\""]);
    }
}
