use std::path::PathBuf;

use bytes::Bytes;
use outbound_policy::config::EngineName;

use crate::control::call::{Answer, Call, Input, Json, Reply};
use crate::control::error::ApiError;
use crate::control::route::{Access, Route, Subject};
use crate::gateway::{Rejection, Scope};
use crate::jobs::{DEFAULT_TENANT, JobLog, Key, Manifest, Report, Submission};

/// Not for readers, as a result holds a tenant's data.
pub fn routes() -> Vec<Route> {
    let of_path = Subject::Job(|call, _| Some(key(call, &call.name).ok()?.container()));
    let of_body = |call: &Call, body: &Bytes| {
        Some(key(call, &Json::<Manifest>::parse(body.clone()).ok()?.0.request_id).ok()?.container())
    };
    [
        Route::new(
            "POST /v1/jobs",
            "runJob",
            "Runs a job unless its ID has run, and waits for the result",
            run,
        )
        .with_query(&[("engine", "string"), ("inputs", "string")])
        .about(Subject::Job(of_body)),
        Route::new("GET /v1/jobs/{requestId}", "getJob", "Reads the result of a job", get)
            .about(of_path),
        Route::new(
            "GET /v1/jobs/{requestId}/log",
            "getJobLog",
            "Reads what a job printed, which is not checked",
            log,
        )
        .about(of_path),
    ]
    .map(|route| {
        route
            .unconditional()
            .with_query(&[("tenant", "string")])
            .open_to(Access::Scopes(&[Scope::Jobs]))
    })
    .into()
}

async fn run(call: Call, Json(manifest): Json<Manifest>) -> Answer<Report> {
    let (engine, inputs) = (
        call.words::<EngineName>("engine")?.pop(),
        call.all_of("inputs").last().map(PathBuf::from),
    );
    let is_admin = call.by.scope == Scope::Admin;
    if inputs.is_some() && !call.is_local {
        return Err(forbidden(
            "inputs: only a call on the control socket may name a folder; set jobs.inputs on the host",
        ));
    } else if engine.is_some() && !is_admin {
        return Err(forbidden("engine: the host chooses that for a tenant"));
    }
    let key = key(&call, &manifest.request_id)?;
    Reply::ok(call.gateway().run_job(Submission { key, manifest, engine, inputs, is_admin }).await?)
}

async fn get(call: Call, (): ()) -> Answer<Report> {
    Reply::ok(call.gateway().job(&key(&call, &call.name)?).await?.report)
}

async fn log(call: Call, (): ()) -> Answer<JobLog> {
    Reply::ok(call.gateway().job(&key(&call, &call.name)?).await?.into_log()?)
}

fn key(call: &Call, id: &str) -> Result<Key, ApiError> {
    let tenant = match (call.by.tenant.as_deref(), call.all_of("tenant").last()) {
        (Some(own), Some(named)) if own != named => {
            return Err(forbidden("this token is for another tenant"));
        }
        (own, named) => own.or(named).unwrap_or(DEFAULT_TENANT),
    };
    Ok(Key::new(tenant, id)?)
}

fn forbidden(why: &str) -> ApiError {
    Rejection::Forbidden(why.to_owned()).into()
}
