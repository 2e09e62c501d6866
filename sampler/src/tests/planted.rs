//! Models with a planted mode that is easy to miss, and a known answer. `MARGINALIA_CASES` says how many to try,
//! and `MARGINALIA_FIRST_CASE` from which seed.

use std::ops::Range;

use rayon::prelude::*;

use super::*;

const USUAL_MODELS: u64 = 24;
/// Three and a half times the default tolerance.
const CLOSE: f64 = 0.07;

type Event = Box<dyn Fn(&[u32]) -> bool>;

/// One or more parts that are as good as independent, each with an event and its probability.
struct Planted {
    example: Example,
    events: Vec<(Event, f64)>,
    random: Random,
}

fn log_sum(terms: impl IntoIterator<Item = f64>) -> f64 {
    let terms = terms.into_iter().collect_vec();
    let largest = terms.iter().copied().fold(f64::MIN, f64::max);
    largest + terms.iter().map(|term| (term - largest).exp()).sum::<f64>().ln()
}

fn log_factorial(number: usize) -> f64 {
    (1..=number).map(|factor| (factor as f64).ln()).sum()
}

/// Bell's numbers, by Dobiński's formula.
fn log_partitions(members: usize) -> f64 {
    log_sum((1..100).map(|k| members as f64 * (k as f64).ln() - log_factorial(k))) - 1.0
}

fn pairs(members: usize) -> f64 {
    (members * members.saturating_sub(1) / 2) as f64
}

/// Where an increasing function is `target`.
fn solve(function: impl Fn(f64) -> f64, target: f64, Range { mut start, mut end }: Range<f64>) -> f64 {
    for _ in 0..16 {
        let middle = (start + end) / 2.0;
        *if function(middle) < target { &mut start } else { &mut end } = middle;
    }
    start
}

impl Planted {
    fn new(seed: u64) -> Planted {
        Planted { example: Example::default(), events: Vec::new(), random: Random::new(seed, Stream::Search) }
    }

    /// By how much the worst probability is off.
    fn error(&self, sample: &Sample) -> f64 {
        self.events.iter().map(|(event, truth)| (sample.share(event) - truth).abs()).fold(0.0, f64::max)
    }

    fn between(&mut self, range: Range<usize>) -> usize {
        range.start + self.random.below(range.len())
    }

    fn within(&mut self, range: Range<f64>) -> f64 {
        range.start + self.random.uniform() * (range.end - range.start)
    }

    fn variables(&mut self, count: usize, size: usize) -> Vec<u32> {
        let first = self.example.sizes.len();
        self.example.sizes.resize(first + count, size as u32);
        (first as u32..(first + count) as u32).collect()
    }

    fn log_chances(&mut self, size: usize, spread: f64) -> Vec<f64> {
        let weights = (0..size).map(|_| self.within(0.0..spread)).collect_vec();
        weights.iter().map(|weight| weight - log_sum(weights.clone())).collect()
    }

    /// A class and its features, some of which also follow the one before. With no evidence the answer is the prior.
    fn mixture(&mut self) {
        let (classes, features, values) = (self.between(2..7), self.between(40..200), self.between(2..4));
        let (class, features) = (self.variables(1, classes)[0], self.variables(features, values));
        let (prior, chained) = (self.log_chances(classes, 2.0), self.within(-0.3..0.3));
        self.example.table(&[class], |x| prior[x[0] as usize]);
        let spreads = (0..classes).map(|_| self.within(0.0..2.5).powi(2)).collect_vec();
        for (at, &feature) in features.iter().enumerate() {
            let before = (at > 0 && self.random.uniform() < chained).then(|| features[at - 1]);
            let scope = before.into_iter().chain([class, feature]).collect_vec();
            let mut row = |class: usize| (0..values).map(|_| self.log_chances(values, spreads[class])).collect_vec();
            let rows = (0..classes).map(&mut row).collect_vec();
            self.example.table(&scope, |x| match *x {
                [before, class, value] => rows[class as usize][before as usize][value as usize],
                _ => rows[x[0] as usize][0][x[1] as usize],
            });
        }
        for (value, weight) in (0..).zip(prior) {
            self.events.push((Box::new(move |world| world[class as usize] == value), weight.exp()));
        }
    }

