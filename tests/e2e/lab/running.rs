//! A process under test, and what it printed.

use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

/// Long enough that only a hang reaches it. No test asserts how fast anything is.
const DEADLINE: Duration = Duration::from_secs(120);

/// A script that runs each line of its input.
pub const EVAL_LOOP: &str = r#"while read -r line; do eval "$line"; done"#;

/// A child process, which is killed when this is dropped.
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

/// Everything that has been read from a stream so far.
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

    /// Waits for `text` on standard error, and returns all of standard error so far.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) -> String {
        eventually(
            || self.stderr.has_ended() || self.stderr.text().contains(text),
            || format!("{text:?} in {:?}", self.stderr.text()),
        );
        let text_so_far = self.stderr.text();
        assert!(text_so_far.contains(text), "it ended without {text:?}: {text_so_far}");
        text_so_far
    }

    /// Waits until standard error contains `text` or is closed, and returns whether it contains
    /// `text`.
    #[track_caller]
    pub fn try_wait_for_stderr(&self, text: &str) -> bool {
        eventually(
            || self.stderr.has_ended() || self.stderr.text().contains(text),
            || format!("{text:?} in {:?}", self.stderr.text()),
        );
        self.stderr.text().contains(text)
    }

    /// Sends one command to a shell that runs [`EVAL_LOOP`], and returns its line of output.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        let before = self.stdout.text().len();
        self.send_line(command);
        let line = || Some(self.stdout.text()[before..].split_once('\n')?.0.to_owned());
        eventually(
            || line().is_some(),
            || format!("the answer to {command:?} in {:?}", self.stderr.text()),
        );
        line().unwrap()
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the process to exit, along with every process that shares its output.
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
    pub fn reports(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is not in {self:#?}");
        self
    }
}

impl Transcript {
    pub fn of(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let buffer = bytes.clone();
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = stream.read(&mut chunk) {
                buffer.lock().extend_from_slice(&chunk[..count]);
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
