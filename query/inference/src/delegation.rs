//! Evaluating a plan where its worlds are.
//!
//! A *local* node is one whose rows each come from one slice, so that they are the union of its rows in each lot. Workers
//! evaluate the highest such nodes and send their rows with their weights, and the server runs what lies above.
//!
//! Plans hold closures, so a worker is sent the query's text, and plans it again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use marginalia_algebra::{
    Chunk, Context, Counts, Detached, Keys, Leaves, Multiplicity, Node, Stream, compact, evaluate,
};
use marginalia_base::{Control, Result, to_bytes};
use marginalia_dialect::parse_query;
use marginalia_planner::tables::{Computation, Pieces, fill_computed};
use marginalia_planner::{
    Bound, Evaluation, Executor, Input, Leaf, Lowered, Parameters, Planner, Scan, from_datafusion, lower,
};
use marginalia_schema::{Catalog, Dependencies, Outline, ipc};
use marginalia_workers::{Job, Reply, Team};
use marginalia_worlds::{Allotment, Lot, Lots, Quality, Reads, Wanted};
use xxhash_rust::xxh3::xxh3_128;

use crate::context::QueryContext;
use crate::evaluation;
use crate::incremental::Instance;

/// The most rows in one reply.
const REPLY_ROWS: usize = 1 << 13;

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Evaluate {
    lot: u128,
    order: Arc<Order>,
    wanted: Wanted,
}

/// What all the jobs of one plan have in common.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
struct Order {
    sql: String,
    parameters: Vec<Vec<u8>>,
    /// What the text names besides the network, with no rows.
    others: Outline,
    /// It tells the plan from the query's others, and from one that the worker's own clock or rows have made different.
    digest: u128,
    nodes: Vec<Local>,
}

#[derive(Clone, BorshSerialize, BorshDeserialize)]
struct Local {
    /// From the root, which input to take at each node.
    path: Vec<usize>,
    multiplicity: Multiplicity,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Evaluated {
    Rows {
        batch: u32,
        node: usize,
        columns: Option<Vec<u8>>,
        weights: Vec<Detached>,
    },
    /// All the rows of this batch have been sent.
    Batch(u32, Quality),
    /// The worker cannot tell which plan is meant.
    Declined,
}

impl Job for Evaluate {
    const TASK: &str = "evaluating worlds";
    type Reply = Evaluated;
}

/// A plan whose local nodes are left to workers.
pub struct Delegation {
    bound: Arc<Bound>,
    allotment: Arc<Allotment>,
    order: Arc<Order>,
}

/// The rows of each local node in one batch.
pub struct Gathered<'a> {
    delegation: &'a Delegation,
    pub quality: Quality,
    /// How many workers have finished it.
    lots: usize,
    rows: Vec<Vec<Chunk<Counts<'static>>>>,
}

impl Delegation {
    /// `None` unless it reads much of one network that workers hold.
    pub fn new(query: &QueryContext, bound: &Arc<Bound>, reads: &Reads) -> Result<Option<Self>> {
        if bound.is_volatile || query.settings.evaluation != Evaluation::Incremental {
            return Ok(None);
        }
        let Some(allotment) = query.worlds()?.allotment(reads, query.control())? else { return Ok(None) };
        let sql = query.query.to_string();
        if !parse_query(&sql).is_ok_and(|parsed| parsed == *query.query) {
            return Ok(None);
        }
        let scans = bound.inputs.iter().map(Input::scan).collect_vec();
        let mut nodes = Vec::new();
        find_local(&bound.root, Local { path: Vec::new(), multiplicity: Multiplicity::Set }, &mut nodes, &|node| {
            allotment.tiling.is_local(node, &scans)
        });
        let encode = |value: &ScalarValue| Ok(ipc::encode([value.to_array().map_err(from_datafusion)?])?);
        let order = Order {
            sql,
            parameters: query.parameters.iter().map(encode).collect::<Result<_>>()?,
            others: others(query, &allotment.catalog)?,
            digest: digest(&bound.root, &scans),
            nodes,
        };
        Ok(Some(Delegation { bound: bound.clone(), allotment, order: order.into() }))
    }