    /// While a switch is on, cells repeat a pattern, by a soft rule or a hard one.
    fn switch(&mut self) {
        let (cells, truth) = (self.between(30..120), self.within(0.1..0.9));
        let miss = if self.random.below(4) == 0 { NEVER } else { -self.within(2.0..8.0) };
        let (switch, cells) = (self.variables(1, 2)[0], self.variables(cells, 2));
        let odds = (truth / (1.0 - truth)).ln() + cells.len() as f64 * (2.0 / (1.0 + miss.exp())).ln();
        self.example.table(&[switch], |x| odds * f64::from(x[0]));
        for cell in cells {
            let other = self.random.below(2) as u32;
            self.example.table(&[switch, cell], |x| if x == [1, other] { miss } else { 0.0 });
        }
        self.events.push((Box::new(move |world| world[switch as usize] == 1), truth));
    }

    /// All pairs like to agree, perhaps once shifted, and one value is pulled on. Do over half take it?
    fn potts(&mut self) {
        let is_shifted = self.random.below(3) == 0;
        let (cells, values) = match is_shifted {
            true => (self.between(30..50), self.between(3..8)),
            false => (self.between(50..160), self.between(3..40)),
        };
        let (pull, favoured) = (self.within(0.0..0.7).powi(2), self.random.below(values) as u32);
        let log_odds = |coupling: f64| {
            let one = (0..=cells).map(|count| coupling * pairs(count) - log_factorial(count)).collect_vec();
            let add = |rest: Vec<f64>, _| (0..=cells).map(|n| log_sum((0..=n).map(|k| rest[k] + one[n - k]))).collect();
            let rest = (2..values).fold(one.clone(), add);
            let weight = |count: usize| one[count] + pull * count as f64 + rest[cells - count];
            log_sum((cells / 2 + 1..=cells).map(weight)) - log_sum((0..=cells / 2).map(weight))
        };
        // Near the transition, where both phases have weight, or on either side of it.
        let coupling = solve(log_odds, self.within(-3.0..3.0).powi(3), 0.0..12.0 / cells as f64);
        let truth = 1.0 / (1.0 + (-log_odds(coupling)).exp());
        let members = self.variables(cells, values);
        let shifts = members.iter().map(|&x| (x, if is_shifted { self.random.below(values) as u32 } else { 0 }));
        let (shifts, values) = (shifts.collect_vec(), values as u32);
        for &(cell, shift) in &shifts {
            self.example.table(&[cell], |x| pull * f64::from((x[0] + shift) % values == favoured));
        }
        for [(a, first), (b, second)] in shifts.iter().copied().array_combinations().filter(|_| is_shifted) {
            self.example.table(&[a, b], |x| coupling * f64::from((x[0] + first) % values == (x[1] + second) % values));
        }
        if !is_shifted {
            self.example.tally(&members, |a, b| coupling * f64::from(a == b));
        }
        let most = move |world: &[u32]| {
            shifts.iter().filter(|(cell, shift)| (world[*cell as usize] + shift) % values == favoured).count()
                > cells / 2
        };
        self.events.push((Box::new(most), truth));
    }

    /// A pattern is heavy, and perhaps its opposite too, by a residue or by one table. No slope leads to them.
    fn needle(&mut self) {
        let by_table = self.random.below(4) == 0;
        let cells = if by_table { self.between(10..15) } else { self.between(14..30) };
        let pattern = self.variables(cells, 2).into_iter().map(|x| (x, self.random.below(2) as u32)).collect_vec();
        let odds = [self.within(0.1..2.0), self.within(-1.0..1.0).max(0.0)];
        let weights = odds.map(|odds| (1.0 + odds * 2f64.powi(cells as i32)).ln());
        let weight = move |count: usize| [cells, 0].iter().position(|&it| it == count).map_or(0.0, |at| weights[at]);
        let count =
            |pattern: &[(u32, u32)], values: &[u32]| pattern.iter().zip(values).filter(|x| x.0.1 == *x.1).count();
        if by_table {
            self.example.table(&pattern.iter().map(|x| x.0).collect_vec(), |x| weight(count(&pattern, x)));
        } else {
            self.example.matches(&pattern, |count| weight(count as usize));
        }
        for (wanted, own) in [cells, 0].into_iter().zip(odds) {
            let pattern = pattern.clone();
            let holds = move |world: &[u32]| count(&pattern, &world[pattern[0].0 as usize..]) == wanted;
            self.events.push((Box::new(holds), (own + 0.5f64.powi(cells as i32)) / (1.0 + odds[0] + odds[1])));
        }
    }

