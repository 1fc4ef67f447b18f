//! The connection to the server, and its calls other than those that move blobs. Every call blocks.

use std::{
    collections::HashMap,
    error::Error as _,
    future::Future,
    path::PathBuf,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

pub(super) use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::longrunning::{
    CancelOperationRequest, operation, operations_client::OperationsClient,
};
use prost::Message;
use tokio::{runtime::Runtime, time::timeout};
use tonic::{
    Code, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use super::{Fault, Options, Served, endpoint::endpoint};
use crate::{Digest, Error, Result};

/// For a server that has never answered, which is more likely misspelt than restarting.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// For one answer that is not the end of an execution.
pub(super) const REPLY_LIMIT: Duration = Duration::from_secs(120);
const INTERRUPT_CHECK: Duration = Duration::from_millis(50);
/// gRPC's usual limit for a message, with room for the envelope.
const MESSAGE_LIMIT: u64 = 4_000_000;

pub(super) type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub(super) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// What the server says of itself.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub batch_bytes: u64,
    pub blob_bytes: u64,
    pub takes_results: bool,
}

pub(super) struct Client {
    pub options: Options,
    pub scratch: PathBuf,
    /// The blobs that are on the server or on their way, each with how that ended.
    pub sent: Mutex<HashMap<Digest, Arc<OnceLock<Served<()>>>>>,
    endpoint: Endpoint,
    bearer: Bearer,
    link: OnceLock<std::io::Result<(Runtime, Channel)>>,
    limits: OnceLock<Served<Limits>>,
    interrupted: Arc<AtomicBool>,
}

impl Client {
    pub fn new(options: Options, scratch: PathBuf, interrupted: Arc<AtomicBool>) -> Result<Self> {
        let bearer =
            options.token.as_ref().map(|token| AsciiMetadataValue::try_from(format!("Bearer {token}")));
        let mut bearer =
            bearer.transpose().or(Err(Error::Remote("the token must be one line of ASCII".into())))?;
        bearer.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self {
            endpoint: endpoint(&options)?,
            bearer: Bearer(bearer),
            options,
            scratch,
            sent: Mutex::default(),
            link: OnceLock::new(),
            limits: OnceLock::new(),
            interrupted,
        })
    }

    pub fn instance(&self) -> String {
        self.options.instance.clone()
    }

    pub fn limits(&self) -> Served<Limits> {
        self.limits.get_or_init(|| self.ask_for_limits()).clone()
    }

    fn ask_for_limits(&self) -> Served<Limits> {
        let said = self.retrying(FIRST_PATIENCE, |connection| async {
            let request = api::GetCapabilitiesRequest { instance_name: self.instance() };
            let mut server = api::capabilities_client::CapabilitiesClient::new(connection);
            reply_within(self.options.patience, server.get_capabilities(request)).await
        });
        let said = said.map_err(|fault| match fault {
            Fault::Declined(reason) => {
                Fault::Fatal(format!("{reason}; check the URL and `--remote-instance`"))
            }
            other => other,
        })?;
        let cache = said.cache_capabilities.unwrap_or_default();
        if !cache.digest_functions.contains(&api::digest_function::Value::Sha256.into()) {
            return Err(Fault::Fatal(
                "it has no SHA-256 cache; check the URL and `--remote-instance`".into(),
            ));
        }
        if self.options.execution.is_some() && !said.execution_capabilities.is_some_and(|it| it.exec_enabled)
        {
            return Err(Fault::Fatal(
                "it executes nothing; use `--remote-cache` to share results only".into(),
            ));
        }
        let limit = |bytes: i64| u64::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
        Ok(Limits {
            batch_bytes: limit(cache.max_batch_total_size_bytes).min(MESSAGE_LIMIT),
            blob_bytes: limit(cache.max_cas_blob_size_bytes),
            takes_results: cache.action_cache_update_capabilities.is_none_or(|it| it.update_enabled),
        })
    }

    /// Makes a call, and makes it again with growing pauses for as long as its faults may pass.
    pub fn call<T, F>(&self, attempt: impl Fn(Connection) -> F) -> Served<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        self.limits()?;
        self.retrying(self.options.patience, attempt)
    }

    fn retrying<T, F>(&self, patience: Duration, attempt: impl Fn(Connection) -> F) -> Served<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let (runtime, connection) = self.connection()?;
        let attempts = async {
            let (mut pause, mut failing_since) = (Duration::from_millis(50), None);
            loop {
                let started = Instant::now();
                let status = match attempt(connection.clone()).await {
                    Ok(answer) => return Ok(answer),
                    Err(status) => status,
                };
                // A stream that lasted had a working server.
                if started.elapsed() > patience && status.code() != Code::DeadlineExceeded {
                    failing_since = None;
                }
                match self.fault(&status) {
                    Fault::Gone(_) if failing_since.get_or_insert_with(Instant::now).elapsed() < patience => {
                    }
                    fault => return Err(fault),
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(Duration::from_secs(2));
            }
        };
        runtime.block_on(async {
            let mut attempts = std::pin::pin!(attempts);
            while !self.interrupted.load(Relaxed) {
                if let Ok(result) = timeout(INTERRUPT_CHECK, &mut attempts).await {
                    return result;
                }
            }
            Err(Fault::Stopped)
        })
    }

    fn connection(&self) -> Served<(&Runtime, Connection)> {
        let link = self.link.get_or_init(|| {
            let runtime =
                tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
            let channel = runtime.block_on(async { self.endpoint.connect_lazy() });
            Ok((runtime, channel))
        });
        let (runtime, channel) = link.as_ref().map_err(|error| Fault::Gone(error.to_string()))?;
        Ok((runtime, InterceptedService::new(channel.clone(), self.bearer.clone())))
    }

    fn fault(&self, status: &Status) -> Fault {
        let cause = std::iter::successors(status.source(), |&error| error.source()).last();
        let mut reason = cause.map_or_else(|| status.message().to_owned(), ToString::to_string);
        if reason.is_empty() {
            status.code().description().clone_into(&mut reason);
        }
        if let Some(token) = &self.options.token {
            reason = reason.replace(token, "[token]");
        }
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => Fault::Fatal(format!(
                "access is refused: {reason}\nhint: check the token; if it may only read, pass `--remote-read-only`"
            )),
            _ if cause.is_some() && reason.contains("certificate") => {
                Fault::Fatal(format!("{reason}\nhint: name the server's authority with `--remote-ca`"))
            }
            Code::Unavailable
            | Code::DeadlineExceeded
            | Code::ResourceExhausted
            | Code::Aborted
            | Code::Cancelled
            | Code::Internal
            | Code::Unknown => Fault::Gone(reason),
            _ => Fault::Declined(reason),
        }
    }

    pub fn cached_result(&self, action: Digest) -> Served<Option<api::ActionResult>> {
        self.call(|connection| async move {
            let request = api::GetActionResultRequest {
                instance_name: self.instance(),
                action_digest: Some(action.into()),
                ..Default::default()
            };
            let mut cache = api::action_cache_client::ActionCacheClient::new(connection);
            match reply(cache.get_action_result(request)).await {
                Err(status) if status.code() == Code::NotFound => Ok(None),
                other => other.map(Some),
            }
        })
    }

    pub fn cache_result(&self, action: Digest, result: &api::ActionResult) -> Served<()> {
        self.call(|connection| async move {
            let request = api::UpdateActionResultRequest {
                instance_name: self.instance(),
                action_digest: Some(action.into()),
                action_result: Some(result.clone()),
                ..Default::default()
            };
            let mut cache = api::action_cache_client::ActionCacheClient::new(connection);
            reply(cache.update_action_result(request)).await.map(drop)
        })
    }

    /// A broken stream is taken up again by the operation's name, and an operation that the server forgot is asked for anew.
    pub fn execute(&self, action: Digest) -> Served<api::ActionResult> {
        let operation_name = Mutex::new(None::<String>);
        let result = self.call(|connection| async {
            let mut server = api::execution_client::ExecutionClient::new(connection);
            let known = crate::lock(&operation_name).clone();
            let follow = async {
                let mut updates = match known.clone() {
                    Some(name) => server.wait_execution(api::WaitExecutionRequest { name }).await?,
                    None => {
                        let request = api::ExecuteRequest {
                            instance_name: self.instance(),
                            action_digest: Some(action.into()),
                            skip_cache_lookup: true,
                            ..Default::default()
                        };
                        server.execute(request).await?
                    }
                };
                while let Some(update) = updates.get_mut().message().await? {
                    *crate::lock(&operation_name) = Some(update.name).filter(|_| !update.done);
                    if update.done {
                        return outcome(update.result);
                    }
                }
                Err(Status::unavailable("the operation's stream ended early"))
            };
            follow.await.map_err(|status| match status.code() {
                Code::NotFound | Code::InvalidArgument if known.is_some() => {
                    *crate::lock(&operation_name) = None;
                    Status::unavailable("the server forgot the operation")
                }
                _ => status,
            })
        });
        if let (Err(Fault::Stopped), Some(name)) = (&result, crate::lock(&operation_name).take()) {
            let (runtime, connection) = self.connection()?;
            let mut operations = OperationsClient::new(connection);
            let cancel = operations.cancel_operation(CancelOperationRequest { name });
            let _ = runtime.block_on(reply_within(Duration::from_secs(1), cancel));
        }
        result
    }
}

