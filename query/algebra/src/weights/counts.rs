//! How often a row occurs in each sampled world.

use std::sync::LazyLock;

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::{BATCH_WORLDS, Control, Mask, Result};

use super::sliced::Sliced;
use crate::Weight;

/// A sum of fewer counts does not repay a counter for each world.
const LEAST_TALLIED: usize = 96;
/// Each world's number, for a set of one world to borrow.
static WORLDS: LazyLock<Vec<u16>> = LazyLock::new(|| (0..BATCH_WORLDS as u16).collect());

/// A signed count for each world of a batch, in the cheapest form that holds it. A scan borrows from the kept worlds.
#[derive(Clone, Debug)]
pub enum Counts<'a> {
    /// `exact` if the count holds in every possible world, and not only in those that were drawn.
    Same {
        count: i64,
        exact: bool,
    },
    Few(&'a [u16]),
    AllBut(&'a [u16]),
    Borrowed(&'a Mask),
    Owned(Box<Mask>),
    Sliced(Box<Sliced>),
}

/// [`Counts`] on their way to another process.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum Detached {
    Same { count: i64, exact: bool },
    Worlds(Box<Mask>),
    Sliced(Box<Sliced>),
}

impl From<Detached> for Counts<'_> {
    fn from(detached: Detached) -> Self {
        match detached {
            Detached::Same { count, exact } => Counts::Same { count, exact },
            Detached::Worlds(mask) => Counts::Owned(mask),
            Detached::Sliced(sliced) => Counts::Sliced(sliced),
        }
    }
}

impl Counts<'_> {
    pub const EVERY_SAMPLE: Counts<'static> = Counts::Same { count: 1, exact: false };

    /// The worlds whose count is not zero.
    #[inline]
    pub fn support(&self) -> Mask {
        let listed = |worlds: &[u16]| {
            let mut mask = Mask::NONE;
            worlds.iter().for_each(|&world| mask.insert(world as usize % BATCH_WORLDS));
            mask
        };
        match self {
            Counts::Same { count: 0, .. } => Mask::NONE,
            Counts::Same { .. } => Mask::ALL,
            Counts::Few(worlds) => listed(worlds),
            Counts::AllBut(worlds) => !listed(worlds),
            Counts::Borrowed(mask) => **mask,
            Counts::Owned(mask) => **mask,
            Counts::Sliced(sliced) => !sliced.zeros(),
        }
    }

    /// The size of its [`Counts::support`].
    #[inline]
    pub fn world_count(&self) -> u32 {
        match self {
            Counts::Few(worlds) => worlds.len() as u32,
            Counts::AllBut(worlds) => (BATCH_WORLDS - worlds.len()) as u32,
            Counts::Same { count, .. } => u32::from(*count != 0) * BATCH_WORLDS as u32,
            _ => self.support().count(),
        }
    }

    pub fn get(&self, world: usize) -> i128 {
        match self {
            Counts::Same { count, .. } => i128::from(*count),
            Counts::Few(worlds) => worlds.contains(&(world as u16)).into(),
            Counts::AllBut(worlds) => (!worlds.contains(&(world as u16))).into(),
            Counts::Borrowed(mask) => mask.contains(world).into(),
            Counts::Owned(mask) => mask.contains(world).into(),
            Counts::Sliced(sliced) => sliced.get(world),
        }
    }

    /// Whether the row is known to be in every possible world.
    pub fn is_certain(&self) -> bool {
        matches!(self, Counts::Same { count: 1.., exact: true })
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Counts::Owned(_) => size_of::<Mask>(),
                Counts::Sliced(sliced) => size_of::<Sliced>() + sliced.planes.capacity() * size_of::<Mask>(),
                _ => 0,
            }
    }

    /// The same counts in their smallest form, borrowing nothing. They may outlive evidence, so they are not exact.
    pub fn into_owned(self) -> Counts<'static> {
        match self {
            Counts::Same { count, .. } => Counts::Same { count, exact: false },
            Counts::Sliced(mut sliced) => {
                sliced.normalize();
                match (i64::try_from(sliced.base), &sliced.planes[..]) {
                    (Ok(count), []) => Counts::Same { count, exact: false },
                    (Ok(0), [worlds]) => Counts::indicator(*worlds),
                    _ => Counts::Sliced(sliced),
                }
            }
            Counts::Owned(mask) => Counts::Owned(mask),
            indicator => Counts::indicator(indicator.support()),
        }
    }

    /// The same counts, as exact as they are, borrowing nothing.
    pub fn detach(&self) -> Detached {
        match self {
            &Counts::Same { count, exact } => Detached::Same { count, exact },
            Counts::Sliced(sliced) => Detached::Sliced(sliced.clone()),
            indicator => Detached::Worlds(indicator.support().into()),
        }
    }

    #[inline]
    fn indicator(worlds: Mask) -> Counts<'static> {
        if worlds.is_empty() { Counts::Same { count: 0, exact: false } } else { Counts::Owned(Box::new(worlds)) }
    }

    /// Visits masks and their coefficients, which sum to these counts.
    fn for_each_term(&self, mut visit: impl FnMut(&Mask, i128)) {
        match self {
            Counts::Same { count, .. } => visit(&Mask::ALL, i128::from(*count)),
            Counts::Sliced(sliced) => {
                visit(&Mask::ALL, sliced.base);
                sliced.planes.iter().enumerate().for_each(|(digit, plane)| visit(plane, 1 << digit));
            }
            indicator => visit(&indicator.support(), 1),
        }
    }

    #[inline]
    fn sliced(&mut self) -> &mut Sliced {
        if !matches!(self, Counts::Sliced(_)) {
            *self = Counts::Sliced(Box::new(match self {
                Counts::Same { count, .. } => Sliced { base: i128::from(*count), planes: Vec::new() },
                _ => Sliced { base: 0, planes: vec![self.support()] },
            }));
        }
        let Counts::Sliced(sliced) = self else { unreachable!() };
        sliced
    }
}