    /// A class is copied along a path, each time shifted, and each copy has a few features. No one variable is a hub.
    fn copies(&mut self) {
        let (classes, length, tie) = (self.between(2..6), self.between(30..80), self.within(12.0..30.0));
        let (copies, prior) = (self.variables(length, classes), self.log_chances(classes, 2.0));
        let shifts = copies.iter().map(|_| self.random.below(classes)).collect_vec();
        let class = |at: usize, value: u32| (value as usize + shifts[at]) % classes;
        self.example.table(&copies[..1], |x| prior[class(0, x[0])]);
        for (at, pair) in copies.windows(2).enumerate() {
            self.example.table(pair, |x| if class(at, x[0]) == class(at + 1, x[1]) { 0.0 } else { -tie });
        }
        for (at, feature) in self.variables(3 * length, 2).into_iter().enumerate() {
            let rows = (0..classes).map(|class| self.log_chances(2, if class == 0 { 0.1 } else { 5.0 })).collect_vec();
            self.example.table(&[copies[at / 3], feature], |x| rows[class(at / 3, x[0])][x[1] as usize]);
        }
        for value in 0..classes as u32 {
            let first = copies[0] as usize;
            self.events.push((Box::new(move |world| world[first] == value), prior[class(0, value)].exp()));
        }
    }

    /// Cells repeat a pattern under one combination of the values of some hubs, of which there are hundreds.
    fn lock(&mut self) {
        let (hubs, values) = [(1, 150..300), (2, 7..16), (3, 4..7)][self.random.below(3)].clone();
        let (values, cells, truth) = (self.between(values), self.between(40..70), self.within(0.2..0.8));
        let (hubs, cells) = (self.variables(hubs, values), self.variables(cells, 2));
        let key = hubs.iter().map(|_| self.random.below(values) as u32).collect_vec();
        let (miss, others) = (-4f64, values.pow(hubs.len() as u32) as f64 - 1.0);
        let gain = (others * truth / (1.0 - truth)).ln() / cells.len() as f64 + (2.0 / (1.0 + miss.exp())).ln();
        for cell in cells {
            let other = self.random.below(2) as u32;
            let weight = |x: &[u32]| if x[1..] == key { gain + miss * f64::from(x[0] == other) } else { 0.0 };
            self.example.table(&[&[cell], &hubs[..]].concat(), weight);
        }
        self.events.push((Box::new(move |world| world[hubs[0] as usize..].starts_with(&key)), truth));
    }

    /// Just so many cells follow a pattern. That is one world or a great many, and too costly to find by elimination.
    fn window(&mut self) {
        let (cells, truth) = (self.between(100..400), self.within(0.2..0.8));
        let wanted = self.within(-0.2..0.3).max(0.0) * cells as f64;
        let pattern = self.variables(cells, 2).into_iter().map(|x| (x, self.random.below(2) as u32)).collect_vec();
        let ways = log_factorial(cells) - log_factorial(wanted as usize) - log_factorial(cells - wanted as usize);
        let reward = cells as f64 * 2f64.ln() - ways + (truth / (1.0 - truth)).ln();
        self.example.matches(&pattern, |count| if count == wanted as i128 { reward } else { 0.0 });
        let count = move |world: &[u32]| pattern.iter().filter(|&&(cell, value)| world[cell as usize] == value).count();
        self.events.push((Box::new(move |world| count(world) == wanted as usize), truth));
    }

