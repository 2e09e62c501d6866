//! `TRAIN`, against a likelihood that is computed by enumerating every world.

use std::sync::{Arc, OnceLock};

use marginalia_base::{Control, Event};
use marginalia_tests::Client;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

const CELLS: usize = 4;
const VALUES: usize = 3;
const L2: f64 = 0.1;

/// The values of one group's cells.
type World = [usize; CELLS];
/// A weight's key, and its scale.
type Row = (usize, f64);

/// A factor in SQL, and in Rust: given a group's `x` and a world, its rows.
struct Learned {
    name: &'static str,
    definition: &'static str,
    keys: usize,
    /// The key, from the columns of the table of weights.
    key: &'static str,
    rows: fn(&[f64; CELLS], &World) -> Vec<Row>,
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..CELLS).flat_map(|b| (0..b).map(move |a| (a, b)))
}

const PLACE: Learned = Learned {
    name: "place",
    definition: "AS SELECT v, at % 2 AS parity FROM cell",
    keys: 2 * VALUES,
    key: "parity * 3 + v",
    rows: |_, world| (0..CELLS).map(|at| (at % 2 * VALUES + world[at], 1.0)).collect(),
};
const SCALED: Learned = Learned {
    name: "scaled",
    definition: "TIMES x AS SELECT x, v FROM cell",
    keys: VALUES,
    key: "v",
    rows: |x, world| (0..CELLS).map(|at| (world[at], x[at])).collect(),
};
/// Its scale reads both a cell and a certain column, and its branches share a weight.
const MIXED: Learned = Learned {
    name: "mixed",
    definition: "TIMES s AS SELECT 0 AS k, x * v AS s FROM cell UNION ALL SELECT v % 2, 1.0 FROM cell WHERE at = 0",
    keys: 2,
    key: "k",
    rows: |x, world| (0..CELLS).map(|at| (0, x[at] * world[at] as f64)).chain([(world[0] % 2, 1.0)]).collect(),
};
const CHAIN: Learned = Learned {
    name: "chain",
    definition: "AS SELECT b.v AS later, a.v FROM cell a JOIN cell b ON a.g = b.g AND b.at = a.at + 1",
    keys: VALUES * VALUES,
    key: "later * 3 + v",
    rows: |_, world| (1..CELLS).map(|at| (world[at] * VALUES + world[at - 1], 1.0)).collect(),
};
const RING: Learned = Learned {
    name: "ring",
    definition: "AS SELECT 0 AS k FROM cell a JOIN cell b ON a.g = b.g AND b.at = (a.at + 1) % 4 WHERE a.v < b.v",
    keys: 1,
    key: "k",
    rows: |_, world| (0..CELLS).filter(|&at| world[at] < world[(at + 1) % CELLS]).map(|_| (0, 1.0)).collect(),
};
const TALLY: Learned = Learned {
    name: "tally",
    definition: "AS SELECT a.v FROM cell a JOIN cell b ON a.g = b.g AND a.id < b.id WHERE a.v = b.v",
    keys: VALUES,
    key: "v",
    rows: |_, world| pairs().filter(|&(a, b)| world[a] == world[b]).map(|(a, _)| (world[a], 1.0)).collect(),
};
/// Like a tally, but not symmetric.
const RISING: Learned = Learned {
    name: "rising",
    definition: "AS SELECT 0 AS k FROM cell a JOIN cell b ON a.g = b.g AND a.id < b.id WHERE a.v < b.v",
    keys: 1,
    key: "k",
    rows: |_, world| pairs().filter(|&(a, b)| world[a] < world[b]).map(|_| (0, 1.0)).collect(),
};
/// Each cell is also paired with itself.
const BOTH_WAYS: Learned = Learned {
    name: "both_ways",
    definition: "AS SELECT a.v FROM cell a JOIN cell b ON a.g = b.g WHERE b.v = 2",
    keys: VALUES,
    key: "v",
    rows: |_, world| world.iter().filter(|&&v| v == 2).flat_map(|_| world.map(|v| (v, 1.0))).collect(),
};
const COUNT: Learned = Learned {
    name: "counted",
    definition: "AS SELECT count(*) AS n FROM cell WHERE v = 1 GROUP BY g",
    keys: CELLS + 1,
    key: "n",
    rows: |_, world| Vec::from_iter(Some((world.iter().filter(|&&v| v == 1).count(), 1.0)).filter(|row| row.0 > 0)),
};

/// Independent groups of cells, drawn from a model with known weights.
struct Planted {
    factors: Vec<Learned>,
    weights: Vec<Vec<f64>>,
    /// With an assertion that no 0 follows a 2, and a given weight of 0.5 for each 1.
    constrained: bool,
    groups: Vec<([f64; CELLS], [Option<usize>; CELLS])>,
}

