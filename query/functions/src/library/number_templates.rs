//! The templates of `to_char` for numbers, such as `FM999,990.00`.

use bigdecimal::Signed;
use marginalia_base::{Code, Result};
use marginalia_values::numeric::{self, Numeric};

use crate::arithmetic::overflow;

/// A float is rounded as it is in binary, and gets no places past its good digits.
pub fn format_float(float: f64, good_digits: u32, template: &str) -> Result<String> {
    let (whole_pattern, rest) = template.split_at(template.find(['.', 'D', 'd']).map_or(template.len(), |at| at + 1));
    let suffix = rest.trim_start_matches(['9', '0']);
    let room = (good_digits as usize).saturating_sub(format!("{:.0}", float.abs()).len());
    let places = room.min(rest.len() - suffix.len());
    let rounded = numeric::parse(&format!("{float:.places$}")).ok_or_else(overflow)?;
    let whole_pattern = if places == 0 { whole_pattern.trim_end_matches(['.', 'D', 'd']) } else { whole_pattern };
    let text = signed(&rounded, float.is_sign_negative(), &[whole_pattern, &rest[..places], suffix].concat())?;
    // PostgreSQL's text then ends in odd ways.
    if places < rest.len() - suffix.len() && (!suffix.is_empty() || text.contains('#')) {
        let error = Code::FEATURE_NOT_SUPPORTED.error(format!("{float} has too few good digits for \"{template}\""));
        return Err(error.with_hint("Cast it to numeric."));
    }
    Ok(text)
}

pub fn format(number: &Numeric, template: &str) -> Result<String> {
    signed(number, false, template)
}

/// Digits `9` and `0`, `,` or `G`, and `.` or `D`, between any signs such as `$` and `%`. `FM` drops the padding.
/// A float keeps its sign even if it rounds to zero.
fn signed(number: &Numeric, keeps_minus: bool, template: &str) -> Result<String> {
    let upper = template.to_ascii_uppercase().replace('G', ",").replace('D', ".");
    let (is_bare, upper) = (upper.contains("FM"), upper.replace("FM", ""));
    let is_pattern = |next: char| "90,.".contains(next);
    let (prefix, rest) = upper.split_at(upper.find(is_pattern).unwrap_or(0));
    let (pattern, suffix) = rest.split_at(rest.find(|next| !is_pattern(next)).unwrap_or(rest.len()));
    let (whole_pattern, fraction_pattern) = pattern.split_once('.').unwrap_or((pattern, ""));
    let is_plain = |text: &str| !text.contains(|next: char| next.is_ascii_alphanumeric() || "\",.\\".contains(next));
    if !is_plain(prefix)
        || !is_plain(suffix)
        || fraction_pattern.contains([',', '.'])
        || !whole_pattern.starts_with(['9', '0'])
        || pattern.ends_with('.')
    {
        let error = Code::FEATURE_NOT_SUPPORTED.error(format!("the template \"{template}\" is not supported"));
        return Err(error.with_hint("Write digits 9 and 0 with commas, a point and FM, as in FM999,990.00."));
    }

    let rounded = numeric::round(number, fraction_pattern.len() as i64);
    let digits = rounded.abs().to_plain_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let sign = if rounded.is_negative() || keeps_minus {
        "-"
    } else if is_bare {
        ""
    } else {
        " "
    };
    let places = whole_pattern.replace(',', "");
    if whole.len() > places.len() {
        return Ok(format!("{prefix}{sign}{}{suffix}", pattern.replace(['9', '0'], "#")));
    }
    // A lone zero before the point is shown only if the template asks for it.
    let whole = if whole == "0"
        && !fraction.is_empty()
        && !(is_bare && fraction_pattern.trim_matches('9').is_empty() && fraction.trim_matches('0').is_empty())
    {
        ""
    } else {
        whole
    };
    let width = places.find('0').map_or(0, |first| places.len() - first);
    let mut wanted: Vec<char> = format!("{whole:0>width$}").chars().collect();
    let mut shown = Vec::new();
    for place in whole_pattern.chars().rev() {
        shown.extend(if place == ',' && !wanted.is_empty() { Some(',') } else { wanted.pop() });
    }
    let padding = " ".repeat(if is_bare { 0 } else { whole_pattern.len() - shown.len() });
    let kept = fraction.trim_end_matches('0').len().max(fraction_pattern.trim_end_matches('9').len());
    let point = if fraction.is_empty() { "" } else { "." };
    let whole: String = shown.into_iter().rev().collect();
    Ok(format!("{prefix}{padding}{sign}{whole}{point}{}{suffix}", if is_bare { &fraction[..kept] } else { fraction }))
}
