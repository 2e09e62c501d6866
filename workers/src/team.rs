//! The workers that are up, running one job each.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result as Outcome;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::execute_stream;
use datafusion_distributed::{
    DistributedExt, RouteTasksEvent, RouteTasksEventResponse, SessionStateBuilderExt, WorkerResolver,
};
use futures::TryStreamExt;
use marginalia_base::{Code, Control, Progress, Result, from_bytes};

use crate::job::{Job, Message, encode};
use crate::link::Links;
use crate::plan::{Codec, Leaf, Stage, rows};
use crate::workers::{CHECK_INTERVAL, Workers};

/// The planner would run a stage of one task on the server.
const LEAST_TASKS: usize = 2;

pub struct Team<'a> {
    workers: &'a Workers,
    control: &'a Control,
    /// Their places among all the workers.
    members: Vec<usize>,
}

impl<'a> Team<'a> {
    pub(crate) fn new(workers: &'a Workers, control: &'a Control) -> Option<Self> {
        let members: Vec<usize> = (0..workers.links.len()).filter(|&worker| workers.links[worker].is_up()).collect();
        (!members.is_empty()).then_some(Team { workers, control, members })
    }

    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// Who has the unit of work with this number, by its place in the team. Units are dealt in turn to all the workers,
    /// and only those of one that is down are dealt again, so the others keep what they have made.
    pub fn owner(&self, unit: usize) -> usize {
        let all = self.workers.links.len();
        self.members.binary_search(&(unit % all)).unwrap_or(unit / all % self.members.len())
    }

    /// Gives each member its job, if it has one, and `receive` their replies with the member's place.
    pub fn run<J: Job>(
        &self,
        mut job_of: impl FnMut(usize) -> Result<Option<J>>,
        mut receive: impl FnMut(usize, J::Reply) -> Result<()>,
    ) -> Result<()> {
        let (mut places, mut leaves, traffic) = (Vec::new(), Vec::new(), &self.workers.traffic);
        for place in 0..self.members.len() {
            let Some(job) = job_of(place)?.as_ref().map(encode) else { continue };
            traffic.sent.fetch_add(job.len() as u64, Ordering::Relaxed);
            places.push(place);
            leaves.push(Leaf::of(&job));
        }
        let Some(&first) = places.first() else { return Ok(()) };
        places.resize(places.len().max(LEAST_TASKS), first);
        leaves.resize_with(places.len(), || Leaf::of(&[]));
        let links = Links(places.iter().map(|&place| self.workers.links[self.members[place]].clone()).collect());

        let (sender, receiver) = sync_channel(places.len());
        let _aborted_on_return = {
            let _entered = self.workers.runtime().enter();
            SpawnedTask::spawn(forward(Stage(leaves), links.clone(), sender))
        };
        let lost = |cause: String| Code::CONNECTION_FAILURE.error(cause);
        let (mut running, mut progress) = (places.len(), vec![(0, 0); places.len()]);
        while running > 0 {
            self.control.check()?;
            if let Some(link) = links.0.iter().find(|link| !link.is_up()) {
                return Err(lost(format!("{} is down", link.url)));
            }
            let batch = match receiver.recv_timeout(CHECK_INTERVAL) {
                Ok(batch) => batch.map_err(|error| lost(error.find_root().to_string()))?,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(lost("the replies were cut short".into())),
            };
            for row in rows(&batch) {
                traffic.received.fetch_add(row.len() as u64, Ordering::Relaxed);
                match from_bytes::<(usize, Message)>(row)? {
                    (task, Message::Reply(reply)) => receive(places[task], from_bytes(&reply)?)?,
                    (task, Message::Progress { done, total }) => {
                        progress[task] = (done, total);
                        let (done, total) = progress.iter().fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
                        self.control.progress(Progress { task: J::TASK, done, total });
                    }
                    (_, Message::Done) => running -= 1,
                    (task, Message::Failed { is_passing, cause }) => {
                        let code = if is_passing { Code::CONNECTION_FAILURE } else { Code::INTERNAL_ERROR };
                        return Err(code.error(format!("{} failed at {}: {cause}", links.0[task].url, J::TASK)));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Runs the stage with each task on the worker of its link.
async fn forward(stage: Stage, links: Links, sender: SyncSender<Outcome<RecordBatch>>) {
    let send = |batch| tokio::task::block_in_place(|| drop(sender.send(batch)));
    let run = async {
        let urls = links.get_urls()?;
        let route = move |_: RouteTasksEvent| Some(Ok(RouteTasksEventResponse::new(urls.clone())));
        let session = SessionStateBuilder::new()
            .with_query_planner(Arc::new(stage))
            .with_distributed_planner()
            .with_distributed_worker_resolver(links.clone())
            .with_distributed_channel_resolver(links)
            .with_distributed_route_tasks_handler(route)
            .with_distributed_user_codec(Codec)
            .with_distributed_metrics_collection(false)?
            .build();
        let nothing = LogicalPlanBuilder::empty(false).build()?;
        let plan = session.query_planner().create_physical_plan(&nothing, &session).await?;
        let mut batches = execute_stream(plan, session.task_ctx())?;
        while let Some(batch) = batches.try_next().await? {
            send(Ok(batch));
        }
        Outcome::Ok(())
    };
    run.await.unwrap_or_else(|error| send(Err(error)));
}