impl Planted {
    fn new(factors: Vec<Learned>, constrained: bool, groups: usize, labelled: f64) -> Planted {
        let mut random = Random::seed_from_u64(7);
        let weights = factors.iter().map(|it| (0..it.keys).map(|_| random.random_range(-0.8..0.8)).collect()).collect();
        let mut planted = Planted { factors, weights, constrained, groups: Vec::new() };
        for _ in 0..groups {
            let x = [(); CELLS].map(|()| f64::from(random.random_range(-4..=4)) / 2.0);
            let worlds = planted.worlds(&planted.weights, &x);
            let mut left = random.random::<f64>();
            let reached = worlds.iter().find(|(_, probability)| {
                left -= probability;
                left < 0.0
            });
            let truth = reached.expect("they sum to 1").0.map(|value| random.random_bool(labelled).then_some(value));
            planted.groups.push((x, truth));
        }
        planted
    }

    /// Each possible world and its probability.
    fn worlds(&self, weights: &[Vec<f64>], x: &[f64; CELLS]) -> Vec<(World, f64)> {
        let all = (0..VALUES.pow(CELLS as u32))
            .map(|number| std::array::from_fn(|at| number / VALUES.pow(at as u32) % VALUES));
        let weight = |world: &World| {
            let rows = self.factors.iter().zip(weights).map(|(factor, weights)| {
                (factor.rows)(x, world).into_iter().map(|(key, scale)| weights[key] * scale).sum::<f64>()
            });
            let given = world.iter().filter(|&&value| self.constrained && value == 1).count() as f64 / 2.0;
            (rows.sum::<f64>() + given).exp()
        };
        let possible = all.filter(|world: &World| !self.constrained || world.windows(2).all(|pair| pair != [2, 0]));
        let worlds: Vec<_> = possible.map(|world| (world, weight(&world))).collect();
        let total: f64 = worlds.iter().map(|world| world.1).sum();
        worlds.into_iter().map(|(world, weight)| (world, weight / total)).collect()
    }

    fn objective(&self, weights: &[Vec<f64>]) -> f64 {
        let likelihood = self.groups.iter().map(|(x, truth)| {
            let agrees =
                |world: &World| truth.iter().zip(world).all(|(truth, value)| truth.is_none_or(|it| it == *value));
            self.worlds(weights, x).iter().filter(|world| agrees(&world.0)).map(|world| world.1).sum::<f64>().ln()
        });
        L2 * weights.iter().flatten().map(|weight| weight * weight).sum::<f64>() - likelihood.sum::<f64>()
    }

    fn train(&self, options: &str) -> Vec<Vec<f64>> {
        let mut client = Client::in_memory();
        client.run(
            "CREATE TABLE cell (id INT PRIMARY KEY, g INT, at INT, x FLOAT8, truth INT, v INT UNCERTAIN (0, 1, 2))",
        );
        let rows = self.groups.iter().enumerate().flat_map(|(g, (x, truth))| {
            let truth = truth.map(|truth| truth.map_or("NULL".into(), |truth| truth.to_string()));
            (0..CELLS).map(move |at| format!("({}, {g}, {at}, {}, {})", g * CELLS + at, x[at], truth[at]))
        });
        client.run(&format!("INSERT INTO cell (id, g, at, x, truth) VALUES {}", rows.collect::<Vec<_>>().join(", ")));
        if self.constrained {
            client.run(
                "CREATE FACTOR ones AS SELECT 0.5 FROM cell WHERE v = 1;
                 CREATE ASSERTION no_fall CHECK (NOT EXISTS (
                   SELECT 1 FROM cell a JOIN cell b ON a.g = b.g AND b.at = a.at + 1 WHERE a.v = 2 AND b.v = 0))",
            );
        }
        for Learned { name, definition, .. } in &self.factors {
            client.run(&format!("CREATE LEARNED FACTOR {name} {definition}"));
        }
        let reply = client.run(&format!("TRAIN cell SET v = truth WITH ({options}, folds = 0)"));
        assert_eq!(reply.notices, [""; 0]);
        let read = |Learned { name, keys, key, .. }: &Learned| {
            let mut weights = vec![0.0; *keys];
            for row in client.run(&format!("SELECT {key}, weight FROM weights.{name}")).rows {
                weights[row[0].parse::<usize>().unwrap()] = row[1].parse().unwrap();
            }
            weights
        };
        self.factors.iter().map(read).collect()
    }

    /// By finite differences, no weight is further than `slack` from where the objective is least along it.
    fn assert_optimal(&self, options: &str, slack: f64) {
        let weights = self.train(options);
        let least = self.objective(&weights);
        for (factor, Learned { name, keys, .. }) in self.factors.iter().enumerate() {
            for key in 0..*keys {
                let [below, above] = [-1e-3, 1e-3].map(|step| {
                    let mut moved = weights.clone();
                    moved[factor][key] += step;
                    self.objective(&moved)
                });
                let distance = 1e-3 * (above - below) / 2.0 / (above + below - 2.0 * least);
                assert!(distance.abs() < slack, "{name} {key} is {distance} from the optimum: {weights:?}");
            }
        }
    }
}

#[test]
fn chains_reach_the_optimum() {
    for (constrained, labelled) in [(false, 1.0), (true, 1.0), (true, 0.6)] {
        Planted::new(vec![PLACE, SCALED, MIXED, CHAIN], constrained, 30, labelled)
            .assert_optimal("tolerance = 0", 0.02);
    }
}