impl Weight for Counts<'_> {
    #[inline]
    fn constant(count: i64) -> Self {
        Counts::Same { count, exact: true }
    }

    #[inline]
    fn is_zero(&self) -> bool {
        match self {
            Counts::Same { count, .. } => *count == 0,
            Counts::Sliced(sliced) => sliced.zeros() == Mask::ALL,
            _ => false,
        }
    }

    #[inline]
    fn bits(&self) -> u32 {
        match self {
            Counts::Same { count, .. } => u64::BITS - count.unsigned_abs().leading_zeros(),
            Counts::Sliced(sliced) => {
                (u128::BITS - sliced.base.unsigned_abs().leading_zeros()).max(sliced.planes.len() as u32) + 1
            }
            _ => 1,
        }
    }

    #[inline]
    fn add(&mut self, other: &Self, scale: i128) {
        if let (Counts::Same { count, exact }, Counts::Same { count: more, exact: also }) = (&mut *self, other)
            && let Ok(sum) = i64::try_from(i128::from(*count) + i128::from(*more) * scale)
        {
            (*count, *exact) = (sum, *exact && *also);
            return;
        }
        let sum = self.sliced();
        match other {
            Counts::Same { count, .. } => sum.base += i128::from(*count) * scale,
            Counts::Few(worlds) if scale == 1 => worlds.iter().for_each(|&world| sum.increment(world as usize)),
            Counts::Sliced(other) => {
                sum.base += other.base * scale;
                other.planes.iter().enumerate().for_each(|(digit, plane)| sum.add(plane, scale << digit));
            }
            indicator => sum.add(&indicator.support(), scale),
        }
    }

    /// A list's worlds are counted one by one, which in binary digits would cost a carry each.
    #[inline]
    fn add_all(&mut self, others: &[Self]) {
        let mut listed = (others.len() >= LEAST_TALLIED).then(|| Box::new([0; BATCH_WORLDS]));
        let (mut lists, mut nearly_sure) = (0, 0);
        for other in others {
            let (worlds, step, listed) = match (other, &mut listed) {
                (Counts::Same { count: 0, exact: true }, _) => continue,
                (Counts::Few(worlds), Some(listed)) => (worlds, 1, listed),
                (Counts::AllBut(worlds), Some(listed)) => (worlds, -1, listed),
                _ => {
                    self.add(other, 1);
                    continue;
                }
            };
            worlds.iter().for_each(|&world| listed[world as usize % BATCH_WORLDS] += step);
            (lists, nearly_sure) = (lists + 1, nearly_sure + i32::from(step < 0));
        }
        if let Some(listed) = listed.filter(|_| lists > 0) {
            self.sliced().add_each(&listed.map(|count| (count + nearly_sure) as u32));
        }
    }

    #[inline]
    fn unite(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Counts::Owned(mask), Counts::Few(worlds)) => {
                worlds.iter().for_each(|&world| mask.insert(world as usize % BATCH_WORLDS));
            }
            (Counts::Owned(mask), Counts::AllBut(worlds))
                if worlds.iter().all(|&world| mask.contains(world.into())) =>
            {
                *self = Counts::EVERY_SAMPLE;
            }
            (_, Counts::Same { count: 1.., exact: true }) | (Counts::Same { count: 0, .. }, _) => *self = other.clone(),
            (Counts::Same { .. }, _) => {}
            (Counts::Owned(mask), _) => {
                **mask |= other.support();
                // Once a row is in every world, no later row needs to be read for it.
                if **mask == Mask::ALL {
                    *self = Counts::EVERY_SAMPLE;
                }
            }
            _ => *self = Counts::indicator(self.support() | other.support()),
        }
    }

    #[inline]
    fn times(&self, other: &Self) -> Self {
        match (self, other) {
            (&Counts::Same { count, exact }, &Counts::Same { count: by, exact: also })
                if let Some(count) = count.checked_mul(by) =>
            {
                Counts::Same { count, exact: exact && also }
            }
            (Counts::Same { count: 1, .. }, factor) | (factor, Counts::Same { count: 1, .. }) => factor.clone(),
            (Counts::Same { .. } | Counts::Sliced(_), _) | (_, Counts::Same { .. } | Counts::Sliced(_)) => {
                let mut product = Sliced::default();
                self.for_each_term(|left, a| other.for_each_term(|right, b| product.add(&(*left & *right), a * b)));
                Counts::Sliced(Box::new(product)).into_owned()
            }
            (Counts::Few(worlds), factor) | (factor, Counts::Few(worlds)) => {
                let (support, mut both) = (factor.support(), Mask::NONE);
                let shared = worlds.iter().map(|&world| world as usize).filter(|&world| support.contains(world));
                match shared.inspect(|&world| both.insert(world)).count() == worlds.len() {
                    true => Counts::Few(worlds),
                    false => Counts::indicator(both),
                }
            }
            _ => Counts::indicator(self.support() & other.support()),
        }
    }

    /// Never exact: a row that no sample holds may still be possible.
    fn none(&self) -> Self {
        if self.is_zero() { Counts::EVERY_SAMPLE } else { Counts::indicator(!self.support()) }
    }

    fn any(&self) -> Self {
        match self {
            &Counts::Same { count, exact } => Counts::Same { count: (count != 0).into(), exact },
            Counts::Sliced(_) => Counts::indicator(self.support()),
            indicator => indicator.clone(),
        }
    }

    fn split(weights: &[Self], _: &Control, visit: &mut dyn FnMut(&[i128], Self) -> Result<()>) -> Result<()> {
        let mut classes = vec![Mask::ALL];
        for weight in weights.iter().filter(|weight| !matches!(weight, Counts::Same { .. })) {
            weight.for_each_term(|term, _| refine(&mut classes, term));
        }
        let mut values = vec![0; weights.len()];
        for class in classes {
            let word = class.0.iter().position(|&word| word != 0).expect("no class is empty");
            let world = word * 64 + class.0[word].trailing_zeros() as usize;
            values.iter_mut().zip(weights).for_each(|(value, weight)| *value = weight.get(world));
            let worlds = match class.count() as usize {
                1 => Counts::Few(&WORLDS[world..=world]),
                BATCH_WORLDS => Counts::EVERY_SAMPLE,
                _ => Counts::indicator(class),
            };
            visit(&values, worlds)?;
        }
        Ok(())
    }
}

