//! What a launcher asks of a host, its own or another, and what it gets to start its command with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outbound_policy::{Config, WatchedPath};
use serde::{Deserialize, Serialize};

use crate::container::{Adjustments, Container};
use crate::gateway::{Gateway, Precondition, Registration, Rejection, Run};
use crate::sandbox::{Cover, Program};

#[derive(Deserialize, Serialize)]
pub struct Application {
    pub id: String,
    pub registration: Registration,
    pub adjustments: Adjustments,
    /// As the user gave it. Only the host knows every value that must be taken out.
    pub program: Program,
}

#[derive(Deserialize, Serialize)]
pub struct Admission {
    pub incarnation: String,
    pub ca_pem: String,
    pub program: Program,
    /// The placeholders and the ID, which are in the environment of `program` too.
    pub variables: BTreeMap<String, String>,
    /// The host's own, which the command must be kept from too.
    pub footprint: Footprint,
    /// Whether `--allow` would undo a denial by the host's lists, and one by `allowHosts`.
    pub allow_opens_lists: bool,
    pub allow_opens_handler: bool,
    pub has_peers: bool,
    #[serde(default)]
    pub watched: Vec<WatchedPath>,
}

/// The files and variables that a configuration stands on.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Footprint {
    pub files: Vec<(OsString, Cover)>,
    pub variables: Vec<String>,
    /// Where a server's `fromCommand` may look for code. They are read-only where a project has them.
    #[serde(default)]
    pub directories: Vec<OsString>,
}

impl Application {
    /// Makes or updates the container. One that is made here ends with `launcher`.
    pub async fn admit(
        self,
        gateway: &Arc<Gateway>,
        launcher: Option<i32>,
        footprint: Footprint,
    ) -> Result<(Arc<Container>, Admission), Rejection> {
        let run = Run {
            adjustments: self.adjustments,
            launcher,
            arguments: self.program.arguments.clone(),
        };
        let registration = Registration { run: Some(run), ..self.registration };
        let (container, _) = loop {
            match gateway.fetch(&self.id).await {
                Ok(_) | Err(Rejection::NotFound(_)) => gateway.check_lease()?,
                Err(rejection) => return Err(rejection),
            }
            match gateway
                .register(&self.id, registration.clone(), &Precondition::default(), "local")
                .await
            {
                Err(Rejection::Overtaken) => {}
                registered => break registered?,
            }
        };
        let program = conceal(self.program, &container);
        let snapshot = container.snapshot();
        let (spec, overrides) = (snapshot.settings.spec(gateway), &snapshot.settings.overrides);
        let admission = Admission {
            incarnation: container.identity.incarnation.clone(),
            ca_pem: container.identity.authority.pem().to_owned(),
            program,
            variables: container.environment(),
            footprint,
            has_peers: !snapshot.policy.peers().is_empty(),
            watched: snapshot.policy.watched_paths(),
            allow_opens_lists: overrides.allowed_hosts.is_none(),
            allow_opens_handler: overrides.bindings().next().is_none()
                && Adjustments::reach_allow_hosts(spec),
        };
        Ok((container, admission))
    }
}

/// The user's shell expands `$TOKEN` in an argument before `outbound` starts. One that cannot be
/// given a placeholder was refused when the run was registered.
fn conceal(program: Program, container: &Container) -> Program {
    let secrets = container.secrets();
    let conceal = |text: &OsStr| secrets.conceal(text.as_bytes()).map(OsString::from_vec);
    // A copy of a value under another name becomes the placeholder too, or else is left out.
    let inherited =
        program.environment.into_iter().filter_map(|(name, value)| Some((name, conceal(&value)?)));
    let added =
        container.environment().into_iter().map(|(name, value)| (name.into(), value.into()));
    Program {
        arguments: program
            .arguments
            .iter()
            .map(|argument| conceal(argument).unwrap_or_default())
            .collect(),
        environment: inherited.chain(added).collect(),
    }
}