    /// Those of these batches that every worker had time for. `None` if the workers cannot do it.
    pub fn gather(
        &self,
        query: &QueryContext,
        batches: Range<u32>,
        context: &Context,
    ) -> Result<Option<Vec<Gathered<'_>>>> {
        let gather = |team: &Team, lots: &[Lot]| {
            let job = |place: usize| {
                let wanted = Wanted::new(query.settings.source(), batches.clone(), query.budget);
                Ok(Some(Evaluate { lot: lots[place].hash, order: self.order.clone(), wanted }))
            };
            let (mut gathered, mut held, mut is_declined) = (BTreeMap::new(), 0, false);
            let empty = || {
                let rows = vec![Vec::new(); self.order.nodes.len()];
                Gathered { delegation: self, quality: Quality::OF_NO_CELL, lots: 0, rows }
            };
            team.run(job, |_, reply| match reply {
                Evaluated::Rows { batch, node, columns, weights } => {
                    held += weights.len();
                    let columns = columns.map_or(Ok(Vec::new()), |bytes| ipc::decode(&bytes))?;
                    let weights = weights.into_iter().map(Counts::from).collect();
                    gathered.entry(batch).or_insert_with(empty).rows[node].push(Chunk { columns, weights });
                    context.hold(held)
                }
                Evaluated::Batch(batch, quality) => {
                    let own = gathered.entry(batch).or_insert_with(empty);
                    (own.quality, own.lots) = (own.quality.beside(&quality), own.lots + 1);
                    Ok(())
                }
                Evaluated::Declined => {
                    is_declined = true;
                    Ok(())
                }
            })?;
            let whole = gathered.into_values().take_while(|batch| batch.lots == lots.len());
            Ok((!is_declined).then(|| whole.collect()))
        };
        self.allotment.attempt(query.stored_worlds.store(), query.control(), gather).map(Option::flatten)
    }
}

fn find_local(node: &Node, own: Local, found: &mut Vec<Local>, is_local: &dyn Fn(&Node) -> bool) {
    if is_local(node) {
        return found.push(own);
    }
    for (index, input) in node.inputs.iter().enumerate() {
        let (path, multiplicity) = ([&own.path[..], &[index]].concat(), node.asks_of(index, own.multiplicity));
        find_local(input, Local { path, multiplicity }, found, is_local);
    }
}

impl Local {
    fn node<'a>(&self, root: &'a Node) -> &'a Node {
        self.path.iter().fold(root, |node, &input| &node.inputs[input])
    }
}

fn others(query: &QueryContext, network: &Catalog) -> Result<Outline> {
    let catalog = query.stored_worlds.catalog();
    let planner = Planner::new(query.executor, catalog, Parameters::Values(query.parameters));
    let named = planner.answer(&query.query.body).map(|_| planner.reads())?;
    let Catalog { mut tables, views, .. } = Dependencies::new(catalog).of(named.iter().map(String::as_str));
    tables.retain(|name, _| !network.tables.contains_key(name));
    Ok(Outline::new(&Catalog { tables, views, ..Catalog::default() }, |_, _| None)?.0)
}

fn digest(root: &Node, scans: &[Option<&Scan>]) -> u128 {
    let mut lines = Vec::new();
    root.explain(0, &mut lines);
    let values = scans.iter().flatten().map(|scan| &scan.uncertain).collect_vec();
    xxh3_128(&to_bytes(&(lines, values)))
}

impl<'a> Leaves<'a, Counts<'a>> for &'a Gathered<'_> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        self.delegation.bound.inputs[leaf].stream(keys, None, |_, _| unreachable!("an uncertain scan is local"))
    }

    fn given(&self, node: &Node) -> Option<Stream<'a, Counts<'a>>> {
        let Delegation { bound, order, .. } = self.delegation;
        let chunks = &self.rows[order.nodes.iter().position(|local| std::ptr::eq(local.node(&bound.root), node))?];
        Some(Stream::new(chunks.len(), move |piece, sink| sink(chunks[piece].clone())))
    }
}

