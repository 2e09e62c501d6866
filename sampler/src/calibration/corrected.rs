//! A graph with a calibration's sharpness and biases in its weights.

use std::ptr;

use foldhash::HashMap;
use marginalia_base::Mask;

use super::{Calibrated, FIRST};
use crate::{Diagnosis, Draw, Factor, Failure, Graph, Request, Table};

pub struct Corrected<'a> {
    graph: &'a Graph<'a>,
    /// The factors that stay, by their positions, each with the number of its new table if it has one.
    factors: Vec<(usize, Option<usize>)>,
    sharpened: Vec<Table>,
    /// A variable's biases, and the soft tables that read it alone.
    priors: Vec<([u32; 1], Table)>,
    /// A partition's members, and its bias for each cluster.
    censuses: Vec<(&'a [u32], Table)>,
}

impl<'a> Corrected<'a> {
    /// `tilt` gives a further bias for a value.
    pub fn new(graph: &'a Graph<'a>, calibrated: &[Calibrated], tilt: &mut dyn FnMut(&Calibrated, u32) -> f64) -> Self {
        let mut priors: Vec<Option<(f64, Vec<f64>)>> = vec![None; graph.sizes.len()];
        let mut of_members: Vec<Option<(f64, f64)>> = vec![None; graph.sizes.len()];
        for cells in calibrated {
            let biases = (0..).zip(cells.biases()).map(|(value, bias)| bias + tilt(cells, value)).collect::<Vec<_>>();
            let sharpness = cells.calibration.sharpness;
            if sharpness != 1.0 || biases.iter().any(|&bias| bias != 0.0) {
                let variables = cells.variables.start as usize..cells.variables.end as usize;
                match cells.calibration.is_of_members {
                    true => of_members[variables].fill(Some((sharpness, biases[FIRST as usize] - biases[0]))),
                    false => priors[variables].fill(Some((sharpness, biases))),
                }
            }
        }
        let (mut factors, mut censuses, mut sharpened, mut known) =
            (Vec::new(), Vec::new(), Vec::new(), HashMap::default());
        let mut sharpen = |table: &Table, sharpness: f64| {
            *known.entry((ptr::from_ref(table), sharpness.to_bits())).or_insert_with(|| {
                let weights = table.log_weights().iter().map(|weight| sharpness * weight);
                sharpened.push(Table::new(table.shape().to_vec(), weights.collect()));
                sharpened.len() - 1
            })
        };
        for (position, factor) in graph.factors.iter().enumerate() {
            let corrected = factor.variables().iter().find(|&&variable| priors[variable as usize].is_some());
            let prior = corrected.and_then(|&variable| priors[variable as usize].as_mut());
            match (factor, prior, factor.variables().first().and_then(|&first| of_members[first as usize])) {
                (Factor::Table { variables: [_], table }, Some((sharpness, prior)), _) if !table.forbids() => {
                    prior.iter_mut().zip(table.log_weights()).for_each(|(sum, weight)| *sum += *sharpness * weight)
                }
                (Factor::Table { table, .. } | Factor::Tally { table, .. }, Some(&mut (sharpness, _)), _)
                | (Factor::Pair { table, .. } | Factor::Census { table, .. }, _, Some((sharpness, _))) => {
                    factors.push((position, Some(sharpen(table, sharpness))))
                }
                (Factor::Partition { variables, .. }, _, Some((_, bias))) => {
                    let weights = [0.0].into_iter().chain(variables.iter().map(|_| bias)).collect();
                    censuses.push((*variables, Table::new(vec![variables.len() as u32 + 1], weights)));
                    factors.push((position, None));
                }
                _ => factors.push((position, None)),
            }
        }
        let table = |(variable, prior): (u32, Option<(f64, Vec<f64>)>)| {
            Some(([variable], Table::new(vec![graph.sizes[variable as usize]], prior?.1)))
        };
        Corrected { graph, factors, sharpened, censuses, priors: (0..).zip(priors).filter_map(table).collect() }
    }

    pub fn graph(&self) -> Graph<'_> {
        let kept = self.factors.iter().map(|&(position, sharpened)| match (self.graph.factors[position], sharpened) {
            (Factor::Table { variables, .. }, Some(at)) => Factor::Table { variables, table: &self.sharpened[at] },
            (Factor::Tally { variables, .. }, Some(at)) => Factor::Tally { variables, table: &self.sharpened[at] },
            (Factor::Pair { variables, .. }, Some(at)) => Factor::Pair { variables, table: &self.sharpened[at] },
            (Factor::Census { variables, .. }, Some(at)) => Factor::Census { variables, table: &self.sharpened[at] },
            (factor, _) => factor,
        });
        let priors = self.priors.iter().map(|(variables, table)| Factor::Table { variables, table });
        let censuses = self.censuses.iter().map(|(variables, table)| Factor::Census { variables, table });
        Graph { sizes: self.graph.sizes.clone(), factors: kept.chain(priors).chain(censuses).collect() }
    }

    /// A failure names the factors of the graph before it was corrected.
    pub(super) fn draw(
        &self,
        draw: Draw,
        request: &Request,
        sink: &mut dyn FnMut(usize, u32, u32, &Mask),
    ) -> Result<Vec<Diagnosis>, Failure> {
        draw(&self.graph(), request, sink).map_err(|mut failure| {
            if let Failure::Impossible { factors, .. } | Failure::NotFound { factors, .. } = &mut failure {
                *factors = factors.iter().filter_map(|&at| Some(self.factors.get(at)?.0)).collect();
            }
            failure
        })
    }
}

impl Calibrated {
    /// The column's, and those of its groups.
    fn biases(&self) -> Vec<f64> {
        let mut biases = self.calibration.biases.clone();
        for (grouping, key) in self.calibration.groupings.iter().zip(&self.groups) {
            let own = grouping.groups.get(key).map_or(&[][..], |group| &group.biases);
            biases.iter_mut().zip(own).for_each(|(sum, bias)| *sum += bias);
        }
        biases
    }
}
