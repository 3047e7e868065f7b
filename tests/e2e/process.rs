//! Under `run` a command starts, receives signals and exits as it would without `outbound`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::lab::running::Transcript;
use crate::lab::{Lab, eventually, skip_without};

pub fn children_of(parent: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    pids.filter(|pid| {
        fs::read_to_string(format!("/proc/{pid}/status"))
            .is_ok_and(|status| status.contains(&format!("\nPPid:\t{parent}\n")))
    })
    .collect()
}

#[test]
fn the_exit_status_passes_through() {
    let lab = Lab::new();
    assert_eq!(lab.run(&[], "exit 42").status.code(), Some(42));
    assert_eq!(lab.run(&[], "kill -TERM $$").status.signal(), Some(libc::SIGTERM));
    assert_eq!(lab.run(&[], "kill -KILL $$").status.signal(), Some(libc::SIGKILL));
    lab.shell("outbound run no-such-program; echo $?; outbound run ./origins.pem; echo $?")
        .prints(&["127", "126"])
        .reports("cannot run no-such-program");
}

#[test]
fn the_command_inherits_its_process_state_and_nothing_is_added_to_its_output() {
    let lab = Lab::new();
    lab.write("describe", r#"id -u; pwd; umask; ulimit -Sn; ls /proc/self/fd | xargs; grep -E '^Sig(Blk|Ign)' /proc/self/status; cat; printf '%q\n' "$ODD" "$@""#);
    let run = |prefix: &str| {
        lab.shell(&format!(r"ulimit -Sn 300; trap '' HUP; echo input | ODD=$'\xff\n' {prefix} bash describe -x '' $'\xfe' --config 7</dev/null"))
    };
    let (outside, inside) = (run(""), run("outbound run"));
    assert!(outside.stdout.contains("input"));
    assert_eq!((inside.stdout, inside.stderr), (outside.stdout, String::new()));
}

#[test]
fn signals_reach_the_command() {
    let script = r#"
        for signal in HUP INT QUIT USR1 USR2 WINCH; do trap "echo $signal" $signal; done
        trap 'echo TERM; exit 7' TERM
        echo ready; while :; do sleep 0.02; done"#;
    let run = Lab::new();
    let run = run.start(&[], script);
    run.wait_for("ready");
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
        (Signal::WINCH, "WINCH"),
        (Signal::TERM, "TERM"),
    ] {
        run.signal(signal);
        run.wait_for(name);
    }
    assert_eq!(
        run.finish()
            .prints(&["ready", "HUP", "INT", "QUIT", "USR1", "USR2", "WINCH", "TERM"])
            .status
            .code(),
        Some(7)
    );
}

#[test]
fn no_process_survives_the_command_or_the_launcher() {
    let lab = Lab::new();
    // Each of these processes holds the output open, and `finish` waits until it is closed.
    let script = "setsid sleep 1000 & (sleep 1000 &); echo ready; read -r";
    assert!(lab.run(&[], &format!("{script}; true")).status.success());

    let run = lab.start(&[], &format!("{script}; sleep 1000"));
    run.wait_for("ready");
    let init = children_of(run.pid())[0];
    run.signal(Signal::KILL);
    run.finish();
    eventually(
        || fs::read_link(format!("/proc/{init}/ns/net")).is_err(),
        || "the namespace to go".into(),
    );
}

/// An interactive shell on a terminal.
struct Terminal {
    shell: Child,
    keyboard: File,
    screen: Transcript,
    read: usize,
}

impl Terminal {
    fn open(lab: &Lab) -> Self {
        // Other tests' children must not keep the terminal open.
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        let line = File::from(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let mut shell = lab.command("bash");
        shell.args(["--norc", "--noediting", "-i"]).env("PS1", "prompt>");
        shell.stdin(line.try_clone().unwrap()).stdout(line.try_clone().unwrap()).stderr(line);
        // SAFETY: two system calls, which neither allocate nor lock.
        unsafe {
            shell.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
        let mut terminal = Self {
            shell: shell.spawn().unwrap(),
            screen: Transcript::of(keyboard.try_clone().unwrap()),
            keyboard,
            read: 0,
        };
        terminal.exchange("stty -echo; echo $((40 + 2))\n", "42");
        terminal
    }

    #[track_caller]
    fn exchange(&mut self, keys: &str, awaited: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        let position = || self.screen.text()[self.read..].find(awaited);
        eventually(|| position().is_some(), || format!("{awaited:?} on {:?}", self.screen.text()));
        self.read += position().unwrap() + awaited.len();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn job_control_works_at_a_terminal_alone_and_in_a_pipeline() {
    let lab = Lab::new();
    lab.write("job", r#"trap 'echo "interrupt $((++count))"' INT; echo started; until [ "$line" = end ]; do read -r -t 0.1 line && echo "got $line"; done; exit 3"#);
    for (suffix, status) in [("", "3"), ("| (trap '' INT; cat)", "0")] {
        let mut terminal = Terminal::open(&lab);
        terminal.exchange(&format!("outbound run bash job {suffix}\n"), "started");
        terminal.exchange("\x03", "interrupt 1");
        terminal.exchange("\x1a", "Stopped");
        terminal.exchange("fg\n", "outbound run");
        terminal.exchange("again\n", "got again");
        terminal.exchange("end\n", "prompt>");
        terminal.exchange("echo status $?\n", &format!("status {status}"));
        assert!(!terminal.screen.text().contains("interrupt 2"));
    }
}

#[test]
fn an_interactive_shell_inside_has_job_control_of_its_own() {
    let lab = Lab::new();
    let mut terminal = Terminal::open(&lab);
    terminal.exchange("PS1='inner>' outbound run sh -i\n", "inner>");
    terminal.exchange("sh -c 'echo sleeping; exec sleep 1000'\n", "sleeping");
    terminal.exchange("\x03", "inner>");
    terminal.exchange("exit 5\n", "prompt>");
    terminal.exchange("echo status $?\n", "status 5");
}

#[test]
fn the_command_cannot_type_into_the_terminal() {
    if skip_without(&["perl"]) {
        return;
    }
    let lab = Lab::new();
    let inject = format!(
        r#"perl -e '$key = " "; ioctl(STDIN, {}, $key); print "errno ", $! + 0, "\n"'"#,
        libc::TIOCSTI
    );
    let mut terminal = Terminal::open(&lab);
    terminal.exchange(&format!("outbound run {inject}\n"), &format!("errno {}\r", libc::EPERM));
}
