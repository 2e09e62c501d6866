use candle_core::{DType, Device, Tensor};
use marginalia_base::Control;
use rand::SeedableRng;

use super::batch::Minibatch;
use super::classifier::Features;
use super::loss::{self, number};
use super::parameters::{Adam, Parameters, Random, Tape, draw};
use super::{Classifier, Corpus, Inputs, Options, Sentence, nearest, prototypes};
use crate::Classifiers;

const OPTIONS: Options = Options {
    relations: 3,
    word_vectors: None,
    skewness: 0.3,
    distance: 0.7,
    negatives: 2,
    dimensions: 4,
    epochs: None,
    seed: 0,
};
const ENTITIES: [[u32; 2]; 4] = [[0, 1], [1, 2], [3, 0], [0, 1]];

fn matrix<const N: usize>(rows: &[[f64; N]]) -> Tensor {
    Tensor::from_slice(rows.as_flattened(), (rows.len(), N), &Device::Cpu).unwrap()
}

#[test]
fn the_losses_of_a_case_worked_by_hand() {
    let parameters = [
        ("entities", matrix(&[[1.0, 0.0], [0.0, 2.0], [1.0, 1.0]])),
        ("entity_bias", matrix(&[[0.5], [-1.0], [0.25]])),
        ("head_preference", matrix(&[[4.0, 0.0], [0.0, -4.0]])),
        ("tail_preference", matrix(&[[0.0, 2.0], [4.0, 0.0]])),
        ("interaction", matrix(&[[0.0, 4.0, 0.0, 0.0], [0.0, 0.0, -4.0, 0.0]])),
    ];
    let parameters: Parameters = parameters.map(|(name, matrix)| (name.to_owned(), matrix)).into();
    // Under (1/4, 3/4), a = (1, -3), b = (3, 1/2) and C = ((0, 1), (-3, 0)). So the true pair, entities 0 and 1, scores
    // 1 + 1 + 2 = 4. With entity 2 as its head it scores -2 + 1 + 2 = 1, and as its tail 1 + 3.5 + 1 = 5.5.
    let minus_log_sigmoid = |x: f64| (-x).exp().ln_1p();
    let by_hand = [4.0 + 0.5, 4.0 - 1.0, -(1.0 + 0.25), -(5.5 + 0.25)].map(minus_log_sigmoid).iter().sum::<f64>() / 4.0;
    let prediction =
        loss::entity_prediction(&mut Tape::new(&parameters), &matrix(&[[0.25, 0.75]]), [vec![0, 2], vec![1, 2]]);

    // The entropies are ln 2 and 0, and the mean prediction is (3/4, 1/4).
    let predictions = matrix(&[[0.5, 0.5], [1.0, 0.0]]);
    let cases = [
        (prediction, by_hand),
        (loss::skewness(&predictions), 2f64.ln() / 2.0),
        (loss::distance(&predictions), 0.75 * 1.5f64.ln() + 0.25 * 0.5f64.ln()),
    ];
    for (computed, by_hand) in cases {
        let computed = number(&computed.unwrap()).unwrap();
        assert!((computed - by_hand).abs() < 1e-9, "{computed}, and by hand {by_hand}");
    }
}

/// Along a random direction in each parameter, the whole loss changes as its gradient says.
fn check_gradients(mut parameters: Parameters, features: &Features, random: &mut Random) {
    const STEP: f64 = 1e-7;
    parameters.extend(loss::start_predictor(4, OPTIONS.relations, OPTIONS.dimensions, random).unwrap());
    parameters.values_mut().for_each(|matrix| *matrix = matrix.to_dtype(DType::F64).unwrap());
    let batch = Minibatch::draw(&[0, 1, 2, 3], &ENTITIES, &[(1, 2)], OPTIONS.negatives, random);
    let loss = |tape: &mut Tape| batch.loss(tape, features, [OPTIONS.skewness, OPTIONS.distance]).unwrap().0;
    let mut tape = Tape::new(&parameters);
    let gradients = loss(&mut tape).backward().unwrap();
    assert_eq!(tape.reads.len(), parameters.len());
    for read in &tape.reads {
        let (rows, columns) = parameters[&read.name].dims2().unwrap();
        let direction = draw(rows, columns, 1.0, random).unwrap().to_dtype(DType::F64).unwrap();
        let moved = |step: f64| {
            let mut moved = parameters.clone();
            moved.insert(read.name.clone(), (&parameters[&read.name] + &direction * step).unwrap());
            number(&loss(&mut Tape::new(&moved))).unwrap()
        };
        let measured = (moved(STEP) - moved(-STEP)) / (2.0 * STEP);
        let along = read.rows.as_ref().map_or(direction.clone(), |rows| direction.index_select(rows, 0).unwrap());
        let derived = number(&(gradients.get(&read.variable).unwrap() * along).unwrap().sum_all().unwrap()).unwrap();
        assert!(derived != 0.0 && (derived / measured - 1.0).abs() < 1e-4, "{}: {derived} and {measured}", read.name);
    }
}

#[test]
fn gradients_agree_with_finite_differences() {
    let random = &mut Random::seed_from_u64(1);
    let parts = [["", "was born in", "."], ["In May,", "", "a b a b a b"], ["so", "hired", ""], ["", "left", "in May"]];
    let sentences =
        parts.iter().zip([true, false, true, false]).map(|(&parts, head_first)| Sentence { parts, head_first });
    let corpus = Corpus {
        inputs: Inputs::Sentences(sentences.collect()),
        entities: Vec::new(),
        evidence: Vec::new(),
        earlier: Vec::new(),
    };
    let (classifier, features) =
        Classifier::start(&corpus, &OPTIONS, &Classifiers::default(), random, &Control::default()).unwrap();
    check_gradients(classifier.parameters, &features, random);

    let mut matrix = |rows, columns| draw(rows, columns, 0.3, random).unwrap();
    let parameters = [("prototypes".to_owned(), matrix(3, 5)), ("output_bias".to_owned(), matrix(1, 3))];
    let features = Features::Whitened(matrix(4, 5).to_dtype(DType::F64).unwrap());
    check_gradients(parameters.into(), &features, random);
}

#[test]
fn adam_moves_only_the_rows_that_were_read() {
    let parameters = Parameters::from([("m".to_owned(), matrix(&[[1.0], [2.0], [-3.0]]))]);
    let mut tape = Tape::new(&parameters);
    let loss = tape.rows("m", &mut [2, 0, 2]).unwrap().sqr().unwrap().sum_all().unwrap();
    Adam::new(&parameters).unwrap().step(tape, &loss, |_| 0.5).unwrap();
    // Its first step is as long as the rate.
    let moved: Vec<f64> = parameters["m"].flatten_all().unwrap().to_vec1().unwrap();
    assert!(std::iter::zip(&moved, [0.5, 2.0, -2.5]).all(|(a, b)| (a - b).abs() < 1e-6), "{moved:?}");
}

#[test]
fn whitening_finds_no_more_directions_than_the_rows_have() {
    let random = &mut Random::seed_from_u64(2);
    let rows = draw(50, 3, 1.0, random).unwrap().matmul(&draw(3, 20, 1.0, random).unwrap()).unwrap();
    let [_, projection] = prototypes::whiten(&rows, 10, random, &Control::default()).unwrap();
    assert_eq!(projection.dims(), [20, 3]);
}

#[test]
fn long_parts_keep_what_is_nearest_to_the_entities() {
    let part = || (1..=9).collect::<Vec<_>>();
    assert_eq!(nearest([part(), part(), part()], 3), [[7, 8, 9], [1, 8, 9], [1, 2, 3]]);
}
