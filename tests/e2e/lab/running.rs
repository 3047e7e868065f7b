//! A process under test, and what it printed.

use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

/// Only so that a hang fails: no test asserts how fast anything is.
const DEADLINE: Duration = Duration::from_secs(120);

/// A script that runs each line of its input.
pub const OBEY: &str = r#"while read -r line; do eval "$line"; done"#;

/// Killed when dropped.
pub struct Running {
    child: Child,
    stdout: Transcript,
    stderr: Transcript,
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// All that a stream has yielded so far.
pub struct Transcript(Arc<Mutex<Vec<u8>>>);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            stdout: Transcript::of(child.stdout.take().unwrap()),
            stderr: Transcript::of(child.stderr.take().unwrap()),
            child,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(
            || self.stdout.text().contains(text),
            || format!("{text:?} in {:?} {:?}", self.stdout.text(), self.stderr.text()),
        );
    }

    pub fn printed(&self) -> String {
        self.stdout.text()
    }

    /// Waits for `text` on standard error, and returns all that is there.
    #[track_caller]
    pub fn wait_until_told(&self, text: &str) -> String {
        eventually(
            || self.stderr.has_ended() || self.stderr.text().contains(text),
            || format!("{text:?} in {:?}", self.stderr.text()),
        );
        let told = self.stderr.text();
        assert!(told.contains(text), "it ended without {text:?}: {told}");
        told
    }

    /// Waits for `text` on standard error or for the end of that, and says whether `text` came.
    #[track_caller]
    pub fn is_told(&self, text: &str) -> bool {
        eventually(
            || self.stderr.has_ended() || self.stderr.text().contains(text),
            || format!("{text:?} in {:?}", self.stderr.text()),
        );
        self.stderr.text().contains(text)
    }

    /// Has a script that runs [`OBEY`] run one command, and returns its line of output.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        let before = self.stdout.text().len();
        self.say(command);
        let line = || Some(self.stdout.text()[before..].split_once('\n')?.0.to_owned());
        eventually(
            || line().is_some(),
            || format!("the answer to {command:?} in {:?}", self.stderr.text()),
        );
        line().unwrap()
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// Waits for the process to end, and for every other that shares its output.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        drop(self.child.stdin.take());
        let Self { child, stdout, stderr } = &mut self;
        eventually(
            || stdout.has_ended() && stderr.has_ended() && child.try_wait().unwrap().is_some(),
            || format!("the end, after {:?} {:?}", stdout.text(), stderr.text()),
        );
        Output { status: child.wait().unwrap(), stdout: stdout.text(), stderr: stderr.text() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Output {
    #[track_caller]
    pub fn prints(&self, lines: &[&str]) -> &Self {
        assert_eq!(self.stdout.lines().collect::<Vec<_>>(), lines, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn tells(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is not in {self:#?}");
        self
    }
}

impl Transcript {
    pub fn of(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = stream.read(&mut chunk) {
                shared.lock().extend_from_slice(&chunk[..count]);
            }
        });
        Self(bytes)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }

    fn has_ended(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool, awaited: impl Fn() -> String) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {}", awaited());
        std::thread::sleep(Duration::from_millis(5));
    }
}
