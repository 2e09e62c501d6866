//! The vectors that words start from: a GloVe file's, a pretrained model's, or random ones.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use candle_core::{Device, Tensor};
use itertools::Itertools;
use marginalia_base::Control;

use super::parameters::{Random, draw, indices};
use super::prototypes;
use crate::checkpoint::{Checkpoint, check_finite};
use crate::files::{Files, lone_file};
use crate::pieces::Vocabulary;
use crate::{Classifiers, Fault, encoder, explain};

const WIDTH: usize = 50;
const MAX_WIDTH: usize = 1024;
/// Vectors of any source are scaled to this, so that one learning rate suits them all.
const DEVIATION: f64 = 0.3;

/// A row for each word.
pub fn start(
    words: &[String],
    source: Option<&str>,
    pretrained: &Classifiers,
    random: &mut Random,
    control: &Control,
) -> Result<Tensor, Fault> {
    let Some(name) = source else { return Ok(draw(words.len(), WIDTH, DEVIATION, random)?) };
    let root = pretrained.folder.as_deref();
    let mut load = || {
        let found = match lone_file(name, root)? {
            Some(path) => from_glove(&path, words, control)?,
            None => from_model(&Files::new(name, root, control)?, words, random, control)?,
        };
        let (rows, vectors): (Vec<u32>, Vec<Vec<f32>>) = found.into_iter().sorted_by_key(|it| it.0).unzip();
        if rows.is_empty() {
            return Err("it has none of the sentences' words".into());
        }
        let vectors = Tensor::new(vectors, &Device::Cpu)?;
        let vectors = (vectors.broadcast_div(&vectors.sqr()?.mean_all()?.sqrt()?)? * DEVIATION)?;
        check_finite(&vectors)?;
        let cells = indices(&rows)?.unsqueeze(1)?.broadcast_as(vectors.shape())?.contiguous()?;
        Ok(draw(words.len(), vectors.dim(1)?, DEVIATION, random)?.scatter(&cells, &vectors, 0)?)
    };
    load().map_err(|fault| explain(name, fault).into())
}

/// Each line is a word and its numbers. Of words that differ only in case, the first counts.
fn from_glove(path: &Path, words: &[String], control: &Control) -> Result<HashMap<u32, Vec<f32>>, Fault> {
    let rows: HashMap<&String, u32> = words.iter().zip(0..).collect();
    let (mut found, mut width) = (HashMap::new(), None);
    for (line, number) in BufReader::new(File::open(path)?).lines().zip(1..) {
        control.check()?;
        let line = line?;
        let fields = line.split_ascii_whitespace().collect_vec();
        // word2vec and fastText begin with two counts.
        if fields.is_empty() || (number == 1 && fields.len() == 2 && fields[0].parse::<u64>().is_ok()) {
            continue;
        }
        let width = *width.get_or_insert(fields.len() - 1);
        if !(1..=MAX_WIDTH).contains(&width) {
            return Err(format!("line {number} should be a word and 1 to {MAX_WIDTH} numbers").into());
        }
        let malformed = || format!("line {number} should be a word and {width} numbers");
        // Some of GloVe's own words hold spaces.
        let (word, numbers) =
            fields.split_at(fields.len().checked_sub(width).filter(|&it| it > 0).ok_or_else(malformed)?);
        if let Some(&row) = rows.get(&word.join(" ").to_lowercase()) {
            let vector = numbers.iter().map(|it| it.parse()).try_collect().map_err(|_| malformed())?;
            found.entry(row).or_insert(vector);
        }
    }
    Ok(found)
}

/// The mean of each word's pieces, narrowed to the principal components.
fn from_model(
    files: &Files,
    words: &[String],
    random: &mut Random,
    control: &Control,
) -> Result<HashMap<u32, Vec<f32>>, Fault> {
    let table = Checkpoint::load(files, &encoder::TASKS, "encoder")?.words()?;
    let sample = table.index_select(&indices(&prototypes::sample(table.dim(0)?, random))?, 0)?;
    let [mean, projection] = prototypes::whiten(&sample, WIDTH, random, control)?;
    let (table, vocabulary) = (table.broadcast_sub(&mean)?.matmul(&projection)?, Vocabulary::load(files)?);
    let mut found = HashMap::new();
    for (word, row) in words.iter().zip(0..) {
        control.check()?;
        let pieces = vocabulary.pieces(word)?;
        if !pieces.is_empty() && !pieces.contains(&vocabulary.unknown) {
            found.insert(row, table.index_select(&indices(&pieces)?, 0)?.mean(0)?.to_vec1()?);
        }
    }
    Ok(found)
}
