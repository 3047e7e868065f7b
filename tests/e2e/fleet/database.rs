//! A real PostgreSQL, and connections to it that can be cut.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::time::Duration;

use rustix::process::Signal;

use crate::lab::{Lab, Running};

pub const PASSWORD: &str = "hunter2";
/// Below the kernel's ephemeral range, so that each port is still free after a restart.
static NEXT_PORT: AtomicU16 = AtomicU16::new(15432);

pub struct Postgres {
    pub port: u16,
    directory: &'static str,
    options: String,
    process: Option<Running>,
}

pub struct DatabaseLink {
    port: u16,
    pub faults: Arc<Faults>,
}

#[derive(Default)]
pub struct Faults {
    /// While this is set, data is delayed and connections stay open.
    pub is_cut: AtomicBool,
    pub drops_notifications: AtomicBool,
    pub dropped: AtomicUsize,
}

impl Postgres {
    pub fn new(lab: &Lab, options: &str) -> Self {
        lab.write("password", PASSWORD);
        let made = lab.shell("initdb --no-sync -A scram-sha-256 --pwfile password -U me data");
        assert!(made.status.success(), "{made:#?}");
        Self::start_in(lab, "data", options)
    }

    /// Starts a streaming replica of this server.
    pub fn standby(&self, lab: &Lab) -> Self {
        let made =
            lab.shell(&format!("pg_basebackup --no-sync -c fast -R -D standby -d {}", self.url()));
        assert!(made.status.success(), "{made:#?}");
        Self::start_in(lab, "standby", "")
    }

    fn start_in(lab: &Lab, directory: &'static str, options: &str) -> Self {
        let mut postgres = Self {
            port: NEXT_PORT.fetch_add(1, SeqCst),
            directory,
            options: options.to_owned(),
            process: None,
        };
        postgres.start(lab);
        postgres
    }

    pub fn start(&mut self, lab: &Lab) {
        let line = format!(
            "exec postgres -D {} -h 127.0.0.1 -p {} -k '' -c shared_buffers=16MB {}",
            self.directory, self.port, self.options
        );
        let process = Running::start(lab.command("sh").args(["-c", &line]));
        process.wait_for_stderr("ready to accept");
        self.process = Some(process);
    }

    /// Stops without a checkpoint, so that the next start recovers from the log.
    pub fn crash(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal(Signal::QUIT);
            process.finish();
        }
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    #[track_caller]
    pub fn query(&self, lab: &Lab, sql: &str) -> String {
        let output = Running::start(lab.command("psql").args([&self.url(), "-Atc", sql])).finish();
        assert!(output.status.success(), "{output:#?}");
        output.stdout.trim().to_owned()
    }

    pub fn link(&self) -> DatabaseLink {
        let (listener, faults, port) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Faults>::default(), self.port);
        let link =
            DatabaseLink { port: listener.local_addr().unwrap().port(), faults: faults.clone() };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                for (from, to, is_answer) in [(&near, &far, false), (&far, &near, true)] {
                    let (from, to, faults) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), faults.clone());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        let _ = faults.pass(&from, &to, is_answer);
                        faults.await_reconnection();
                        to.shutdown(Shutdown::Both)
                    });
                }
            }
        });
        link
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

impl DatabaseLink {
    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn cut(&self, is_cut: bool) {
        self.faults.is_cut.store(is_cut, SeqCst);
    }
}

impl Drop for DatabaseLink {
    fn drop(&mut self) {
        self.cut(false);
    }
}

impl Faults {
    fn pass(&self, mut from: &TcpStream, mut to: &TcpStream, is_answer: bool) -> io::Result<()> {
        loop {
            let mut message = vec![0; if is_answer { 5 } else { 1 << 16 }];
            if is_answer {
                // The message's type and length.
                from.read_exact(&mut message)?;
                message
                    .resize(1 + u32::from_be_bytes(message[1..].try_into().unwrap()) as usize, 0);
                from.read_exact(&mut message[5..])?;
            } else {
                let count @ 1.. = from.read(&mut message)? else { return Ok(()) };
                message.truncate(count);
            }
            self.await_reconnection();
            match is_answer && message[0] == b'A' && self.drops_notifications.load(SeqCst) {
                true => _ = self.dropped.fetch_add(1, SeqCst),
                false => to.write_all(&message)?,
            }
        }
    }

    fn await_reconnection(&self) {
        while self.is_cut.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn url(port: u16) -> String {
    format!("postgres://me:{PASSWORD}@127.0.0.1:{port}/postgres")
}
