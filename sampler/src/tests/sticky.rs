//! Graphs too large to eliminate, with modes far apart.

use super::*;

const TWO_MODES: f64 = 0.858;

fn agreeing(reward: f64) -> impl Fn(&[u32]) -> f64 {
    move |pair| if pair[0] == pair[1] { reward } else { 0.0 }
}

fn biased(variables: u32, bias: f64) -> Example {
    let mut example = Example::new(variables as usize, 2);
    (0..variables).for_each(|variable| example.table(&[variable], |x| bias * f64::from(x[0])));
    example
}

pub fn two_modes_as_tally() -> Example {
    let mut example = biased(60, 0.03);
    example.tally(&(0..60).collect_vec(), |a, b| agreeing(0.5)(&[a, b]));
    example
}

#[test]
fn two_modes_get_their_weights() {
    let mut pairs = biased(60, 0.03);
    (0..60).array_combinations().for_each(|pair: [u32; 2]| pairs.table(&pair, agreeing(0.5)));
    let mut count = biased(60, 0.03);
    count.count(&(0..60).collect_vec(), |ones| -0.5 * (ones * (60 - ones)) as f64);
    for example in [two_modes_as_tally(), pairs, count] {
        example.converge(Proposal::Auto, 3, 1).assert_near(TWO_MODES, |world| world[0] == 1);
        assert!(!example.converge(Proposal::Gibbs, 0, 1).diagnoses[0].agree);
        assert_eq!(likeliest(&example.graph(), 0, &|| false), Ok(vec![1; 60]));
    }
}

#[test]
fn a_name_of_two_words_changes_as_one() {
    // Values are outside, then first and later words of two kinds. Only one mention leans, to the second kind.
    let (mentions, kind) = (300, |value: u32| value.div_ceil(2));
    let mut example = Example::new(2 * mentions as usize, 5);
    for first in 0..mentions {
        example.table(&[first, first + mentions], |x| if x[0] % 2 == 1 && x[1] == x[0] + 1 { 8.0 } else { 0.0 });
    }
    for word in [0..mentions, mentions..2 * mentions] {
        example.tally(&word.collect_vec(), |a, b| agreeing(0.5)(&[kind(a), kind(b)]));
    }
    example.table(&[0], |x| if kind(x[0]) == 2 { 3f64.ln() } else { 0.0 });
    let sample = example.converge(Proposal::Auto, 0, 2);
    assert_eq!(sample.diagnoses[0].method, Method::Blocks);
    sample.assert_near(0.75, |world| kind(world[450]) == 2);
}

#[test]
fn a_cold_lattice_visits_both_phases() {
    let side = 32;
    let mut example = Example::new((side * side) as usize, 2);
    for site in 0..side * side {
        example.table(&[site, site / side * side + (site + 1) % side], agreeing(1.5));
        example.table(&[site, (site + side) % (side * side)], agreeing(1.5));
    }
    example.table(&[0], |x| 3f64.ln() * f64::from(x[0]));
    example.converge(Proposal::Auto, 1, 1).assert_near(0.75, |world| world[0] == 1);
}
