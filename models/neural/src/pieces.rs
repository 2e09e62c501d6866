//! Words as the word pieces of a model's vocabulary.

use std::ops::Range;

use marginalia_base::Control;
use serde_json::Value;
use tokenizers::Tokenizer;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;

use crate::Fault;
use crate::files::Files;

pub struct Vocabulary {
    tokenizer: Tokenizer,
    start: u32,
    end: u32,
    pub unknown: u32,
}

/// Sentences, one after another.
#[derive(Default)]
pub struct Pieces {
    pub ids: Vec<u32>,
    /// For each word, the position of its first piece.
    pub firsts: Vec<usize>,
    /// The positions of each sentence's pieces.
    pub sentences: Vec<Range<usize>>,
}

impl Vocabulary {
    pub fn load(files: &Files) -> Result<Self, Fault> {
        let mut tokenizer = match files.require(&["tokenizer.json", "vocab.txt"])? {
            ("tokenizer.json", path) => Tokenizer::from_file(path)?,
            (_, path) => {
                let options: Value = match files.first(&["tokenizer_config.json"])? {
                    Some((_, path)) => serde_json::from_slice(&std::fs::read(path)?)?,
                    None => Value::Null,
                };
                let [chinese, accents, lower] =
                    ["tokenize_chinese_chars", "strip_accents", "do_lower_case"].map(|name| options[name].as_bool());
                let normalizer = BertNormalizer::new(true, chinese.unwrap_or(true), accents, lower.unwrap_or(true));
                let mut tokenizer = Tokenizer::new(WordPiece::from_file(&path.to_string_lossy()).build()?);
                tokenizer.with_normalizer(Some(normalizer))?.with_pre_tokenizer(Some(BertPreTokenizer));
                tokenizer
            }
        };
        // A word that reads "[SEP]" is still a word.
        tokenizer.with_truncation(None)?.with_padding(None).set_encode_special_tokens(true);
        let id = |piece: &str| tokenizer.token_to_id(piece).ok_or_else(|| format!("its vocabulary has no {piece}"));
        Ok(Vocabulary { start: id("[CLS]")?, end: id("[SEP]")?, unknown: id("[UNK]")?, tokenizer })
    }

    pub fn pieces(&self, text: &str) -> Result<Vec<u32>, Fault> {
        Ok(self.tokenizer.encode_fast(text, false)?.get_ids().to_vec())
    }

    /// The piece that stands for a hidden word.
    pub fn blank(&self) -> u32 {
        self.tokenizer.token_to_id("[MASK]").unwrap_or(self.unknown)
    }

    /// Every word gets at least one piece, even if it is blank.
    pub fn cut(&self, sentences: &[&[&str]], control: &Control) -> Result<Pieces, Fault> {
        let mut pieces = Pieces::default();
        for sentence in sentences {
            let start = pieces.ids.len();
            for &word in *sentence {
                control.check()?;
                let own = self.pieces(word)?;
                pieces.firsts.push(pieces.ids.len());
                pieces.ids.extend(own.iter().copied().chain(own.is_empty().then_some(self.unknown)));
            }
            pieces.sentences.push(start..pieces.ids.len());
        }
        Ok(pieces)
    }

    /// The pieces as an input of the network.
    pub fn enclose(&self, pieces: &[u32]) -> Vec<u32> {
        [&[self.start], pieces, &[self.end]].concat()
    }
}
