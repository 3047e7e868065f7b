//! Origins that write raw bytes, for behaviour that an HTTP library would not allow.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Lab;

pub struct Scripted {
    pub address: SocketAddr,
    notes: Arc<Mutex<Vec<String>>>,
}

/// One connection to a scripted origin.
pub struct Peer {
    pub stream: BufReader<TcpStream>,
    notes: Arc<Mutex<Vec<String>>>,
}

impl Lab {
    pub fn scripted(
        &self,
        route: &str,
        script: impl Fn(&mut Peer) + Send + Sync + 'static,
    ) -> Scripted {
        let origin = Scripted::start(script);
        self.route(route, origin.address);
        origin
    }

    /// Starts an origin that records one request head, sends `response` and closes.
    pub fn answering(
        &self,
        route: &str,
        response: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Scripted {
        self.scripted(route, move |peer| {
            let head = peer.head();
            peer.note(head);
            peer.send(&response);
        })
    }
}

impl Scripted {
    pub fn start(script: impl Fn(&mut Peer) + Send + Sync + 'static) -> Self {
        let (listener, script) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(script));
        let origin = Self { address: listener.local_addr().unwrap(), notes: Arc::default() };
        let notes = origin.notes.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                stream.set_nodelay(true).unwrap();
                let (script, notes) = (script.clone(), notes.clone());
                std::thread::spawn(move || {
                    script(&mut Peer { stream: BufReader::new(stream), notes })
                });
            }
        });
        origin
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    #[track_caller]
    pub fn await_notes(&self, expected: &[&str]) {
        super::eventually(
            || self.notes() == expected,
            || format!("{expected:?} in {:?}", self.notes()),
        );
    }
}

impl Peer {
    pub fn head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n")
            && self.stream.read_line(&mut head).is_ok_and(|count| count > 0)
        {}
        head
    }

    /// Returns whether the write succeeded.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.stream.get_mut().write_all(bytes.as_ref()).is_ok()
    }

    pub fn chunk(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        let bytes = bytes.as_ref();
        self.send([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    /// Reads until the other side closes, and returns the number of bytes.
    pub fn drain(&mut self) -> u64 {
        std::io::copy(&mut self.stream, &mut std::io::sink()).unwrap_or_default()
    }

    pub fn note(&self, text: impl ToString) {
        self.notes.lock().push(text.to_string());
    }
}
