//! The functions that work row by row, by subject. A name with a space in it is only for this crate's own use.

mod arrays;
mod bytes;
mod captures;
mod dates;
pub mod fields;
mod inexact;
mod letter_case;
mod math;
mod number_templates;
pub mod patterns;
mod regex;
pub mod text;
mod time_templates;

use crate::overload::Overload;

pub fn overloads() -> impl Iterator<Item = &'static Overload> {
    [
        math::OVERLOADS,
        inexact::OVERLOADS,
        text::OVERLOADS,
        bytes::OVERLOADS,
        patterns::OVERLOADS,
        dates::OVERLOADS,
        arrays::OVERLOADS,
    ]
    .into_iter()
    .flatten()
}