impl Evaluate {
    /// On a worker.
    pub fn run(self, lots: &Lots, executor: &Arc<Executor>, control: &Control, reply: &mut Reply<Self>) -> Result<()> {
        let (Evaluate { lot, order, wanted }, budget) = (&self, self.wanted.budget(control));
        let worlds = lots.worlds(*lot, control)?;
        let (mut catalog, others) = (worlds.catalog().clone(), lots.declarations(&order.others)?);
        catalog.tables.extend(others.tables);
        catalog.views.extend(others.views);
        let Some(mut lowered) = order.plan(&catalog, executor, control)? else { return reply(Evaluated::Declined) };
        // What the server runs could be slow here, or fail for want of its rows.
        let needed: Vec<usize> = order.nodes.iter().flat_map(|local| local.node(&lowered.root).leaves()).collect();
        for (_, leaf) in lowered.leaves.iter_mut().enumerate().filter(|(leaf, _)| !needed.contains(leaf)) {
            *leaf = Leaf::Certain(LogicalPlan::default());
        }
        let bound = Arc::new(lowered.bind(executor, control)?);

        let context = evaluation::context_within(executor, control).orderly();
        for batch in worlds.draws(&evaluation::reads(&bound), wanted.source, wanted.batches.clone(), budget)? {
            let (number, quality, instance) = (batch.number, batch.quality, Instance { bound: bound.clone(), batch });
            for (node, local) in order.nodes.iter().enumerate() {
                let rows = evaluate(local.node(&bound.root), &&instance, local.multiplicity, &context)?;
                for (piece, weights) in rows.weights.chunks(REPLY_ROWS).enumerate() {
                    let columns = encode(&rows.columns, piece * REPLY_ROWS, weights.len())?;
                    let weights = weights.iter().map(Counts::detach).collect();
                    reply(Evaluated::Rows { batch: number, node, columns, weights })?;
                }
            }
            reply(Evaluated::Batch(number, quality))?;
        }
        Ok(())
    }
}

fn encode(columns: &[ArrayRef], first: usize, rows: usize) -> Result<Option<Vec<u8>>> {
    let cut = columns.iter().map(|column| compact(column.slice(first, rows)));
    Ok((!columns.is_empty()).then(|| ipc::encode(cut)).transpose()?)
}

impl Order {
    fn plan(&self, catalog: &Catalog, executor: &Arc<Executor>, control: &Control) -> Result<Option<Lowered>> {
        let decode = |bytes: &Vec<u8>| ScalarValue::try_from_array(&ipc::decode(bytes)?[0], 0).map_err(from_datafusion);
        let parameters: Vec<ScalarValue> = self.parameters.iter().map(decode).try_collect()?;
        let planner = Planner::new(executor, catalog, Parameters::Values(&parameters));
        let whole = planner.typed(planner.answer(&parse_query(&self.sql)?.body)?.0)?;

        let (mut open, mut seen, mut found) = (vec![(whole, false)], Vec::new(), Vec::new());
        while let Some((plan, is_summed)) = open.pop() {
            // No local node reads a computed table, so those may as well be empty.
            let plan = fill_computed(executor.optimize(plan, control)?, |computed, _| {
                if !seen.iter().any(|other| Arc::ptr_eq(other, computed)) {
                    seen.push(computed.clone());
                    match &computed.computation {
                        Computation::Answer(summation) => open.push((summation.plan.clone(), true)),
                        Computation::Once(plan) => open.push((plan.clone(), false)),
                        Computation::MaterializedView(..) | Computation::Call(_) => {}
                    }
                }
                Ok(Pieces::of(&computed.schema, Vec::new()))
            })?;
            found.extend(is_summed.then(|| lower(&plan, Evaluation::Incremental, executor, control)).transpose()?);
        }
        let is_meant = |it: &Lowered| digest(&it.root, &it.leaves.iter().map(Leaf::scan).collect_vec()) == self.digest;
        Ok(found.into_iter().filter(is_meant).exactly_one().ok())
    }
}
