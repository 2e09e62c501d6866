//! Trade against enumeration.

use std::collections::BTreeMap;

use itertools::Itertools;

use marginalia_base::BATCH_WORLDS;

use super::*;
use crate::Options;
use crate::tests::{Example, assert_binomial, errors};

/// All the variables that have as many values as the first, with a shared tilt of this spread.
fn calibrated(example: &Example, spread: f64, change: impl Fn(&mut Calibration)) -> [Calibrated; 1] {
    let values = example.sizes[0];
    let mut calibration = Calibration::neutral(3, values as usize);
    calibration.loadings = (0..values).map(|value| vec![(value, spread)]).collect();
    change(&mut calibration);
    let alike = example.sizes.iter().take_while(|&&size| size == values).count() as u32;
    [Calibrated { variables: 0..alike, calibration: calibration.into(), groups: SmallVec::new() }]
}

fn worlds(example: &Example, calibrated: &[Calibrated], error: ModelError, batches: u32) -> Vec<Vec<u32>> {
    let batches = (0..batches).collect_vec();
    let mut worlds = vec![vec![u32::MAX; example.sizes.len()]; batches.len() * BATCH_WORLDS];
    let request = Request { options: Options::default(), seed: 7, effort: 0, batches: &batches, stop: &|| false };
    let mut tilts = batches.iter().map(|&batch| Tilts::new(error, 11, batch)).collect_vec();
    draw(crate::draw, &example.graph(), calibrated, &request, &mut tilts, &mut |batch, variable, value, mask| {
        mask.for_each(|world| {
            let former = std::mem::replace(&mut worlds[batch * BATCH_WORLDS + world][variable as usize], value);
            assert_eq!(former, u32::MAX, "two values in one world");
        })
    })
    .unwrap();
    worlds
}

fn possible_examples() -> impl Iterator<Item = Example> {
    (0..40).map(|seed| Example::random(seed, 0.1)).filter(|example| !example.enumerate().is_empty())
}

#[test]
fn trade_without_tilts_leaves_the_distribution_of_worlds() {
    let traded = |example: Example| {
        errors(&example.enumerate(), &worlds(&example, &calibrated(&example, 0.0, |_| ()), ModelError::On, 4))
    };
    assert_binomial(&possible_examples().flat_map(traded).collect_vec());
}

#[test]
fn each_factor_sees_the_same_combinations_after_trade() {
    for example in possible_examples() {
        let calibrated = calibrated(&example, 2.0, |_| ());
        let [before, after] = [ModelError::Corrected, ModelError::On].map(|it| worlds(&example, &calibrated, it, 1));
        for factor in example.graph().factors {
            let seen = |worlds: &[Vec<u32>]| -> BTreeMap<Vec<u32>, usize> {
                let of_factor =
                    |world: &Vec<u32>| factor.variables().iter().map(|&at| world[at as usize]).collect_vec();
                worlds.iter().map(of_factor).counts().into_iter().collect()
            };
            assert_eq!(seen(&before), seen(&after));
        }
    }
}

#[test]
fn a_partition_keeps_its_corrected_distribution_under_any_tilt() {
    let together = crate::Table::new(vec![2], vec![0.0, 0.7]);
    let factors = vec![
        Factor::Partition { variables: &[0, 1, 2], links: None },
        Factor::Pair { variables: &[0, 2], table: &together },
    ];
    let (graph, batches) = (Graph { sizes: vec![1; 3], factors }, (0..16).collect_vec());
    let (sharpness, bias) = (0.5, -0.6);
    let calibration = Calibration { sharpness, biases: vec![0.0, bias], ..Calibration::of_members(3, 6.0) }.into();
    let calibrated = [Calibrated { variables: 0..3, calibration, groups: SmallVec::new() }];
    let request = Request { options: Options::default(), seed: 7, effort: 0, batches: &batches, stop: &|| false };
    let mut tilts = batches.iter().map(|&batch| Tilts::new(ModelError::On, 11, batch)).collect_vec();
    let mut worlds = vec![vec![0; 3]; batches.len() * BATCH_WORLDS];
    draw(crate::draw, &graph, &calibrated, &request, &mut tilts, &mut |batch, variable, value, mask| {
        mask.for_each(|world| worlds[batch * BATCH_WORLDS + world][variable as usize] = value)
    })
    .unwrap();
    let weight =
        |world: &[u32]| (sharpness * graph.log_weight(world) + bias * world.iter().unique().count() as f64).exp();
    let counts = worlds.iter().counts();
    let total: f64 = counts.keys().map(|world| weight(world)).sum();
    assert_eq!(counts.len(), 5);
    for (world, count) in counts {
        let (share, exact) = (count as f64 / worlds.len() as f64, weight(world) / total);
        assert!((share - exact).abs() < 0.012, "{world:?}: {share}");
    }
}

#[test]
fn a_correction_is_a_power_and_a_bias() {
    let (sharpness, bias) = (0.5, 0.8);
    let weight = |link: u32, values: &[u32]| f64::from((link + 2 * values[0] + values[1] * values[0]) % 4) - 1.5;
    let (mut plain, mut corrected) = (Example::new(7, 3), Example::new(7, 3));
    for link in 0..7 {
        let variables = [link, (link + 1) % 7];
        plain.table(&variables, |values| weight(link, values));
        corrected.table(&variables, |values| sharpness * weight(link, values));
        corrected.table(&[link], |values| if values[0] == 2 { bias } else { 0.0 });
    }
    let calibrated = calibrated(&plain, 0.0, |it| (it.sharpness, it.biases[2]) = (sharpness, bias));
    let errors = errors(&corrected.enumerate(), &worlds(&plain, &calibrated, ModelError::On, 16));
    assert!(errors.iter().all(|&error| error < 4.0), "{errors:?}");
}

#[test]
fn a_shared_tilt_makes_variables_err_together() {
    let mut example = Example::new(400, 2);
    (0..400).for_each(|variable| example.table(&[variable], |_| 0.0));
    // The log odds of a 1 have the spread 0.2 √2, and a fair coin follows its log odds by a quarter.
    let (worlds, tilted) =
        (worlds(&example, &calibrated(&example, 0.2, |_| ()), ModelError::On, 4), 400.0 * 0.2 * 2f64.sqrt() / 4.0);
    let ones = worlds.iter().map(|world| f64::from(world.iter().sum::<u32>()));
    let deviation = (ones.map(|ones| (ones - 200.0).powi(2)).sum::<f64>() / worlds.len() as f64).sqrt();
    assert!((deviation / f64::hypot(tilted, 10.0) - 1.0).abs() < 0.15, "{deviation}");
}