    /// A residue rewards one of three conditions, whose parts share cells.
    fn conjunction(&mut self) {
        let (kind, truth, mut circuit) = (self.random.below(3), self.within(0.2..0.8), Circuit::default());
        let count = self.between(if kind == 2 { 20..32 } else { 60..200 });
        let size = if kind == 2 { count } else { 2 };
        let cells = self.variables(count, size);
        let has = |circuit: &mut Circuit, cell: u32, value: usize| {
            let variable = circuit.variable(cell);
            circuit.equals(variable, value as i128)
        };
        let total = |circuit: &mut Circuit, gates: Vec<Gate>, wanted: usize| {
            let sum = circuit.sum(&gates.into_iter().map(|gate| (1, gate)).collect_vec());
            circuit.equals(sum, wanted as i128)
        };
        let (holds, log_worlds) = match kind {
            // Every third cell is 1, and no other.
            0 => {
                let ones = cells.iter().map(|&cell| has(&mut circuit, cell, 1)).collect_vec();
                let thirds = ones.iter().copied().step_by(3).collect_vec();
                let both = [thirds, ones].map(|gates| total(&mut circuit, gates, count.div_ceil(3)));
                (circuit.product(&both), 0.0)
            }
            // No two neighbours agree.
            1 => {
                let agree = |(pair, value): (&[u32], usize)| {
                    let both = [pair[0], pair[1]].map(|cell| has(&mut circuit, cell, value));
                    circuit.product(&both)
                };
                let gates = cells.windows(2).cartesian_product(0..2).map(agree).collect();
                (total(&mut circuit, gates, 0), 2f64.ln())
            }
            // No value is left out.
            _ => {
                let is_missing = |value| {
                    let takers = cells.iter().map(|&cell| has(&mut circuit, cell, value)).collect();
                    total(&mut circuit, takers, 0)
                };
                let gates = (0..size).map(is_missing).collect();
                (total(&mut circuit, gates, 0), log_factorial(count))
            }
        };
        let reward = count as f64 * (size as f64).ln() - log_worlds + (truth / (1.0 - truth)).ln();
        let (variables, residue) = circuit.into_residues(&[(holds, reward)]).1.remove(0);
        self.example.parts.push((variables, Part::Residue(residue.clone())));
        self.events.push((Box::new(move |world| residue.log_weight(&world[cells[0] as usize..]) > 1.0), truth));
    }

    /// A few variables under sharp, random factors of every form. It takes the place of any earlier part.
    fn glass(&mut self) {
        let (zeros, scale) = ([0.0, 0.04][self.random.below(2)], 10f64.powf(self.within(0.5..3.0)));
        let exact = loop {
            self.example = Example::scaled(self.random.word(), zeros, scale);
            if let exact @ [_, ..] = &self.example.enumerate()[..] {
                break exact.to_vec();
            }
        };
        let is_zero = |variable: usize| -> (Event, f64) {
            let truth = exact.iter().filter(|world| world.0[variable] == 0).map(|world| world.1).sum();
            (Box::new(move |world| world[variable] == 0), truth)
        };
        self.events = (0..self.example.sizes.len()).map(is_zero).collect();
    }

    /// Every pair of a cluster weighs the same, by a census or by tables. Are two members together?
    fn partition(&mut self) {
        let by_tables = self.random.below(4) == 0;
        let rows = if by_tables { self.between(20..36) } else { self.between(30..100) };
        let factorials = (0..=rows).map(log_factorial).collect_vec();
        // By the number of others in the first member's cluster.
        let log_odds = |weight: f64| {
            let (mut totals, mut terms) = (vec![0.0], Vec::new());
            for n in 0..rows {
                let ways = |others: usize| factorials[n] - factorials[others] - factorials[n - others];
                terms = (0..=n).map(|others| ways(others) + weight * pairs(others + 1) + totals[n - others]).collect();
                totals.push(log_sum(terms.clone()));
            }
            let with = |count: fn(usize, usize) -> usize| {
                log_sum(terms.iter().enumerate().map(|(others, term)| term + (count(others, rows) as f64).ln()))
            };
            with(|others, _| others) - with(|others, rows| rows - 1 - others)
        };
        let weight = solve(log_odds, 0.0, 0.0..1.0) * (1.0 + self.within(-0.6..0.6).powi(3));
        let truth = 1.0 / (1.0 + (-log_odds(weight)).exp());
        let members = self.variables(rows, rows);
        self.example.parts.push((members.clone(), Part::Partition));
        if by_tables {
            let pair = |pair: [u32; 2]| (pair.to_vec(), Part::Pair(Table::new(vec![2], vec![0.0, weight])));
            self.example.parts.extend(members.iter().copied().array_combinations().map(pair));
        } else {
            let table = Table::new(vec![rows as u32 + 1], (0..=rows).map(|size| weight * pairs(size)).collect());
            self.example.parts.push((members.clone(), Part::Census(table)));
        }
        self.events.push((Box::new(move |world| world[members[1] as usize] == world[members[2] as usize]), truth));
    }

