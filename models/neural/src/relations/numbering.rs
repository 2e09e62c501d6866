//! Which number each relation gets. No loss depends on that, so it is chosen to agree with what is known.

use itertools::Itertools;

/// For each number, the classifier's output that should have it. `probabilities` has a row for each input. Each list of
/// `votes` pairs inputs with numbers, and settles what the lists before it leave open, the largest overlap first.
pub fn outputs(probabilities: &[Vec<f32>], votes: &[&[(u32, u32)]]) -> Vec<u32> {
    let relations = probabilities[0].len();
    let (mut outputs, mut is_taken) = (vec![None; relations], vec![false; relations]);
    for votes in votes {
        let mut overlaps = vec![0.0; relations * relations];
        for &(row, number) in *votes {
            let of_number = &mut overlaps[number as usize * relations..];
            of_number.iter_mut().zip(&probabilities[row as usize]).for_each(|(sum, probability)| *sum += probability);
        }
        let overlapping = (0..overlaps.len()).filter(|&pair| overlaps[pair] > 0.0);
        for pair in overlapping.sorted_by(|&a, &b| overlaps[b].total_cmp(&overlaps[a])) {
            let (number, output) = (pair / relations, pair % relations);
            if outputs[number].is_none() && !is_taken[output] {
                (outputs[number], is_taken[output]) = (Some(output), true);
            }
        }
    }
    let mut rest = is_taken.iter().positions(|is_taken| !is_taken);
    outputs.into_iter().filter_map(|output| output.or_else(|| rest.next())).map(|output| output as u32).collect()
}
