//! Functions of one integer that are constant but for a few listed arguments.

use std::ops::{Add, Sub};

use itertools::Itertools;

use super::Interval;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Cases<T> {
    /// Sorted by argument.
    pub listed: Vec<(i128, T)>,
    pub otherwise: T,
}

impl<T: Copy + PartialEq> Cases<T> {
    #[inline]
    pub fn at(&self, argument: i128) -> T {
        // Cases are mostly consecutive.
        let guess = self.listed.first().and_then(|first| self.listed.get(argument.wrapping_sub(first.0) as usize));
        match guess {
            Some(&(case, result)) if case == argument => result,
            _ => self
                .listed
                .binary_search_by_key(&argument, |case| case.0)
                .map_or(self.otherwise, |at| self.listed[at].1),
        }
    }

    pub fn map<U>(&self, function: impl Fn(T) -> U) -> Cases<U> {
        let listed = self.listed.iter().map(|&(argument, result)| (argument, function(result))).collect();
        Cases { listed, otherwise: function(self.otherwise) }
    }

    /// The cases in an interval, and whether they leave some of it unlisted.
    fn slice(&self, (low, high): Interval) -> (&[(i128, T)], bool) {
        let listed = &self.listed[self.listed.partition_point(|case| case.0 < low)..];
        let listed = &listed[..listed.partition_point(|case| case.0 <= high)];
        (listed, listed.len() as i128 <= high.saturating_sub(low))
    }

    /// The results for the arguments in an interval.
    pub fn within(&self, interval: Interval) -> impl Iterator<Item = T> {
        let (listed, gaps) = self.slice(interval);
        gaps.then_some(self.otherwise).into_iter().chain(listed.iter().map(|case| case.1))
    }

    /// The same function on an interval, with no needless case.
    pub fn restricted(&self, interval: Interval) -> Cases<T> {
        let otherwise = self.within(interval).next().unwrap_or(self.otherwise);
        Cases { listed: self.slice(interval).0.iter().copied().filter(|case| case.1 != otherwise).collect(), otherwise }
    }

    /// The only argument in an interval whose result passes a test, if there is just one.
    pub fn only(&self, interval: Interval, test: impl Fn(T) -> bool) -> Option<i128> {
        let (listed, gaps) = self.slice(interval);
        let unlisted = (interval.0..=interval.1).filter(|x| listed.binary_search_by_key(x, |case| case.0).is_err());
        let unlisted = unlisted.take(if gaps && test(self.otherwise) { 2 } else { 0 });
        listed.iter().filter(|case| test(case.1)).map(|case| case.0).chain(unlisted).exactly_one().ok()
    }
}

impl<T: Copy + Default + Add<Output = T> + Sub<Output = T>> Cases<T> {
    pub fn sum<'a>(terms: impl Iterator<Item = &'a Cases<T>>) -> Cases<T>
    where
        T: 'a,
    {
        let (mut otherwise, mut differences) = (T::default(), Vec::new());
        for term in terms {
            otherwise = otherwise + term.otherwise;
            differences.extend(term.listed.iter().map(|&(argument, result)| (argument, result - term.otherwise)));
        }
        differences.sort_by_key(|case| case.0);
        let total = |run: &[(i128, T)]| (run[0].0, run.iter().fold(otherwise, |sum, case| sum + case.1));
        Cases { listed: differences.chunk_by(|a, b| a.0 == b.0).map(total).collect(), otherwise }
    }
}

impl Cases<i128> {
    pub fn times(&self, other: &Cases<i128>) -> Cases<i128> {
        let arguments = self.listed.iter().merge(&other.listed).map(|case| case.0).dedup();
        let listed = arguments.map(|x| (x, self.at(x).wrapping_mul(other.at(x)))).collect();
        Cases { listed, otherwise: self.otherwise.wrapping_mul(other.otherwise) }
    }
}
