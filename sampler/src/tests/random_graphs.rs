//! The whole ladder on graphs small enough to enumerate.

use super::*;

#[test]
fn every_proposal_matches_enumeration() {
    for proposal in [Proposal::Auto, Proposal::Gibbs, Proposal::Metropolis] {
        let (mut all, mut flagged) = (Vec::new(), 0);
        for seed in 0..60 {
            let example = Example::random(seed, if seed % 2 == 0 { 0.0 } else { 0.06 });
            let exact = example.enumerate();
            if !exact.is_empty() {
                let sample = example.converge(proposal, 0, 2);
                if sample.converged() { all.extend(errors(&exact, &sample.worlds)) } else { flagged += 1 }
            }
        }
        // Hard factors part some of the graphs into islands.
        assert!(flagged <= if proposal == Proposal::Auto { 0 } else { 12 }, "{proposal:?}: {flagged} flagged");
        assert_binomial(&all);
    }
}

#[test]
fn chains_on_the_core_match_enumeration() {
    let mut all = Vec::new();
    for seed in 0..60 {
        let mut example = Example::random(seed, if seed % 3 == 0 { 0.0 } else { 0.06 });
        let (exact, known) = (example.enumerate(), example.sizes.len());
        example.add_bystanders();
        if !exact.is_empty() {
            let mut samples =
                (seed as u32 % 2..3).map(|effort| example.draw(Options::default(), effort, &[0, 1]).unwrap());
            let mut sample = samples.find(Sample::converged).unwrap();
            assert_ne!(sample.diagnoses[0].method, Method::Exact);
            sample.worlds.iter_mut().for_each(|world| world.truncate(known));
            all.extend(errors(&exact, &sample.worlds));
        }
    }
    assert_binomial(&all);
}

#[test]
fn sharp_graphs_are_right_or_flagged() {
    // In the listed graphs, a block's proposal has its best world in the wrong place.
    let cases = [(76, 10.0)].into_iter().chain([8, 65, 117, 124, 136, 170].map(|seed| (seed, 1000.0)));
    let mut converged = 0;
    for (seed, scale) in cases.chain((0..12).cartesian_product([10.0, 1000.0])) {
        let mut example = Example::scaled(seed, if seed % 2 == 0 { 0.0 } else { 0.06 }, scale);
        let (exact, known) = (example.enumerate(), example.sizes.len());
        example.add_bystanders();
        let Some(sample) = example.draw(Options::default(), 0, &[0]).ok().filter(Sample::converged) else { continue };
        for variable in 0..known {
            let truth: f64 = exact.iter().filter(|world| world.0[variable] == 0).map(|world| world.1).sum();
            assert!((sample.share(|world| world[variable] == 0) - truth).abs() < 0.07, "seed {seed}, scale {scale}");
        }
        converged += 1;
    }
    assert!(converged >= 12, "{converged} converged");
}

#[test]
fn impossibility_is_proved_by_the_factors_that_it_names() {
    let mut refused = 0;
    for seed in 0..150 {
        let example = Example::random(seed, 0.22);
        let (graph, possible) = (example.graph(), !example.enumerate().is_empty());
        assert_eq!(example.draw(Options::default(), 0, &[0]).is_ok(), possible, "seed {seed}");
        match check(&graph, &|| false) {
            Ok(()) => assert!(possible, "seed {seed}"),
            Err(Failure::Impossible { factors, .. }) => {
                let culprits = Graph { factors: factors.iter().map(|&x| graph.factors[x]).collect(), ..graph.clone() };
                assert!(combinations(&graph.sizes).all(|world| culprits.log_weight(&world) == NEVER), "seed {seed}");
                refused += 1;
            }
            Err(failure) => panic!("seed {seed}: {failure:?}"),
        }
    }
    assert!((20..130).contains(&refused), "{refused} refused");
}

#[test]
fn likeliest_is_the_heaviest_world() {
    for seed in 0..40 {
        let example = Example::random(seed, 0.03);
        let graph = example.graph();
        if let Some((best, _)) = example.enumerate().into_iter().max_by(|a, b| a.1.total_cmp(&b.1)) {
            let found = likeliest(&graph, seed, &|| false).unwrap();
            assert!((graph.log_weight(&found) - graph.log_weight(&best)).abs() < 1e-9, "seed {seed}");
        }
    }
}

#[test]
fn a_batch_does_not_depend_on_its_company() {
    let (small, large) = (Example::random(2, 0.0), sticky::two_modes_as_tally());
    for (example, proposal) in [(&small, Proposal::Auto), (&small, Proposal::Gibbs), (&large, Proposal::Auto)] {
        let options = Options { proposal, ..Options::default() };
        let (alone, together) = (example.draw(options, 0, &[5]).unwrap(), example.draw(options, 0, &[3, 5]).unwrap());
        assert_eq!(alone.worlds, together.worlds[BATCH_WORLDS..]);
        assert_eq!(alone.diagnoses[0], together.diagnoses[1]);
        assert_ne!(alone.worlds, together.worlds[..BATCH_WORLDS]);
    }
}

#[test]
fn any_number_of_chains_fills_the_batch() {
    let example = Example::random(4, 0.0);
    let exact = example.enumerate();
    for chains in [1, 3, 16, 40, 5000] {
        let options =
            Options { proposal: Proposal::Gibbs, chains: Some(chains), thinning: Some(200), burn_in: Some(500) };
        let sample = example.draw(options, 0, &[0]).unwrap();
        assert_eq!((sample.diagnoses[0].chains, sample.diagnoses[0].thinning), (chains.min(1024), 200));
        assert!(
            sample.converged() && errors(&exact, &sample.worlds).iter().all(|&error| error < 4.5),
            "{chains} chains"
        );
    }
}

#[test]
fn too_little_thinning_is_reported() {
    let options = Options { proposal: Proposal::Metropolis, thinning: Some(1), ..Options::default() };
    let diagnosis = Example::random(4, 0.0).draw(options, 0, &[0]).unwrap().diagnoses[0];
    assert!(diagnosis.effective_worlds < 100.0 && !diagnosis.improvable, "{diagnosis:?}");
}

#[test]
fn extreme_weights_cancel_exactly() {
    let mut example = Example::new(3, 2);
    example.table(&[0], |x| 1000.0 * f64::from(x[0]));
    example.table(&[2], |x| -999.0 * f64::from(x[0]));
    for pair in [[0, 1], [1, 2]] {
        example.table(&pair, |x| if x[0] == x[1] { 1000.0 } else { -1000.0 });
    }
    example.converge(Proposal::Auto, 0, 4).assert_near(1.0 / (1.0 + (-1f64).exp()), |world| world == [1, 1, 1]);
}

#[test]
fn a_thousand_values_are_drawn_evenly() {
    let mut example = Example::new(2, 1000);
    example.table(&[0, 1], |x| if x[0] == x[1] { 999f64.ln() } else { 0.0 });
    let sample = example.converge(Proposal::Auto, 0, 4);
    sample.assert_near(0.5, |world| world[0] == world[1]);
    sample.assert_near(0.3, |world| world[0] >= 700);
}

#[test]
fn stop_is_obeyed() {
    for example in [Example::random(0, 0.0), sticky::two_modes_as_tally()] {
        let request = Request { options: Options::default(), seed: 0, effort: 3, batches: &[0], stop: &|| true };
        assert_eq!(draw(&example.graph(), &request, &mut |_, _, _, _| {}), Err(Failure::Stopped));
    }
}
