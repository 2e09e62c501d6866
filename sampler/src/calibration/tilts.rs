//! Each world's draw of the model's error.
//!
//! A tilt is a function of the seed, the batch, the column and a group's key. So components that are drawn apart, at
//! any time, agree on it, and a group that nobody labelled has one too.

use std::f64::consts::TAU;
use std::rc::Rc;
use std::sync::LazyLock;

use foldhash::HashMap;
use marginalia_base::BATCH_WORLDS;

use super::trade::{STRETCH_WORLDS, STRETCHES};
use super::{Calibrated, Calibration, Grouping, Groups, ModelError};
use crate::lanes::LANES;
use crate::random::{Random, Stream, mix};

/// A group with less of the rows than this moves no total.
const LEAST_SHARE: f64 = 0.005;
const MOST_KEPT: usize = 1 << 10;
const OFFSETS: usize = 1 << 16;

/// To draw 1,024 deviates is to choose an offset in these.
static NORMAL: LazyLock<Vec<f32>> =
    LazyLock::new(|| deviates(1, |random| (-2.0 * random.open().ln()).sqrt() * (TAU * random.open()).cos()));
static LOGISTIC: LazyLock<Vec<f32>> = LazyLock::new(|| deviates(2, |random| (random.open().recip() - 1.0).ln()));

fn deviates(seed: u64, draw: fn(&mut Random) -> f64) -> Vec<f32> {
    let mut random = Random::new(seed, Stream::Search);
    (0..OFFSETS + BATCH_WORLDS).map(|_| draw(&mut random) as f32).collect()
}

pub(super) fn logistic(word: u64) -> &'static [f32] {
    &LOGISTIC[word as usize % OFFSETS..][..BATCH_WORLDS]
}

type ByWorld = [f32; BATCH_WORLDS];

/// One value's tilt in each world of each stretch. The upper half comes twice, so that any rotation of it is a slice.
pub(super) type Tilt = [[f32; 3 * LANES]; STRETCHES];

/// Of one batch.
pub struct Tilts {
    pub(super) error: ModelError,
    pub(super) seed: u64,
    /// By stream and value.
    shared: HashMap<(u64, u32), Box<ByWorld>>,
    /// By groups too.
    whole: HashMap<(u64, u32, Groups), Rc<Tilt>>,
}

impl Tilts {
    pub fn new(error: ModelError, seed: u64, batch: u32) -> Self {
        let seed = Random::new(seed, Stream::Batch(batch)).word();
        Tilts { error, seed, shared: HashMap::default(), whole: HashMap::default() }
    }

    pub(super) fn of(&mut self, cells: &Calibrated, value: u32) -> Rc<Tilt> {
        let key = (cells.calibration.stream, value, cells.groups.clone());
        if let Some(tilt) = self.whole.get(&key) {
            return tilt.clone();
        }
        let (by_world, mut tilt) = (self.by_world(cells, value, self.error), [[0.0; 3 * LANES]; STRETCHES]);
        for (stretch, worlds) in tilt.iter_mut().zip(by_world.chunks(STRETCH_WORLDS)) {
            stretch[..STRETCH_WORLDS].copy_from_slice(worlds);
            stretch[STRETCH_WORLDS..].copy_from_slice(&worlds[LANES..]);
        }
        if self.whole.len() == MOST_KEPT {
            self.whole.clear();
        }
        self.whole.entry(key).or_insert(Rc::new(tilt)).clone()
    }

    /// To add to a graph's weights. It leaves out the units' tilts, which the correction has averaged over already.
    pub(super) fn of_stretch(&mut self, cells: &Calibrated, value: u32, stretch: usize) -> f64 {
        self.by_world(cells, value, ModelError::Shared)[stretch * STRETCH_WORLDS].into()
    }

    pub(super) fn shared(&mut self, calibration: &Calibration, value: u32) -> &ByWorld {
        let seed = mix(self.seed ^ calibration.stream);
        self.shared.entry((calibration.stream, value)).or_insert_with(|| Box::new(shared(seed, calibration, value)))
    }

    fn by_world(&mut self, cells: &Calibrated, value: u32, error: ModelError) -> ByWorld {
        let (seed, mut tilt) = (mix(self.seed ^ cells.calibration.stream), *self.shared(&cells.calibration, value));
        for (number, (grouping, &key)) in cells.calibration.groupings.iter().zip(&cells.groups).enumerate() {
            if error == ModelError::On || !grouping.is_unit {
                add(&mut tilt, grouping.spread(key, value), of_group(seed, number, key, value));
            }
        }
        tilt
    }
}

impl Grouping {
    fn spread(&self, key: u64, value: u32) -> f64 {
        self.groups.get(&key).map_or(self.spread, |group| group.spreads[value as usize])
    }
}

fn shared(seed: u64, calibration: &Calibration, value: u32) -> ByWorld {
    let mut tilt = [0.0; BATCH_WORLDS];
    for &(number, loading) in &calibration.loadings[value as usize] {
        add(&mut tilt, loading, normal(seed, [0, 1, number.into()]));
    }
    // t = z / √(χ²/ν), and the cube root of χ²/ν is nearly normal (Wilson and Hilferty, 1931).
    let variance = (2.0 / (9.0 * calibration.degrees_of_freedom)) as f32;
    for (tilt, deviate) in tilt.iter_mut().zip(normal(seed, [0, 0, 0])) {
        let root = (1.0 - variance + deviate * variance.sqrt()).max(0.1);
        *tilt /= root * root.sqrt();
    }
    // The loadings hold all the doubt about the column's totals, so the groups' tilts must average to nothing.
    for (number, grouping) in calibration.groupings.iter().enumerate() {
        for (&key, group) in grouping.groups.iter().filter(|(_, group)| group.share >= LEAST_SHARE) {
            add(&mut tilt, -group.share * grouping.spread(key, value), of_group(seed, number, key, value));
        }
    }
    tilt
}

fn of_group(seed: u64, grouping: usize, key: u64, value: u32) -> &'static [f32] {
    normal(seed, [1 + grouping as u64, key, value.into()])
}

fn normal(seed: u64, name: [u64; 3]) -> &'static [f32] {
    let hash = name.into_iter().fold(seed, |hash, part| mix(hash.rotate_left(1) ^ mix(part.wrapping_add(1))));
    &NORMAL[hash as usize % OFFSETS..][..BATCH_WORLDS]
}

fn add(tilt: &mut ByWorld, spread: f64, deviates: &[f32]) {
    tilt.iter_mut().zip(deviates).for_each(|(tilt, deviate)| *tilt += spread as f32 * deviate);
}
