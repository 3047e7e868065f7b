//! Runs scenarios on the real host's path, with a canned origin and a clock that is set for them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::BodyExt;
use outbound_history::State;
use outbound_message::{Body, Code, Request};
use outbound_policy::config::{HandlerConfig, SecretConfig, Source};
use outbound_policy::{Binding, Config, Place, PolicySpec};
use outbound_wasm::Upload;
use parking_lot::Mutex;
use serde_json::json;

use super::expectation::Seen;
use super::scenarios::{Canned, File, Scenario, Step};
use crate::approvals::{ApprovalState, Ruling};
use crate::cli::directories::Directories;
use crate::container::Container;
use crate::dispatch::actions::{Action, Outcome};
use crate::dispatch::dispatch;
use crate::gateway::{Gateway, Options, Precondition, Principal, Registration, Rejection, Scope};
use crate::handlers::stock;
use crate::intercept::reply;
use crate::log::{self, Level, printable};

const CONTAINER: &str = "test";
/// So that a stream that never ends fails its scenario.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Manner {
    pub only: Option<String>,
    pub verbose: bool,
    pub as_json: bool,
}

struct Bench<'a> {
    gateway: Arc<Gateway>,
    handler: String,
    file: &'a File,
    origins: Arc<Mutex<Origins>>,
}

#[derive(Default)]
struct Origins {
    usual: Canned,
    by_host: std::collections::BTreeMap<String, Canned>,
    sent: Vec<Seen>,
}

pub fn run(handler: &Path, scenarios: &Path, manner: &Manner) -> Result<()> {
    let bytes = std::fs::read(scenarios).with_context(|| {
        format!(
            "{} cannot be read; write it, or name another with --scenarios",
            scenarios.display()
        )
    })?;
    let source = Source::new(scenarios.display(), &bytes)?;
    let file: File = source.parse_as()?;
    file.check().map_err(|invalid| source.locate(&invalid))?;
    let chosen: Vec<_> = file
        .scenarios
        .iter()
        .filter(|scenario| manner.only.as_ref().is_none_or(|only| scenario.name.contains(only)))
        .collect();
    ensure!(!chosen.is_empty(), "{} has no such scenario", scenarios.display());

    log::set_threshold(Level::Debug);
    let (runtime, mut failed) = (tokio::runtime::Runtime::new()?, 0);
    let bench = runtime.block_on(Bench::new(handler, &file, &source))?;
    for scenario in &chosen {
        log::catch();
        let performed = runtime
            .block_on(async { tokio::time::timeout(PATIENCE, bench.perform(scenario)).await });
        let mut differences = performed
            .map_err(|_| anyhow!("it did not end within a minute"))
            .flatten()
            .unwrap_or_else(|error| vec![format!("{error:#}")]);
        let logged = log::catch();
        differences.extend(
            scenario
                .logged
                .as_ref()
                .filter(|text| !logged.contains(*text))
                .map(|text| format!("logged: no line has {text:?}")),
        );
        failed += usize::from(!differences.is_empty());
        crate::cli::print(describe(&scenario.name, &differences, &logged, manner).as_bytes())?;
    }
    runtime.shutdown_background();
    ensure!(failed == 0, "{failed} of {} scenarios failed", chosen.len());
    log::write(&format!("{} passed\n", chosen.len()));
    Ok(())
}

fn describe(name: &str, differences: &[String], logged: &str, manner: &Manner) -> String {
    let has_passed = differences.is_empty();
    if manner.as_json {
        return format!(
            "{}\n",
            json!({"name": name, "passed": has_passed, "differences": differences, "log": logged.lines().collect::<Vec<_>>()})
        );
    }
    let details = differences.iter().map(|line| printable(line)).chain(
        logged.lines().filter(|_| manner.verbose || !has_passed).map(|line| format!("| {line}")),
    );
    format!(
        "{}{}\n{}",
        if has_passed { "ok      " } else { "FAILED  " },
        printable(name),
        details.map(|line| format!("        {line}\n")).collect::<String>()
    )
}

