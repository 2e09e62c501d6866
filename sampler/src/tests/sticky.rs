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
fn a_name_of_several_words_changes_as_one() {
    // Values are outside, then first and later words of two kinds. Only one mention leans, to the second kind.
    let kind = |value: u32| value.div_ceil(2);
    for (words, mentions) in [(2, 300), (20, 8)] {
        let mut example = Example::new((words * mentions) as usize, 5);
        for word in 0..words {
            example.tally(&(word * mentions..(word + 1) * mentions).collect_vec(), |a, b| {
                agreeing(0.5)(&[kind(a), kind(b)])
            });
        }
        for later in mentions..words * mentions {
            example.table(&[later - mentions, later], |x| if x[0] > 0 && x[1] == 2 * kind(x[0]) { 12.0 } else { 0.0 });
        }
        example.table(&[0], |x| if kind(x[0]) == 2 { 3f64.ln() } else { 0.0 });
        let sample = example.converge(Proposal::Auto, 0, 2);
        assert_eq!(sample.diagnoses[0].method, Method::Joint);
        sample.assert_near(0.75, |world| kind(world[mentions as usize + 1]) == 2);
    }
}

#[test]
fn many_short_chains_do_not_hide_their_start() {
    let options = Options { proposal: Proposal::Gibbs, chains: Some(1024), thinning: Some(60), burn_in: Some(0) };
    assert!(!two_modes_as_tally().draw(options, 0, &[0]).unwrap().converged());
}

#[test]
fn chains_on_spin_glasses_are_as_good_as_exact_draws() {
    let (side, mut errors) = (8, Vec::new());
    for seed in 0..24 {
        let (random, mut example) = (&mut Random::new(seed, Stream::Search), biased(side * side, 0.3));
        for (site, step) in
            (0..side * side).cartesian_product([1, side]).filter(|(site, step)| site + step < side * side)
        {
            example.table(&[site, site + step], agreeing(16.0 * (random.uniform() - 0.5)));
        }
        let exact = example.converge(Proposal::Auto, 0, 16);
        // A tally of zeros changes nothing, but bars elimination.
        example.tally(&(0..side * side).collect_vec(), |_, _| 0.0);
        let sampled = example.converge(Proposal::Auto, 3, 1);
        assert!(
            exact.diagnoses[0].method == Method::Exact
                && sampled.diagnoses[0].method != Method::Exact
                && sampled.converged()
        );
        for site in 0..(side * side) as usize {
            let [truth, share] = [&exact, &sampled].map(|sample| sample.share(|world| world[site] == 1));
            let variance = truth * (1.0 - truth) * (1.0 / 1024.0 + 1.0 / 16384.0);
            errors.extend((0.03..0.97).contains(&truth).then(|| (share - truth).abs() / variance.sqrt()));
        }
    }
    assert_binomial(&errors);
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
