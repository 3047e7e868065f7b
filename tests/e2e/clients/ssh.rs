//! `ssh` checks who owns its configuration, and a user namespace changes how root's files appear.

use std::path::Path;

use crate::lab::{Lab, skip_without};

#[test]
fn ssh_reads_included_files_that_belong_to_root() {
    if skip_without(&["root", "ssh", "setpriv", "unshare"]) {
        return;
    }
    let lab = Lab::new();
    lab.write(
        "set-up",
        r#"set -e
        mount -t tmpfs -o mode=755 ssh /etc/ssh
        mount -t tmpfs -o mode=755 opt /opt
        mkdir /etc/ssh/ssh_config.d
        echo 'Include /etc/ssh/ssh_config.d/*.conf' >/etc/ssh/ssh_config
        printf 'Port 2222\nInclude /opt/nested\n' >/opt/linked
        echo 'User nested' >/opt/nested
        ln -s /opt/linked /etc/ssh/ssh_config.d/a.conf
        # Not as `nobody`, who would seem to own root's files.
        chown -R daemon . "$HOME"
        run() { XDG_CACHE_HOME=$HOME/.cache setpriv --reuid daemon --regid daemon --clear-groups outbound run "$@"; }
        show='ssh -G a.test | grep -E "^(user|port) " | xargs'
        run -- sh -c "$show"
        run --danger-all-files -- sh -c "$show; echo >>/opt/nested || echo read-only"
        run --hide /opt/nested -- sh -c "$show; grep -rs 'User nested' $HOME/.cache || true""#,
    );
    lab.start_with(Path::new("/nowhere"), true, "unshare --mount bash set-up").finish().prints(&[
        "user nested port 2222",
        "user nested port 2222",
        "read-only",
        "user daemon port 2222",
    ]);
}