impl Footprint {
    /// Of `config`, which was read from `file`, and of this program, which holds the stock handlers.
    pub fn of(config: &Config, file: Option<&Path>) -> Self {
        let commands = || {
            config.secrets.values().filter_map(|secret| secret.from_command.as_ref()?.split_first())
        };
        let mut footprint = Self {
            files: Vec::new(),
            directories: Vec::new(),
            variables: config
                .secrets
                .values()
                .filter_map(|secret| secret.from_env.clone())
                .chain(config.upstream.proxy_from_env.clone())
                .chain(config.otlp.as_ref().and_then(|otlp| otlp.headers_from_env.clone()))
                .collect(),
        };
        let has_password =
            config.upstream.proxy.as_ref().is_some_and(|url| url.credentials.is_some());
        footprint.add(
            if has_password || config.approvals.webhook.is_some() {
                Cover::Hidden
            } else {
                Cover::ReadOnly
            },
            file,
        );
        footprint.add(Cover::ReadOnly, &config.upstream.ca_files);
        footprint.add(Cover::Hidden, &config.identity.key_file);
        footprint.add(Cover::Hidden, &config.approvals.webhook_secret_file);
        footprint.add(Cover::ReadOnly, config.handlers.values().map(|handler| &handler.file));
        let programs =
            commands().map(|(program, _)| program).filter(|program| program.contains('/'));
        footprint
            .add(Cover::ReadOnly, programs.flat_map(|program| with_interpreter(program.as_ref())));
        // A later run would take one of that name that comes earlier on the `PATH`.
        let path = std::env::var_os("PATH").unwrap_or_default();
        for name in commands().filter_map(|(program, _)| Path::new(program).file_name()) {
            footprint.add(
                Cover::ReadOnly,
                std::env::split_paths(&path).map(|directory| directory.join(name)),
            );
        }
        footprint.add(Cover::ReadOnly, std::env::current_exe());
        footprint.add(
            Cover::Hidden,
            config.secrets.values().filter_map(|secret| secret.from_file.as_ref()),
        );
        footprint.add(
            Cover::Hidden,
            commands()
                .flat_map(|(_, arguments)| arguments)
                .filter(|path| Path::new(path).is_file()),
        );
        footprint
    }

    /// For a server, whose commands cannot be kept from the projects of runs that join it later.
    pub fn add_search_paths(&mut self, config: &Config) {
        for program in
            config.secrets.values().filter_map(|secret| secret.from_command.as_ref()?.first())
        {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let beside = Path::new(program).parent().map(Path::to_owned);
            let all = std::env::split_paths(&path).chain(beside).chain([".".into()]);
            self.directories.extend(
                all.filter_map(|directory| Some(std::path::absolute(directory).ok()?.into())),
            );
        }
    }

    pub fn add(&mut self, cover: Cover, paths: impl IntoIterator<Item: AsRef<Path>>) {
        self.files.extend(
            paths
                .into_iter()
                .filter_map(|path| Some((std::path::absolute(path).ok()?.into(), cover.clone()))),
        );
    }
}

/// A program, the interpreter on its first line, and the virtual environment of either.
fn with_interpreter(program: &Path) -> Vec<PathBuf> {
    let mut start = Vec::new();
    let _ = std::fs::File::open(program).and_then(|file| file.take(256).read_to_end(&mut start));
    let interpreter = start
        .strip_prefix(b"#!")
        .and_then(|line| line.trim_ascii_start().split(u8::is_ascii_whitespace).next());
    let files = [Some(program), interpreter.map(|path| Path::new(OsStr::from_bytes(path)))]
        .into_iter()
        .flatten();
    let environment = |file: &'_ Path| {
        file.ancestors()
            .nth(2)
            .filter(|above| above.join("pyvenv.cfg").exists())
            .map(Path::to_owned)
    };
    files.flat_map(|file| [Some(file.to_owned()), environment(file)]).flatten().collect()
}