    /// All pairs repel a little, but those of one group attract. With a class, each of its values has a group of its own.
    /// Are two of the first group together?
    fn group(&mut self, classes: usize) {
        let (inside, outside, repulsion) = (self.between(14..22), self.between(10..24), self.within(0.2..0.9));
        let (rows, odds) = (inside + outside, self.within(-2.0..2.0).powi(3));
        let factorials = (0..=rows).map(log_factorial).collect_vec();
        let ways = |n: usize, k: usize| factorials[n] - factorials[k] - factorials[n - k];
        // With `i` of the group and `j` others, by how many of each are in the cluster of the first.
        let together = |attraction: f64| {
            let (mut totals, mut terms) = (vec![vec![0.0; outside + 1]; inside + 1], Vec::new());
            for (i, j) in (0..=inside).cartesian_product(0..=outside).skip(1) {
                let (first_in, first_out) = if i > 0 { (1, 0) } else { (0, 1) };
                let term = |(a, b): (usize, usize)| {
                    let weight = (attraction + repulsion) * pairs(a) - repulsion * pairs(a + b);
                    let ways = ways(i - first_in, a - first_in) + ways(j - first_out, b - first_out);
                    (a, weight + ways + totals[i - a][j - b])
                };
                terms = (first_in..=i).cartesian_product(first_out..=j).map(term).collect_vec();
                totals[i][j] = log_sum(terms.iter().map(|term| term.1));
            }
            let mates = terms.iter().map(|&(a, weight)| (a - 1) as f64 * (weight - totals[inside][outside]).exp());
            mates.sum::<f64>() / (inside - 1) as f64
        };
        let attraction = solve(together, 1.0 / (1.0 + (-odds).exp()), 0.0..3.0);
        let truth = together(attraction);

        let (members, class) = (self.variables(rows, rows), self.variables(1, classes)[0]);
        let shuffled = |_| (0..rows).sorted_by_cached_key(|_| self.random.word()).take(inside).collect_vec();
        let groups = (0..classes).map(shuffled).collect_vec();
        self.example.parts.push((members.clone(), Part::Partition));
        for [a, b] in (0..rows).array_combinations() {
            let weight =
                |group: &Vec<usize>| if group.contains(&a) && group.contains(&b) { attraction } else { -repulsion };
            let weights = vec![0.0; classes].into_iter().chain(groups.iter().map(weight)).collect();
            let (scope, shape) = ([members[a], members[b], class], [2, classes as u32]);
            let axes = if classes > 1 { 2 } else { 1 };
            self.example.parts.push((scope[..=axes].to_vec(), Part::Pair(Table::new(shape[..axes].to_vec(), weights))));
        }
        // Every class has the same total weight, so its probability is its prior.
        let prior = self.log_chances(classes, 6.0);
        self.example.table(&[class], |x| prior[x[0] as usize]);
        for ((value, group), weight) in (0..).zip(groups).zip(prior) {
            let [a, b] = [0, 1].map(|at| members[group[at]] as usize);
            let event = move |world: &[u32]| world[class as usize] == value && world[a] == world[b];
            self.events.push((Box::new(event), weight.exp() * truth));
        }
    }

    /// A residue rewards all the members for being together, or for being apart. No slope leads there.
    fn unanimity(&mut self) {
        let (rows, truth) = (self.between(12..24), self.within(0.2..0.9));
        let members = self.variables(rows, rows);
        self.example.parts.push((members.clone(), Part::Partition));
        let reward = log_partitions(rows) + (truth / (1.0 - truth)).ln();
        let is_apart = self.random.below(2) as u32;
        let pattern = (0..).zip(members).map(|(position, member)| (member, is_apart * position)).collect_vec();
        self.example.matches(&pattern, |count| if count == rows as i128 { reward } else { 0.0 });
        self.events.push((
            Box::new(move |world| pattern.iter().all(|&(member, first)| world[member as usize] == first)),
            truth,
        ));
    }

    /// A census rewards a cluster of just one size, whoever is in it.
    fn quorum(&mut self) {
        let (rows, truth) = (self.between(30..60), self.within(0.2..0.8));
        let size = self.between(rows * 3 / 5..rows - 3);
        let ways = log_factorial(rows) - log_factorial(size) - log_factorial(rows - size);
        let reward = log_partitions(rows) - ways - log_partitions(rows - size) + (truth / (1.0 - truth)).ln();
        let (members, weights) = (self.variables(rows, rows), (0..=rows).map(|it| reward * f64::from(it == size)));
        let table = Table::new(vec![rows as u32 + 1], weights.collect());
        self.example.parts.extend([Part::Partition, Part::Census(table)].map(|part| (members.clone(), part)));
        let sizes = move |world: &[u32]| members.iter().map(|&member| world[member as usize]).counts();
        self.events.push((Box::new(move |world| sizes(world).values().contains(&size)), truth));
    }