/// Cuts each class of worlds into those inside `by` and those outside.
fn refine(classes: &mut Vec<Mask>, by: &Mask) {
    if classes.len() == BATCH_WORLDS || by.is_empty() {
        return;
    }
    for index in 0..classes.len() {
        let inside = classes[index] & *by;
        if !inside.is_empty() && inside != classes[index] {
            classes[index] ^= inside;
            classes.push(inside);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::WorldSets;

    fn numbers(counts: &Counts) -> Vec<i128> {
        (0..BATCH_WORLDS).map(|world| counts.get(world)).collect()
    }

    #[test]
    fn every_operation_is_pointwise() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut sets = WorldSets::default();
        for density in [0.005, 0.01, 0.3, 0.5, 0.99, 1.0] {
            let mut mask = Mask::NONE;
            (0..BATCH_WORLDS).filter(|_| random.random_bool(density)).for_each(|world| mask.insert(world));
            sets.push(&mask);
            assert_eq!(sets.get(sets.len() - 1).support(), mask);
            assert_eq!(sets.get(sets.len() - 1).world_count(), mask.count());
        }
        let mut pool: Vec<Counts> = (0..6).map(|index| sets.get(index)).chain([Counts::constant(3)]).collect();
        for count in [1, LEAST_TALLIED, 3000] {
            let terms: Vec<Counts> = (0..count).map(|_| pool[random.random_range(0..pool.len())].clone()).collect();
            let mut sum = Counts::constant(0);
            sum.add_all(&terms);
            assert!((0..BATCH_WORLDS).all(|world| sum.get(world) == terms.iter().map(|term| term.get(world)).sum()));
        }
        for _ in 0..2000 {
            let [a, b] = [(); 2].map(|()| pool[random.random_range(0..pool.len())].clone());
            let scale = random.random_range(-3..4);
            let (mut result, operation) = (a.clone(), random.random_range(0..5));
            let expected = |(a, b): (i128, i128)| [a + scale * b, a * b, (a == 0).into(), (a != 0 || b != 0).into(), a];
            match operation {
                0 => result.add(&b, scale),
                1 => result = a.times(&b),
                2 => result = a.none(),
                3 => {
                    result = a.any();
                    result.unite(&b.any());
                }
                _ => result = result.into_owned(),
            }
            let pairs = numbers(&a).into_iter().zip(numbers(&b));
            assert_eq!(numbers(&result), pairs.map(|pair| expected(pair)[operation]).collect::<Vec<_>>());
            if numbers(&result).iter().all(|count| count.abs() < 1000) {
                pool.push(result);
            }
        }
    }
}