impl<'a> Bench<'a> {
    async fn new(path: &Path, file: &'a File, source: &Source) -> Result<Self> {
        let mut config = Config { limits: file.limits, ..Config::default() };
        // Their values come with each container.
        config
            .secrets
            .extend(file.secrets.keys().map(|name| (name.clone(), SecretConfig::default())));
        let stock = path.to_str().filter(|name| stock::is_reserved(name));
        let handler = stock.map_or_else(
            || {
                Some(super::name_of(path))
                    .filter(|name| !stock::is_reserved(name))
                    .unwrap_or_else(|| "handler".to_owned())
            },
            str::to_owned,
        );
        if stock.is_none() {
            config.handlers.insert(
                handler.clone(),
                HandlerConfig {
                    file: super::wasm_of(path)?,
                    grants: file.grants.clone(),
                    exclusive: false,
                },
            );
        }
        let origins = Arc::<Mutex<Origins>>::default();
        let shared = origins.clone();
        let stand_in = Box::new(move |request| Box::pin(answer(shared.clone(), request)) as _);
        let options = Options {
            cache: Directories::prepare(None)?.cache,
            is_replay: true,
            stand_in: Some(stand_in),
            ..Options::default()
        };
        let gateway = Gateway::load(&config, options).await.map_err(|error| {
            error.explained(|invalid| match invalid.place.steps() {
                [_, _, key, ..] if Place::at("grants").steps() == std::slice::from_ref(key) => {
                    source.locate(&Place::at("grants").invalid(&invalid.message)).into()
                }
                _ => anyhow!("{}", invalid.message),
            })
        })?;
        Ok(Self { gateway, handler, file, origins })
    }

    /// Returns how it differed from what was expected.
    async fn perform(&self, scenario: &Scenario) -> Result<Vec<String>> {
        let (container, request) =
            match (self.register(scenario).await, &scenario.refused_with, &scenario.request) {
                (Ok(container), None, Some(request)) => (container, request),
                (Ok(_), ..) => bail!("refusedWith: the params were accepted"),
                (Err(why), Some(text), _) if why.to_string().contains(text) => {
                    return Ok(Vec::new());
                }
                (Err(why), ..) => return Err(why.into()),
            };
        for (key, value) in &scenario.store {
            let upload = Upload { key: key.clone(), ..Upload::default() };
            container
                .storage(&self.handler)
                .write(upload, bytes::Bytes::from(value.clone()).into())
                .await
                .context("store")?;
        }
        let now_ms = crate::clock::now().unix_timestamp().cast_unsigned() * 1000;
        for step in &scenario.history {
            self.gateway
                .journal
                .clock
                .set(now_ms.saturating_sub(u64::from(step.seconds_ago) * 1000));
            self.take(&container, scenario, step).await.context("history")?;
        }
        self.gateway.journal.clock.set(now_ms);
        log::catch();
        let answered = async {
            let first = self.take(&container, scenario, request).await?;
            if scenario.approved.is_none()
                || first.code.as_deref() != Some(Code::ApprovalRequired.name())
            {
                return Ok(first);
            }
            self.rule_on_approvals(scenario.approved).await;
            self.take(&container, scenario, request).await
        };
        let approver = async {
            loop {
                tokio::time::sleep(Duration::from_millis(20)).await;
                self.rule_on_approvals(scenario.approved).await;
            }
        };
        let response =
            tokio::select! { response = answered => response?, never = approver => never };

        let mut differences = scenario
            .sent
            .as_ref()
            .map(|sent| sent.differences(&self.origins.lock().sent))
            .unwrap_or_default();
        differences.extend(
            scenario.expect.iter().flat_map(|expected| expected.differences("expect", &response)),
        );
        if !differences.is_empty() && response.code.is_some() {
            differences.push(format!("the workload was told: {}", response.body.trim()));
        }
        Ok(differences)
    }

