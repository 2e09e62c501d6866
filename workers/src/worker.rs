//! The port of a worker.

use std::net::SocketAddr;
use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use marginalia_base::{Code, Result, STACK_BYTES};
use tokio::runtime::{Builder, Runtime};
use tonic::Request;
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};

use crate::job::Jobs;
use crate::link::PATIENCE;
use crate::pass::Pass;
use crate::plan::{Codec, Leaf};
use crate::workers::runtime;

/// A certificate chain and its private key, in PEM.
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// It serves until it is dropped.
pub struct Worker {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Worker {
    pub fn start(address: SocketAddr, secret: Option<&str>, identity: Option<Identity>, jobs: Jobs) -> Result<Self> {
        if !address.ip().is_loopback() && (secret.is_none() || identity.is_none()) {
            let error = Code::INSUFFICIENT_PRIVILEGE.error(format!("listening on {address} needs a secret and TLS"));
            return Err(
                error.with_hint("Give --tls-cert, --tls-key, and --worker-secret-file or MARGINALIA_WORKER_SECRET.")
            );
        }
        let mut server = Server::builder().http2_keepalive_interval(Some(PATIENCE));
        if let Some(Identity { certificate, key }) = identity {
            let tls = ServerTlsConfig::new().identity(tonic::transport::Identity::from_pem(certificate, key));
            let unusable =
                |error| Code::INVALID_PARAMETER_VALUE.error(format!("cannot use the certificate for TLS: {error:?}"));
            server = server.tls_config(tls.timeout(PATIENCE)).map_err(unusable)?;
        }
        let pass = Pass::new(secret)?;
        let guard = move |request: Request<()>| pass.check(request.metadata().as_ref()).map(|()| request);
        let server = server.layer(InterceptorLayer::new(guard)).add_service(service(jobs).into_worker_server());

        let mut threads = Builder::new_multi_thread();
        threads.thread_stack_size(STACK_BYTES);
        let runtime = runtime(threads)?;
        let _entered = runtime.enter();
        let unbound = |error| {
            let error = Code::IO_ERROR.error(format!("cannot listen on {address}: {error}"));
            error.with_hint("Choose another address with --listen.")
        };
        let incoming = TcpIncoming::bind(address).map_err(unbound)?.with_nodelay(Some(true));
        let address = incoming.local_addr().map_err(unbound)?;
        runtime.spawn(server.serve_with_incoming(incoming));
        Ok(Worker { address, runtime: Some(runtime) })
    }
}

/// It does not wait for running jobs.
impl Drop for Worker {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn service(jobs: Jobs) -> datafusion_distributed::Worker {
    // The library would run any plan of DataFusion, and some of those read and write files.
    let only_jobs = |WorkerPlanRewriteEvent { plan, .. }: WorkerPlanRewriteEvent| match plan.is::<Leaf>() {
        true => Ok(WorkerPlanRewriteEventResponse::new(plan)),
        false => exec_err!("a worker runs only jobs"),
    };
    let jobs = Arc::new(jobs);
    datafusion_distributed::Worker::from_session_builder(move |WorkerQueryContext { mut builder, .. }| {
        builder.config().get_or_insert_default().set_extension(jobs.clone());
        let builder =
            builder.with_distributed_user_codec(Codec).with_distributed_worker_plan_rewrite_handler(only_jobs);
        async { Ok(builder.build()) }
    })
}
