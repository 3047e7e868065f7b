//! Explains why the kernel refused to create a namespace, and how to fix it.

use std::io;

/// A kind of namespace: its name in messages, and the `sysctl` setting that limits it.
#[derive(Clone, Copy)]
pub struct Namespace(&'static str, &'static str);

pub(crate) const USER: Namespace = Namespace("user", "user.max_user_namespaces");
pub const PID: Namespace = Namespace("PID", "user.max_pid_namespaces");
pub(crate) const NETWORK: Namespace = Namespace("network", "user.max_net_namespaces");
pub(crate) const MOUNT: Namespace = Namespace("mount", "user.max_mnt_namespaces");

/// The setting with which Ubuntu restricts user namespaces.
pub const APPARMOR: &str = "kernel.apparmor_restrict_unprivileged_userns";

pub fn refused(namespace: Namespace, error: impl Into<io::Error>) -> anyhow::Error {
    let program = std::env::current_exe().unwrap_or_default();
    anyhow::anyhow!(explain(namespace, &error.into(), &program.display().to_string(), setting))
}

/// The value of a `sysctl` setting.
pub fn setting(name: &str) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
        .ok()?
        .trim()
        .parse()
        .ok()
}

pub(crate) fn is_disabled(Namespace(_, limit): Namespace) -> bool {
    setting(limit) == Some(0)
}

fn explain(
    Namespace(name, limit): Namespace,
    error: &io::Error,
    program: &str,
    setting: impl Fn(&str) -> Option<u64>,
) -> String {
    const DEBIAN: &str = "kernel.unprivileged_userns_clone";
    let fix = match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EUSERS) => format!("These namespaces are disabled, or their limit has been reached. Allow more with `sudo sysctl -w {limit}=16384`."),
        Some(libc::EINVAL) => format!("This kernel was built without {name} namespaces; use one that has them."),
        Some(libc::EPERM | libc::EACCES) if setting(DEBIAN) == Some(0) => format!("Only root may create them on this machine. Allow them with `sudo sysctl -w {DEBIAN}=1`."),
        Some(libc::EPERM | libc::EACCES) if setting(APPARMOR) == Some(1) => format!(
            "AppArmor restricts them. Allow them for this program with\n  \
             echo 'abi <abi/4.0>, profile outbound \"{program}\" flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/outbound\n  \
             sudo apparmor_parser -r /etc/apparmor.d/outbound\n\
             or for all programs with `sudo sysctl -w {APPARMOR}=0`."
        ),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => "A seccomp filter, a security module or a chroot forbids it. In Docker, start the container \
            with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`."
            .to_owned(),
        _ => "The machine may be short of memory or processes.".to_owned(),
    };
    format!("the kernel refuses a {name} namespace: {error}\n{fix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_own_fix() {
        for (errno, set, fix) in [
            (libc::ENOSPC, ("", 0), "sysctl -w user.max_user_namespaces="),
            (libc::EINVAL, ("", 0), "built without user namespaces"),
            (
                libc::EPERM,
                ("kernel.unprivileged_userns_clone", 0),
                "kernel.unprivileged_userns_clone=1",
            ),
            (
                libc::EACCES,
                ("kernel.apparmor_restrict_unprivileged_userns", 1),
                "profile outbound \"/bin/outbound\"",
            ),
            (
                libc::EPERM,
                ("kernel.apparmor_restrict_unprivileged_userns", 0),
                "seccomp=unconfined",
            ),
        ] {
            let message =
                explain(USER, &io::Error::from_raw_os_error(errno), "/bin/outbound", |name| {
                    (name == set.0).then_some(set.1)
                });
            assert!(message.contains(fix), "{message}");
        }
    }
}