#[test]
fn loops_tallies_and_aggregates_reach_the_optimum() {
    for (factor, labelled) in [(RING, 1.0), (TALLY, 1.0), (TALLY, 0.6), (RISING, 1.0), (BOTH_WAYS, 1.0), (COUNT, 0.7)] {
        Planted::new(vec![SCALED, factor], labelled < 1.0, 30, labelled).assert_optimal("tolerance = 0", 0.06);
    }
}

#[test]
fn propagation_around_loops_comes_near_the_optimum() {
    for (factor, labelled) in [(RING, 1.0), (TALLY, 1.0), (RING, 0.7)] {
        let planted = Planted::new(vec![SCALED, factor], false, 60, labelled);
        let zeros: Vec<_> = planted.weights.iter().map(|weights| vec![0.0; weights.len()]).collect();
        let gain = |options| planted.objective(&zeros) - planted.objective(&planted.train(options));
        let (near, best) = (gain("loops = 'propagated'"), gain("loops = 'sampled'"));
        assert!(near > 0.8 * best, "{near} of {best}");
    }
}

#[test]
fn planted_weights_are_recovered_from_partly_labelled_loops() {
    let planted = Planted::new(vec![MIXED, RING, TALLY], false, 1500, 0.8);
    let learned = planted.train("method = 'likelihood'");
    // Twice this gap is chi-squared, with as many degrees of freedom as there are weights.
    assert!((0.0..11.0).contains(&(planted.objective(&planted.weights) - planted.objective(&learned))));
    for (learned, planted) in learned.iter().flatten().zip(planted.weights.iter().flatten()) {
        assert!((learned - planted).abs() < 0.2, "{learned} for {planted}");
    }
}

const WORDS: &str = "
    CREATE TABLE word (id INT PRIMARY KEY, string TEXT, truth TEXT, tag TEXT UNCERTAIN ('noun', 'verb', 'other'));
    INSERT INTO word (id, string, truth)
      SELECT n, ['the', 'run', 'dogs', 'run'][n % 4 + 1], ['other', 'noun', 'noun', 'verb'][n % 4 + 1]
      FROM generate_series(0, 199) AS series(n);
    CREATE LEARNED FACTOR emission AS SELECT string, tag FROM word;
    CREATE LEARNED FACTOR transition AS SELECT a.string, a.tag, b.tag FROM word a JOIN word b ON b.id = a.id + 1";

#[test]
fn both_methods_label_rows_that_they_did_not_see() {
    for method in ["likelihood", "samplerank"] {
        let mut client = Client::in_memory();
        client.run(WORDS);
        assert_eq!(
            client.run(&format!("TRAIN word SET tag = truth WHERE id < 100 WITH (method = '{method}')")).tag,
            "TRAIN 100"
        );
        let right = "SELECT count(*) FROM (SELECT id FROM word WHERE id >= 100 AND tag = truth AND probability > 0.8)";
        assert_eq!(client.row(right), "100", "{method}");
    }
}

#[test]
fn a_cancelled_training_reports_progress_and_keeps_the_old_weights() {
    let mut client = Client::in_memory();
    client.run(&format!("{WORDS}; TRAIN word SET tag = truth WHERE id < 8"));
    let (before, shared) = (client.rows("SELECT * FROM weights.emission"), Arc::new(OnceLock::<Control>::new()));
    let own = shared.clone();
    let control = shared.get_or_init(|| {
        Control::new(move |event| {
            if matches!(event, Event::Progress(progress) if progress.task == "training" && progress.done == 2) {
                own.get().unwrap().cancel();
            }
        })
    });
    let outcome = client.session.execute_script("TRAIN word SET tag = truth", &[], control);
    assert_eq!(outcome.err().unwrap().code.0, "57014");
    assert_eq!(client.rows("SELECT * FROM weights.emission"), before);
}

/// Three in four are true. Weights that see the doubling cancel it, and others leave odds of six to one.
#[test]
fn training_leaves_out_a_factor_that_comes_after_it() {
    for (when, expected) in [("", 0.75), ("AFTER TRAINING", 6.0 / 7.0)] {
        let mut client = Client::in_memory();
        client.run(&format!(
            "CREATE TABLE coin (id INT PRIMARY KEY, truth BOOLEAN, heads BOOLEAN UNCERTAIN);
             INSERT INTO coin (id, truth) SELECT value, value % 4 > 0 FROM generate_series(1, 400);
             CREATE LEARNED FACTOR side AS SELECT heads FROM coin;
             CREATE FACTOR doubling {when} AS SELECT ln(2) FROM coin WHERE heads;
             TRAIN coin SET heads = truth WITH (folds = 0); SET model_error = off"
        ));
        let (probability, _) = client.probabilities("SELECT id FROM coin WHERE id = 1 AND heads")["1"];
        assert!((probability - expected).abs() < 0.005, "{when}: {probability}");
    }
}