    /// A model without partitions, sampled by their chains.
    fn beside_a_partition(&mut self, plant: fn(&mut Planted)) {
        plant(self);
        let members = self.variables(12, 12);
        self.example.parts.push((members, Part::Partition));
    }

    /// Ties that change no probability, but leave no variable that is cheap to eliminate.
    fn bar_elimination(&mut self) {
        let count = self.example.sizes.len();
        for (variable, step) in (0..count).cartesian_product(1..4) {
            let other = (variable + if step == 1 { 1 } else { 1 + self.random.below(count - 1) }) % count;
            self.example.table(&[variable as u32, other as u32], |x| 1e-7 * f64::from(x[0] == x[1]));
        }
        self.example.add_bystanders();
    }
}

type Family = (&'static str, fn(&mut Planted));

const FAMILIES: [Family; 6] = [
    ("mixture", Planted::mixture),
    ("switch", Planted::switch),
    ("Potts", Planted::potts),
    ("needle", Planted::needle),
    ("glass", Planted::glass),
    ("partition", Planted::partition),
];

/// No random start, and no one variable's value, leads to their modes.
const HIDDEN: [Family; 4] = [
    ("copies", Planted::copies),
    ("lock", Planted::lock),
    ("window", Planted::window),
    ("conjunction", Planted::conjunction),
];

/// Their chains have fewer moves between modes, so more of these are flagged.
const WITH_PARTITIONS: [Family; 8] = [
    ("quorum", Planted::quorum),
    ("group", |planted| planted.group(1)),
    ("group by class", |planted| planted.group(5)),
    ("unanimity", Planted::unanimity),
    ("mixture and partition", |planted| planted.beside_a_partition(Planted::mixture)),
    ("switch and partition", |planted| planted.beside_a_partition(Planted::switch)),
    ("Potts and partition", |planted| planted.beside_a_partition(Planted::potts)),
    ("needle and partition", |planted| planted.beside_a_partition(Planted::needle)),
];

/// `None` if the worlds are flagged.
fn error(families: &[Family], last_effort: u32, seed: u64) -> Option<f64> {
    let (name, plant) = families[seed as usize % families.len()];
    let mut planted = Planted::new(seed);
    // The modes of several parts come in every combination.
    let parts = [1, 1, 1, 1, 2, 3][planted.random.below(6)];
    (0..parts).for_each(|_| plant(&mut planted));
    if !planted.example.graph().has_partitions() {
        planted.bar_elimination();
    }
    let sample = planted.example.converge(Proposal::Auto, last_effort, 1);
    assert_ne!(sample.diagnoses[0].method, Method::Exact);
    let error = planted.error(&sample);
    println!("seed {seed}: {parts} of {name}, off by {error:.3}, {:?}", sample.diagnoses[0]);
    sample.converged().then_some(error)
}

/// Requires that none is wrong and converged, and returns the share that is flagged.
fn try_models(families: &[Family], last_effort: u32) -> f64 {
    let setting = |name: &str, usual: u64| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let (first, models) = (setting("MARGINALIA_FIRST_CASE", 0), setting("MARGINALIA_CASES", USUAL_MODELS));
    let errors: Vec<_> =
        (first..first + models).into_par_iter().map(|seed| error(families, last_effort, seed)).collect();
    let is_wrong = |(_, error): &(u64, &Option<f64>)| error.is_some_and(|error| error > CLOSE);
    let wrong = (first..).zip(&errors).filter(is_wrong).map(|(seed, _)| seed).collect_vec();
    let flagged = errors.iter().filter(|error| error.is_none()).count();
    println!("{models} models: {flagged} flagged, {} wrong and converged", wrong.len());
    assert!(wrong.is_empty(), "wrong and converged: seeds {wrong:?}");
    flagged as f64 / models.max(USUAL_MODELS) as f64
}

#[test]
fn planted_modes_are_weighed_or_flagged() {
    assert!(try_models(&FAMILIES, 1) <= 0.25);
}

#[test]
fn well_hidden_modes_are_weighed_or_flagged() {
    assert!(try_models(&HIDDEN, 0) < 0.75);
}

#[test]
fn modes_of_graphs_with_partitions_are_weighed_or_flagged() {
    assert!(try_models(&WITH_PARTITIONS, 0) < 0.95);
}

#[test]
fn chains_start_in_unlike_modes_where_two_parts_have_too_many() {
    assert!(error(&FAMILIES, 1, 734).is_none_or(|error| error < CLOSE));
}
