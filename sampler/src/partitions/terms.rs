//! Tables of several variables, and how they move the *fields*: the log weight of each value of each variable, given all
//! the others.

use foldhash::HashMap;

use super::adjacency::owners;
use crate::field::Scope;
use crate::ragged::Ragged;

pub(super) struct Term<'a> {
    pub scope: Scope,
    pub weights: &'a [f64],
}

/// A term of two variables, as one of them bears on the other. Most terms are such, and moves spend their time here.
#[derive(Clone, Copy)]
struct Pull {
    /// Where the other's field begins, and its length.
    field: u32,
    size: u32,
    /// Where the weights begin, in a row for each of its own values.
    rows: u32,
}

pub(super) struct Terms<'a> {
    pulls: Ragged<Pull>,
    rows: Vec<f64>,
    /// Those of more than two variables, and each variable's.
    wide: Vec<Term<'a>>,
    wide_of: Ragged<u32>,
    penalty: f64,
    /// The fields where every variable is 0, and the log weight of the priors and terms there.
    pub first_fields: Ragged<f64>,
    pub first_score: f64,
}

impl<'a> Terms<'a> {
    pub fn new(mut terms: Vec<Term<'a>>, priors: &Ragged<f64>, penalty: f64) -> Terms<'a> {
        let firsts = priors.rows().chain(terms.iter().map(|term| term.weights)).filter_map(<[f64]>::first);
        let first_score = firsts.map(|weight| weight.max(penalty)).sum();
        let (count, mut first_fields) = (priors.len() as usize, priors.clone());
        let zeros = vec![0; count];
        terms.iter().for_each(|term| term.spread(&mut first_fields, &zeros, None, 1.0, penalty));

        let (mut pulls, mut rows, mut known) = (Vec::new(), Vec::new(), HashMap::default());
        for Term { scope, weights } in terms.extract_if(.., |term| term.scope.len() == 2) {
            let sizes = [0, 1].map(|axis| priors[scope[axis]].len());
            let strides = [sizes[1], 1];
            for (own, other) in [(0, 1), (1, 0)] {
                let start = *known.entry((weights.as_ptr(), own)).or_insert_with(|| {
                    let entry = |at: usize| at / sizes[other] * strides[own] + at % sizes[other] * strides[other];
                    rows.extend((0..weights.len()).map(|at| weights[entry(at)].max(penalty)));
                    rows.len() - weights.len()
                });
                let field = priors.start(scope[other]) as u32;
                pulls.push((scope[own], Pull { field, size: sizes[other] as u32, rows: start as u32 }));
            }
        }
        let (pulls, wide_of) = (Ragged::grouped(count, pulls), owners(count, terms.iter().map(|it| &it.scope[..])));
        Terms { pulls, rows, wide: terms, wide_of, penalty, first_fields, first_score }
    }

    /// How many hold this variable.
    pub fn degree(&self, variable: u32) -> usize {
        self.pulls[variable].len() + self.wide_of[variable].len()
    }

    /// Gives a variable a value, and the others' fields follow.
    #[inline]
    pub fn set(&self, fields: &mut Ragged<f64>, values: &mut [u32], variable: u32, value: u32) {
        let old = values[variable as usize];
        for &Pull { field, size, rows } in &self.pulls[variable] {
            let row = |value: u32| &self.rows[(rows + value * size) as usize..][..size as usize];
            let changes = std::iter::zip(row(value), row(old)).map(|(new, old)| new - old);
            fields.items[field as usize..].iter_mut().zip(changes).for_each(|(sum, change)| *sum += change);
        }
        for (value, sign) in [(old, -1.0), (value, 1.0)] {
            values[variable as usize] = value;
            for &term in &self.wide_of[variable] {
                self.wide[term as usize].spread(fields, values, Some(variable), sign, self.penalty);
            }
        }
    }
}

impl Term<'_> {
    /// Adds `sign` times its pull to the field of each of its variables but one.
    fn spread(&self, fields: &mut Ragged<f64>, values: &[u32], except: Option<u32>, sign: f64, penalty: f64) {
        let entry = self.scope.iter().fold(0, |entry, &it| entry * fields[it].len() + values[it as usize] as usize);
        let mut stride = 1;
        for &variable in self.scope.iter().rev() {
            let field = &mut fields[variable];
            if Some(variable) != except {
                let slice = self.weights[entry - values[variable as usize] as usize * stride..].iter().step_by(stride);
                field.iter_mut().zip(slice).for_each(|(sum, weight)| *sum += sign * weight.max(penalty));
            }
            stride *= field.len();
        }
    }
}
