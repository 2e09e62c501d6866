//! Words as the word pieces of a model's vocabulary.

use std::ops::Range;

use marginalia_base::Control;
use serde_json::Value;
use tokenizers::Tokenizer;
use tokenizers::models::bpe::BPE;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::PreTokenizerWrapper;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::Fault;
use crate::files::Files;

pub struct Vocabulary {
    tokenizer: Tokenizer,
    start: u32,
    end: u32,
    pub unknown: u32,
    /// The piece that stands for a hidden word.
    pub blank: u32,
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
        let mut tokenizer = match files.require(&["tokenizer.json", "vocab.txt", "vocab.json"])? {
            ("tokenizer.json", path) => Tokenizer::from_file(path)?,
            ("vocab.json", path) => {
                let (_, merges) = files.require(&["merges.txt"])?;
                let model = BPE::from_file(&path.to_string_lossy(), &merges.to_string_lossy()).build()?;
                let mut tokenizer = Tokenizer::new(model);
                tokenizer.with_pre_tokenizer(Some(ByteLevel::default()));
                tokenizer
            }
            (_, path) => {
                let options: Value = match files.optional("tokenizer_config.json")? {
                    Some(path) => serde_json::from_slice(&std::fs::read(path)?)?,
                    None => Value::Null,
                };
                let [chinese, accents, lower] =
                    ["tokenize_chinese_chars", "strip_accents", "do_lower_case"].map(|name| options[name].as_bool());
                let mut tokenizer = Tokenizer::new(WordPiece::from_file(&path.to_string_lossy()).build()?);
                // A mirror's passing 404 must not make a cased model read in lower case.
                let is_uncased = || !tokenizer.get_vocab(false).keys().any(|it| it.starts_with(char::is_uppercase));
                let lower = lower.unwrap_or_else(is_uncased);
                let normalizer = BertNormalizer::new(true, chinese.unwrap_or(true), accents, lower);
                tokenizer.with_normalizer(Some(normalizer))?.with_pre_tokenizer(Some(BertPreTokenizer));
                tokenizer
            }
        };
        // RoBERTa marks the start of a word by the space before it.
        if let Some(&PreTokenizerWrapper::ByteLevel(bytes)) = tokenizer.get_pre_tokenizer() {
            tokenizer.with_pre_tokenizer(Some(bytes.add_prefix_space(true)));
        }
        // A word that reads "[SEP]" is still a word.
        tokenizer.with_truncation(None)?.with_padding(None).set_encode_special_tokens(true);
        let id = |bert: &str, roberta: &str| {
            let found = tokenizer.token_to_id(bert).or_else(|| tokenizer.token_to_id(roberta));
            found.ok_or_else(|| format!("its vocabulary has no {bert} or {roberta}"))
        };
        let (start, end, unknown) = (id("[CLS]", "<s>")?, id("[SEP]", "</s>")?, id("[UNK]", "<unk>")?);
        Ok(Vocabulary { start, end, unknown, blank: id("[MASK]", "<mask>").unwrap_or(unknown), tokenizer })
    }

    pub fn pieces(&self, text: &str) -> Result<Vec<u32>, Fault> {
        Ok(self.tokenizer.encode_fast(text.trim(), false)?.get_ids().to_vec())
    }

    /// Every word gets at least one piece, even if it is blank.
    pub fn cut(&self, sentences: &[&[&str]], control: &Control) -> Result<Pieces, Fault> {
        let mut pieces = Pieces::default();
        for sentence in sentences {
            let start = pieces.ids.len();
            for &word in *sentence {
                control.check()?;
                let own = self.pieces(&as_typed(word))?;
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

/// Taggers are tuned on newswire in ASCII, and take the printer's quotes and dashes, which they never saw, for names.
fn as_typed(word: &str) -> String {
    word.replace(['“', '”', '„', '‟'], "\"")
        .replace(['‘', '’', '‚', '‛'], "'")
        .replace(['‐', '‑', '‒', '–', '−'], "-")
        .replace(['—', '―'], "--")
        .replace('…', "...")
}