fn outcome(result: Option<operation::Result>) -> Result<api::ActionResult, Status> {
    let response = match result {
        Some(operation::Result::Response(any)) => api::ExecuteResponse::decode(&any.value[..]).ok(),
        Some(operation::Result::Error(status)) => {
            return Err(Status::new(status.code.into(), status.message));
        }
        None => None,
    };
    let response = response.ok_or_else(|| Status::data_loss("the operation has no readable result"))?;
    match response.status.filter(|status| status.code != 0) {
        // Here it means that this action took too long, and not that the server is away.
        Some(status) if Code::from(status.code) == Code::DeadlineExceeded => {
            Err(Status::out_of_range("it ran past the server's time limit"))
        }
        Some(status) => Err(Status::new(status.code.into(), status.message)),
        None => Ok(response.result.unwrap_or_default()),
    }
}

pub(super) async fn reply<T>(
    call: impl Future<Output = Result<tonic::Response<T>, Status>>,
) -> Result<T, Status> {
    reply_within(REPLY_LIMIT, call).await
}

pub(super) async fn reply_within<T>(
    limit: Duration,
    call: impl Future<Output = Result<tonic::Response<T>, Status>>,
) -> Result<T, Status> {
    Ok(timeout(limit, call).await.map_err(|_| Status::deadline_exceeded("it does not answer"))??.into_inner())
}

impl From<Digest> for api::Digest {
    fn from(digest: Digest) -> Self {
        Self { hash: digest.hex(), size_bytes: digest.size as i64 }
    }
}

pub(super) fn own_digest(digest: &api::Digest) -> Option<Digest> {
    format!("{}/{}", digest.hash, digest.size_bytes).parse().ok()
}
