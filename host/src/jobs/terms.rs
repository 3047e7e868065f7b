//! Holds a manifest against what the host and its tenant allow.

use std::num::NonZeroU32;
use std::path::PathBuf;

use outbound_policy::config::{EngineName, JobLimits, Tenant};
use outbound_policy::{ALLOW_HOSTS, Binding, Invalid, Place, PolicySpec, Step};

use super::manifest::Limits;
use super::{Jobs, Key, Manifest, Submission};
use crate::gateway::Rejection;
use crate::handlers::stock;

/// A job that may run.
pub struct Plan {
    pub key: Key,
    pub manifest: Manifest,
    pub limits: JobLimits,
    pub engine: EngineName,
    pub tenant: Option<Tenant>,
    pub inputs: PathBuf,
    pub stage: PathBuf,
    /// Whether messages may name paths of this machine.
    pub is_admin: bool,
}

impl Jobs {
    pub(super) fn plan(&self, submission: Submission) -> Result<Plan, Rejection> {
        let Submission { key, manifest, engine, inputs, is_admin } = submission;
        let (directory, stage) =
            self.directory.as_ref().zip(self.stage()).ok_or_else(super::once::stateless)?;
        let tenant = self.config.tenants.get(&key.tenant).cloned();
        match (manifest.policy(), &tenant) {
            (Some(policy), Some(tenant)) => check_policy(policy, tenant, &key.tenant)?,
            (Some(_), None) if !is_admin => {
                let why = format!(
                    "network: this tenant has none; write `deny`, or have [jobs.tenants.{}] added to the host's configuration",
                    key.tenant
                );
                return Err(Rejection::Forbidden(why));
            }
            _ => {}
        }
        let folders = self
            .config
            .inputs
            .clone()
            .unwrap_or_else(|| directory.join(crate::store::INPUTS_DIRECTORY));
        Ok(Plan {
            limits: within(&manifest.limits, self.config.most)?,
            engine: engine.or(self.config.engine).or_else(installed).unwrap_or(EngineName::Docker),
            inputs: inputs.unwrap_or_else(|| folders.join(&key.tenant)),
            key,
            manifest,
            tenant,
            stage,
            is_admin,
        })
    }
}

impl Plan {
    /// The manifest's, behind a guard that keeps it to the tenant's hosts.
    pub fn policy(&self) -> PolicySpec {
        let mut policy = self.manifest.policy().cloned().unwrap_or_default();
        if let Some(tenant) = self.tenant.as_ref().filter(|_| self.manifest.policy().is_some()) {
            let hosts = tenant.hosts.iter().map(ToString::to_string).collect();
            let params = [(stock::ALLOWED_HOSTNAMES.to_owned(), hosts)].into_iter().collect();
            policy.guards.insert(0, Binding { params, ..Binding::to(ALLOW_HOSTS) });
        }
        policy
    }

    /// A mistake in that policy, at its place in the manifest.
    pub fn locate(&self, invalid: Invalid) -> Invalid {
        let (steps, added) = (invalid.place.steps(), usize::from(self.tenant.is_some()));
        let is_guard = steps.get(1) == Some(&Step::Key("guards".to_owned()));
        let place =
            steps.iter().enumerate().skip(1).fold(Place::at("network"), |place, (depth, step)| {
                match step {
                    Step::Key(key) => place.key(key),
                    Step::Index(index) if is_guard && depth == 2 => {
                        place.index(index.saturating_sub(added))
                    }
                    Step::Index(index) => place.index(*index),
                }
            });
        Invalid { place, ..invalid }
    }
}

fn check_policy(policy: &PolicySpec, tenant: &Tenant, name: &str) -> Result<(), Rejection> {
    let refuse = |kind: &str, wanted: &str| {
        Err(Rejection::Forbidden(format!(
            "network: this tenant may not use the {kind} {wanted:?}; have it added to jobs.tenants.{name}.{kind}s"
        )))
    };
    policy.bindings().try_for_each(|binding| match stock::secret_named_by(binding) {
        Some(secret) if !tenant.secrets.iter().any(|own| own == secret) => refuse("secret", secret),
        _ if stock::is_reserved(&binding.handler) || tenant.handlers.contains(&binding.handler) => {
            Ok(())
        }
        _ => refuse("handler", &binding.handler),
    })
}

/// What is left out is the usual, or the most if that is less.
fn within(asked: &Limits, most: JobLimits) -> Result<JobLimits, Invalid> {
    fn choose<T: Copy + PartialOrd + std::fmt::Display>(
        key: &str,
        asked: Option<T>,
        usual: T,
        most: T,
    ) -> Result<T, Invalid> {
        match asked {
            Some(asked) if asked > most => Err(Place::at("limits").key(key).invalid(format_args!(
                "this host allows at most {most} (jobs.most.{})",
                key.replace("_mb", "Mb")
            ))),
            asked => Ok(asked.unwrap_or(if usual < most { usual } else { most })),
        }
    }
    let whole =
        |key, asked, usual, most| choose(key, asked, NonZeroU32::new(usual).unwrap_or(most), most);
    Ok(JobLimits {
        seconds: whole("seconds", asked.seconds, 60, most.seconds)?,
        cpus: choose("cpus", asked.cpus, 1.0, most.cpus)?,
        memory_mb: whole("memory_mb", asked.memory_mb, 512, most.memory_mb)?,
        processes: whole("processes", asked.processes, 128, most.processes)?,
        disk_mb: whole("disk_mb", asked.disk_mb, 64, most.disk_mb)?,
        output_mb: whole("output_mb", asked.output_mb, 8, most.output_mb)?,
        input_mb: most.input_mb,
    })
}

fn installed() -> Option<EngineName> {
    let path = std::env::var_os("PATH")?;
    EngineName::ALL.into_iter().find(|engine| {
        std::env::split_paths(&path).any(|directory| directory.join(engine.as_str()).is_file())
    })
}