    /// A new container, with nothing of the last scenario's.
    async fn register(&self, scenario: &Scenario) -> Result<Arc<Container>, Rejection> {
        if let Ok(last) = self.gateway.container(CONTAINER) {
            self.gateway.erase(&last, "local", |_| Ok(())).await?;
        }
        let binding = Binding {
            params: scenario.params.as_ref().unwrap_or(&self.file.params).clone(),
            ..Binding::to(&self.handler)
        };
        let policy = match self.file.guard {
            true => {
                PolicySpec { enable_internet: true, guards: vec![binding], ..PolicySpec::default() }
            }
            false => PolicySpec { outbound: Some(binding), ..PolicySpec::default() },
        };
        let registration = Registration {
            policy: Some(policy),
            secrets: self.file.secrets.clone(),
            ..Registration::default()
        };
        Ok(self
            .gateway
            .register(CONTAINER, registration, &Precondition::default(), "local")
            .await?
            .0)
    }

    async fn take(
        &self,
        container: &Arc<Container>,
        scenario: &Scenario,
        step: &Step,
    ) -> Result<Seen> {
        let usual = step.status.map_or_else(|| scenario.origin.clone(), Canned::with_status);
        *self.origins.lock() =
            Origins { usual, by_host: scenario.origins.clone(), sent: Vec::new() };
        if let Some(name) = &step.event {
            return Ok(container
                .record(step.event(name), CONTAINER)
                .await
                .map(|_| Seen::default())?);
        } else if let Some(name) = &step.action {
            let action = Action {
                name: name.clone(),
                resource: step.resource.clone(),
                input: step.input.as_ref().map(serde_json::value::to_raw_value).transpose()?,
                reads: None,
                id: None,
                timeout_seconds: None,
            };
            let verdict = container.ask(action, CONTAINER).await?;
            if verdict.allowed {
                container
                    .report(
                        &verdict.id,
                        Outcome { state: step.state.unwrap_or(State::Succeeded) },
                        CONTAINER,
                    )
                    .await?;
            }
            return Ok(Seen {
                status: if verdict.allowed { 200 } else { 403 },
                code: verdict.code,
                body: verdict.message.unwrap_or_default(),
                ..Seen::default()
            });
        }
        let id = container.next_request_id();
        let (code, response) = match dispatch(
            container.clone(),
            id,
            step.request().map_err(|why| anyhow!(why))?.into(),
        )
        .await
        {
            Ok(response) => (None, response),
            Err(problem) => (Some(problem.code.to_string()), reply::explain(&problem, id)),
        };
        let (head, body) = response.into_parts();
        let body = text_of(body).await.context("the response broke off")?;
        Ok(Seen {
            status: head.status.as_u16(),
            code,
            headers: head.headers,
            body,
            ..Seen::default()
        })
    }

    async fn rule_on_approvals(&self, approved: Option<bool>) {
        let Some(ruling) =
            approved.map(|approved| if approved { Ruling::Grant } else { Ruling::Deny })
        else {
            return;
        };
        for approval in self
            .gateway
            .approvals()
            .into_iter()
            .filter(|approval| approval.state == ApprovalState::Pending)
        {
            // One of an earlier scenario's may be among them.
            let _ = self
                .gateway
                .rule_on(
                    &approval.id,
                    ruling,
                    None,
                    &Principal::without_token(Scope::Approver, CONTAINER),
                )
                .await;
        }
    }
}

async fn answer(
    origins: Arc<Mutex<Origins>>,
    request: Request,
) -> Result<outbound_message::Response, outbound_message::Problem> {
    let canned = {
        let origins = origins.lock();
        origins
            .by_host
            .get(&request.origin.destination.host.to_string())
            .unwrap_or(&origins.usual)
            .clone()
    };
    if canned.down {
        return Err(Code::Unreachable
            .because(format_args!("{} cannot be reached", request.origin.destination)));
    }
    let (method, url) = (request.method.to_string(), request.url());
    let body = text_of(request.body).await.map_err(|error| Code::Body.because(error))?;
    origins.lock().sent.push(Seen {
        method,
        url,
        headers: request.headers,
        body,
        ..Seen::default()
    });
    canned.response().map_err(|why| Code::Upstream.because(why))
}

async fn text_of(body: Body) -> Result<String> {
    Ok(String::from_utf8_lossy(&body.collect().await.map_err(|error| anyhow!(error))?.to_bytes())
        .into_owned())
}
