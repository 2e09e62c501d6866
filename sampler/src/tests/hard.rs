//! Hard constraints that single-site moves cannot cross.

use super::*;

fn exactly(count: i128, among: u32) -> Example {
    let mut example = Example::new(among as usize, 2);
    example.count(&(0..among).collect_vec(), |ones| if ones == count { 0.0 } else { NEVER });
    example.table(&[0], |x| 3f64.ln() * f64::from(x[0]));
    example
}

#[test]
fn an_exact_count_is_eliminated_or_mixes() {
    for ((count, among), method) in [(3, 100), (100, 200)].into_iter().cartesian_product([Method::Exact, Method::Joint])
    {
        let mut example = exactly(count, among);
        if method == Method::Joint {
            // With the count fixed, this weighs all worlds alike, but it bars elimination.
            example.tally(&(0..among).collect_vec(), |a, b| 0.01 * f64::from(a == b));
        }
        let sample = example.converge(Proposal::Auto, 1, 1);
        assert_eq!(sample.diagnoses[0].method, method);
        assert_eq!(sample.share(|world| i128::from(world.iter().sum::<u32>()) == count), 1.0);
        let odds = 3.0 * count as f64 / (f64::from(among) - count as f64);
        sample.assert_near(odds / (1.0 + odds), |world| world[0] == 1);
    }
}

#[test]
fn partial_sums_match_enumeration() {
    let mut all = Vec::new();
    for seed in 0..20 {
        let (random, mut example) = (&mut Random::new(seed, Stream::Search), Example::new(9, 3));
        (1..9).for_each(|next| example.table(&[next - 1, next], |_| random.uniform()));
        // Runs of equal weights make partial sums merge.
        let weights = [(); 5].map(|()| [NEVER, 0.0, 0.0, 2.0][random.below(4)]);
        example.count(&(0..9).collect_vec(), |ones| if ones == 2 { 1.0 } else { weights[ones as usize / 2] });
        all.extend(errors(&example.enumerate(), &example.converge(Proposal::Auto, 0, 2).worlds));
    }
    assert_binomial(&all);
}

#[test]
fn a_permutation_mixes() {
    let mut example = Example::new(12, 12);
    example.tally(&(0..12).collect_vec(), |a, b| if a == b { NEVER } else { 0.0 });
    example.table(&[3], |x| if x[0] == 5 { 11f64.ln() } else { 0.0 });
    let sample = example.converge(Proposal::Auto, 1, 1);
    assert_eq!(sample.share(|world| world.iter().all_unique()), 1.0);
    sample.assert_near(0.5, |world| world[3] == 5);
}

#[test]
fn single_site_chains_on_islands_are_flagged() {
    // One island is a single world, as heavy as the 2^30 of the other.
    let mut lopsided = Example::new(32, 2);
    lopsided.table(&[0, 1], |x| [0.0, NEVER, NEVER, 30.0 * 2f64.ln()][(2 * x[0] + x[1]) as usize]);
    (2..32).for_each(|other| lopsided.table(&[0, other], |x| if x == [1, 1] { NEVER } else { 0.0 }));
    lopsided.converge(Proposal::Auto, 0, 1).assert_near(0.5, |world| world[0] == 1);
    for example in [lopsided, exactly(3, 20)] {
        for proposal in [Proposal::Gibbs, Proposal::Metropolis] {
            for chains in [None, Some(1)] {
                let sample = example.draw(Options { proposal, chains, ..Options::default() }, 0, &[0]).unwrap();
                assert!(!sample.diagnoses[0].agree, "{proposal:?}");
            }
        }
    }
}

#[test]
fn a_contradiction_names_only_its_own_factors() {
    let mut example = Example::new(500, 2);
    (1..500).for_each(|next| example.table(&[next - 1, next], |x| if x == [1, 1] { NEVER } else { 0.0 }));
    example.table(&[200], |x| if x[0] == 0 { NEVER } else { 0.0 });
    example.table(&[201], |x| if x[0] == 0 { NEVER } else { 0.0 });
    let failure = Failure::Impossible { variables: vec![200, 201], factors: vec![200, 499, 500] };
    assert_eq!(check(&example.graph(), &|| false), Err(failure.clone()));
    assert_eq!(example.draw(Options::default(), 0, &[0]), Err(failure));
}

#[test]
fn a_search_that_gives_up_proves_nothing() {
    let mut pigeons = Example::new(20, 19);
    pigeons.tally(&(0..20).collect_vec(), |a, b| if a == b { NEVER } else { 0.0 });
    assert!(matches!(check(&pigeons.graph(), &|| false), Err(Failure::NotFound { factors, .. }) if factors == [0]));
}

#[test]
fn a_draft_is_exact_for_a_tree_and_else_possible_and_flagged() {
    let request = Request { options: Options::default(), seed: 7, effort: 0, batches: &[0], stop: &|| false };
    let mut path = Example::new(50, 2);
    (1..50).for_each(|next| path.table(&[next - 1, next], |x| if x == [1, 1] { NEVER } else { 0.0 }));
    assert_eq!(path.sample(draft, &request), path.sample(draw, &request));

    let mut pairs = Example::new(30, 30);
    let at_most_two = Table::new(vec![31], (0..=30).map(|size| if size > 2 { NEVER } else { 0.0 }).collect());
    pairs.parts.extend([Part::Partition, Part::Census(at_most_two)].map(|part| ((0..30).collect(), part)));
    for example in [exactly(3, 100), pairs] {
        let (sample, graph) = (example.sample(draft, &request).unwrap(), example.graph());
        assert!(!sample.converged() && sample.worlds.iter().all(|world| graph.log_weight(world) > NEVER));
        assert!(sample.worlds.iter().unique().count() > 8);
    }
}
