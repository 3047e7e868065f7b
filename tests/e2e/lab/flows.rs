//! Long-running requests, for testing which changes end them.

use std::sync::Arc;

use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::client::RawClient;
use super::origin::upgrading;
use super::{ALL_PROTOCOLS, Lab, Origin, Request, eventually, reply};

/// Starts an origin, and returns it with the upload bytes that it has read.
pub fn recording(lab: &Lab, host: &str) -> (Origin, Arc<Mutex<String>>) {
    let uploaded = Arc::<Mutex<String>>::default();
    let record = uploaded.clone();
    let origin = lab.origin_with(host, ALL_PROTOCOLS, move |mut request: Request| {
        let record = record.clone();
        async move {
            if request.headers().contains_key("upgrade") {
                return upgrading(request).await;
            }
            while let Some(Ok(frame)) = request.body_mut().frame().await {
                record.lock().push_str(str::from_utf8(frame.data_ref().unwrap()).unwrap());
            }
            reply("")
        }
    });
    (origin, uploaded)
}

/// A kept-alive connection, an unfinished upload and a WebSocket to one host.
pub struct Flows {
    url: String,
    idle: RawClient,
    upload: RawClient,
    socket: RawClient,
}

impl Flows {
    pub fn open(connect: impl Fn() -> RawClient, host: &str, uploaded: &Mutex<String>) -> Self {
        let (url, [mut idle, mut upload, mut socket]) =
            (format!("http://{host}/"), [(); 3].map(|()| connect()));
        uploaded.lock().clear();
        assert_eq!(idle.get(&url).status, 200);
        upload.send_head(&format!("PUT {url}"), "Content-Length: 11\r\n").unwrap();
        upload.send(b"before").unwrap();
        eventually(|| *uploaded.lock() == "before", || "the start of the upload".into());
        socket
            .send_head(&format!("GET {url}"), "Connection: upgrade\r\nUpgrade: websocket\r\n")
            .unwrap();
        assert_eq!(
            (socket.receive().unwrap().status, &*socket.line().unwrap()),
            (101, "greeting\n")
        );
        Self { url, idle, upload, socket }
    }

    #[track_caller]
    pub fn assert_alive(mut self, uploaded: &Mutex<String>) {
        self.upload.send(b"after").unwrap();
        self.socket.send(b"frame\n").unwrap();
        assert_eq!(
            (self.upload.receive().unwrap().status, &*self.socket.line().unwrap()),
            (200, "frame\n")
        );
        assert_eq!((self.idle.get(&self.url).status, &**uploaded.lock()), (200, "beforeafter"));
    }

    #[track_caller]
    pub fn assert_ended(self, uploaded: &Mutex<String>) {
        self.assert_ended_as("403 revoked", uploaded);
    }

    #[track_caller]
    pub fn assert_ended_as(mut self, outcome: &str, uploaded: &Mutex<String>) {
        let _ = (self.upload.send(b"after"), self.socket.send(b"frame\n"));
        assert_eq!(self.upload.receive().unwrap().outcome(), outcome);
        assert!(self.socket.line().is_err());
        assert_ne!(self.idle.exchange(&format!("POST {}", self.url), "", b"").unwrap().status, 200);
        assert_eq!(*uploaded.lock(), "before");
    }
}
