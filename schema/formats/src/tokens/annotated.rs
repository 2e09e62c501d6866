//! Tokens in JSON Lines: Hugging Face's lists of tokens and tags, and doccano's text with labelled ranges.

use std::ops::Range;

use arrow::array::RecordBatch;
use itertools::Itertools;
use marginalia_base::{Control, Result};
use serde::Deserialize;
use serde_json::Value;
use unicode_segmentation::UnicodeSegmentation;

use super::Tokens;
use super::tags::Retagger;
use crate::portions::lines;
use crate::{Target, malformed};

#[derive(Deserialize)]
#[serde(untagged)]
enum Record {
    Tagged {
        tokens: Vec<String>,
        #[serde(alias = "tags", alias = "labels")]
        ner_tags: Vec<Value>,
    },
    Ranges {
        text: String,
        /// Each name's start and stop in characters, and its kind.
        #[serde(alias = "labels")]
        label: Vec<(usize, usize, String)>,
    },
}

/// The bytes of each token in a record's text, with its tag.
type Words = Vec<(Range<usize>, String)>;

/// Each record is a document of one sentence.
pub fn read(file: &str, target: &Target, control: &Control) -> Result<Vec<RecordBatch>> {
    let (mut text, mut documents) = (String::new(), Vec::new());
    for ((_, line), number) in lines(file).zip(1..).filter(|((_, line), _)| !line.trim().is_empty()) {
        control.check()?;
        let words = match serde_json::from_str(line) {
            Ok(Record::Tagged { tokens, ner_tags }) => tagged(&tokens, &ner_tags, &target.options.labels),
            Ok(Record::Ranges { text, label }) => ranges(&text, label).map(|words| (text, words)),
            Err(_) => Err("expected an object with tokens and ner_tags, or with text and label".to_owned()),
        };
        let (own_text, words) = words.map_err(|cause| malformed(number, cause))?;
        if own_text.contains('\0') {
            return Err(malformed(number, "text cannot hold \\u0000"));
        }
        documents.push((text.len(), words));
        text.push_str(&own_text);
    }
    let (mut tokens, mut retagger) = (Tokens::new(&text, target, control)?, Retagger::new(&target.columns));
    for (offset, words) in documents {
        // Places count from the start of the record's own text.
        tokens.end = (offset, 0);
        for (bytes, tag) in words {
            tokens.push(offset + bytes.start..offset + bytes.end, retagger.retag(&tag))?;
        }
        retagger.end_sentence();
        tokens.end_document();
    }
    control.notice(format!("tokens from JSON, with tags of the kinds: {}", retagger.kinds.iter().take(50).join(", ")));
    tokens.finish()
}

/// The tokens with a space after each. A tag that is a number counts in `labels`.
fn tagged(tokens: &[String], tags: &[Value], labels: &[String]) -> Result<(String, Words), String> {
    if tokens.len() != tags.len() {
        return Err(format!("{} tokens have {} tags", tokens.len(), tags.len()));
    }
    let (mut text, mut words) = (String::new(), Words::new());
    for (token, tag) in tokens.iter().zip(tags) {
        let name = tag.as_str().or_else(|| labels.get(tag.as_u64()? as usize).map(String::as_str));
        let name = name.ok_or_else(|| format!("the tag {tag} has no name: set labels to the names, in their order"))?;
        words.push((text.len()..text.len() + token.len(), name.to_owned()));
        text.extend([token, " "]);
    }
    Ok((text, words))
}

/// Words never cross the edge of a name.
fn ranges(text: &str, mut names: Vec<(usize, usize, String)>) -> Result<Words, String> {
    let edges = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect_vec();
    let (mut words, mut done) = (Words::new(), 0);
    let mut split = |bytes: Range<usize>, kind: Option<&str>| {
        let pieces = text[bytes.clone()].split_word_bound_indices().filter(|(_, word)| !word.trim().is_empty());
        for (index, (at, word)) in pieces.enumerate() {
            let tag = kind.map_or("O".to_owned(), |kind| format!("{}-{kind}", if index == 0 { 'B' } else { 'I' }));
            words.push((bytes.start + at..bytes.start + at + word.len(), tag));
        }
    };
    names.sort();
    for (start, stop, kind) in &names {
        if *start < done || start >= stop || *stop >= edges.len() {
            return Err(format!("the name from {start} to {stop} overlaps another, or is not within the text"));
        }
        split(edges[done]..edges[*start], None);
        split(edges[*start]..edges[*stop], Some(kind));
        done = *stop;
    }
    split(edges[done]..text.len(), None);
    Ok(words)
}
