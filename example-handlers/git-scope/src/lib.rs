//! `gitScope`: restricts git to the listed repositories, and pushes to the listed branches.

mod endpoint;
mod push;

use outbound_sdk::{Action, Context, Denial, Handler, Request, Result};
use wildmatch::WildMatch;

use self::endpoint::Endpoint;
use self::push::{Command, Push};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GitScope {
    /// If absent, every repository is allowed.
    repositories: Option<Vec<String>>,
    /// Branch names or full ref names. If empty, git is read-only.
    #[serde(default)]
    push: Vec<String>,
    #[serde(default)]
    delete: bool,
    /// Patterns for the options that `git push -o` may send.
    #[serde(default)]
    push_options: Vec<String>,
}

impl Handler for GitScope {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        if request.action().is_some() {
            return Ok(Action::Forward(request));
        }
        let Some((repository, endpoint)) = endpoint::of(&mut request) else {
            return Ok(Denial::new(
                "git-only",
                format!("this container may use {} only with git, over HTTP(S)", request.host()),
            )
            .into());
        };
        if let Some(listed) = self
            .repositories
            .as_ref()
            .filter(|listed| !listed.iter().any(|pattern| is_repository(pattern, &repository)))
        {
            return Ok(Denial::new(
                "git-repository",
                format!("this container may not use {repository}; it may use {}", list(listed)),
            )
            .into());
        }
        match endpoint {
            Endpoint::Read => {}
            _ if self.push.is_empty() => {
                return Ok(Denial::new(
                    "git-read-only",
                    format!("this container may only read {repository}"),
                )
                .into());
            }
            // A path of the git server's API could also contain `/info/lfs/`, and commit to any
            // branch.
            Endpoint::LargeFileWrite if self.repositories.is_none() => {
                return Ok(Denial::new(
                    "git-repository",
                    "this container may upload Git LFS files only to repositories listed in `repositories`, and none are listed; ask for the repository to be listed",
                )
                .into());
            }
            Endpoint::BeforePush | Endpoint::LargeFileWrite => {}
            Endpoint::Push => match Push::read(&mut request)? {
                Err(why) => return Ok(Denial::new("git-malformed", why).into()),
                Ok(push) => {
                    if let Some(denial) = self.check_push(&push)? {
                        return Ok(denial.into());
                    }
                }
            },
        }
        Ok(Action::Forward(request))
    }

    fn check(&self) -> Result<(), String> {
        let is_path = |pattern: &&String| {
            !trim_repository(pattern).is_empty() && !pattern.contains([':', '?'])
        };
        if let Some(wrong) = self.repositories.iter().flatten().find(|pattern| !is_path(pattern)) {
            return Err(format!(
                "repositories: write {wrong:?} as a path without its host, like \"owner/name\" or \"owner/*\""
            ));
        } else if let Some(wrong) =
            self.push.iter().find(|pattern| !push::is_ref_name(&pattern.replace('*', "x")))
        {
            return Err(format!(
                "push: {wrong:?} is not a valid branch or ref pattern; write it like \"agent/*\" or \"refs/tags/v*\""
            ));
        } else if self.delete && self.push.is_empty() {
            return Err(
                "delete: this applies to the branches in `push`, which is empty; list them there"
                    .to_owned(),
            );
        } else if !self.push_options.is_empty() && self.push.is_empty() {
            return Err("pushOptions: also list the branches in `push`".to_owned());
        }
        Ok(())
    }
}

impl GitScope {
    /// Returns `None` if the push is allowed.
    fn check_push(&self, push: &Push) -> Result<Option<Denial>> {
        let mut reasons: Vec<_> =
            push.commands.iter().map(|command| self.denial_reason(command)).collect();
        let refused =
            push.commands.iter().zip(&reasons).find_map(|(command, reason)| {
                Some(format!("{}: {}", command.name, reason.as_ref()?))
            });
        let is_listed = |option: &&String| {
            !option.contains(char::is_control)
                && self.push_options.iter().any(|pattern| WildMatch::new(pattern).matches(option))
        };
        let denial = match (refused, push.options.iter().find(|option| !is_listed(option))) {
            (Some(message), _) => Denial::new("git-ref", message),
            (None, Some(option)) => {
                // Omit the option's value, which may be a credential.
                let name = option.split('=').next().unwrap_or_default().escape_debug().to_string();
                let message = format!(
                    "this container may not use the push option {name:.100}; it may use {}",
                    list(&self.push_options)
                );
                reasons.fill(Some(message.clone()));
                Denial::new("git-push-option", message)
            }
            (None, None) => return Ok(None),
        };
        Ok(Some(match push.report(&reasons) {
            Some(report) => denial.with_reply(200, push::RESULT_TYPE, report)?,
            None => denial,
        }))
    }

    fn denial_reason(&self, command: &Command) -> Option<String> {
        let full_ref = |pattern: &String| {
            if pattern.starts_with("refs/") {
                pattern.clone()
            } else {
                format!("refs/heads/{pattern}")
            }
        };
        if !self
            .push
            .iter()
            .any(|pattern| WildMatch::new(&full_ref(pattern)).matches(&command.name))
        {
            return Some(format!("this container may push only to {}", list(&self.push)));
        }
        (command.deletes && !self.delete)
            .then(|| "this container may not delete this ref".to_owned())
    }
}

/// `*` matches only within one path segment.
fn is_repository(pattern: &str, repository: &str) -> bool {
    let [pattern, repository] =
        [pattern, repository].map(|path| trim_repository(path).split('/').collect::<Vec<_>>());
    pattern.len() == repository.len()
        && pattern
            .iter()
            .zip(repository)
            .all(|(pattern, segment)| WildMatch::new(pattern).matches(segment))
}

fn trim_repository(path: &str) -> &str {
    let path = path.trim_matches('/');
    path.strip_suffix(".git").unwrap_or(path)
}

fn list(names: &[String]) -> String {
    if names.is_empty() { "none".to_owned() } else { format!("{:.500}", names.join(", ")) }
}

outbound_sdk::export!(GitScope);
