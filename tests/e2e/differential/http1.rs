//! A raw HTTP/1.1 client and origin. A library would normalize the details that the test compares.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::case::{
    Case, Expectation, Fields, Framing, Message, Plan, RequestLine, Response, StatusLine,
};
use super::client::Stream;
use super::origin::Script;

pub const HOP_HEADERS: [(&str, &str); 4] = [
    ("Connection", "keep-alive, X-Hop"),
    ("Keep-Alive", "timeout=600"),
    ("Proxy-Connection", "keep-alive"),
    ("x-hop", "1"),
];

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    pub is_reusable: bool,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream: BufReader::new(stream), is_reusable: true }
    }

    pub async fn exchange(&mut self, case: &Case) -> Result<(Vec<Response>, Response)> {
        let RequestLine { method, target } = &case.request.message.line;
        let line = [method.as_bytes(), b" ", &target.0, b" HTTP/1.1"].concat();
        self.write(&head(line, &framed(&case.request))).await?;
        let mut is_waiting = case.expectation != Expectation::Absent;
        if !is_waiting {
            self.write_body(&case.request).await?;
        }
        let mut interim = Vec::new();
        let mut response = loop {
            let response = self.read_response_head().await?;
            if response.line.status >= 200 {
                break response;
            }
            if response.line.status == 100 && std::mem::take(&mut is_waiting) {
                self.write_body(&case.request).await?;
            }
            interim.push(response);
        };
        if response.line.allows_body(method) && !self.read_body(&mut response).await? {
            let mut body = Vec::new();
            self.stream.read_to_end(&mut body).await?;
            (response.body, self.is_reusable) = (body.into(), false);
        }
        ensure!(self.stream.buffer().is_empty(), "more follows the response {response:?}");
        self.is_reusable &= !is_waiting && response.headers.get("connection") != Some(b"close");
        Ok((interim, response))
    }

    pub async fn serve(mut self, script: Script) -> Result<()> {
        while self.is_reusable {
            let (line, headers) = self.read_head().await?;
            let [method, target, b"HTTP/1.1"] = words(&line)? else { bail!("not HTTP/1.1") };
            let line =
                RequestLine { method: str::from_utf8(method)?.into(), target: target.into() };
            let (mut request, (case, arrival)) = (Message::new(line, headers), script.take()?);
            let mut headers = framed(&case.response);
            self.write_interim(&case.early).await?;
            if case.expectation == Expectation::Refused {
                headers.0.insert(0, ("Connection".into(), "close".into()));
                self.is_reusable = false;
            } else {
                self.read_body(&mut request).await?;
            }
            drop(arrival.send(request));
            self.write_interim(&case.late).await?;
            self.write(&head(status_line(&case.response.message.line), &headers)).await?;
            self.write_body(&case.response).await?;
            self.is_reusable &= case.response.framing != Framing::UntilClose;
        }
        // Closing with unread bytes would reset the connection, and the client could lose the
        // response.
        self.stream.shutdown().await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await?;
        Ok(())
    }

    async fn write_interim(&mut self, responses: &[Response]) -> Result<()> {
        for response in responses {
            self.write(&head(status_line(&response.line), &response.headers)).await?;
        }
        Ok(())
    }

    async fn write_body<Line>(&mut self, plan: &Plan<Line>) -> Result<()> {
        let is_chunked = plan.framing == Framing::Chunked;
        for piece in plan.pieces() {
            if is_chunked {
                let size = format!("{:X}\r\n", piece.len());
                self.write(&[size.as_bytes(), &piece, b"\r\n"].concat()).await?;
            } else {
                self.write(&piece).await?;
            }
        }
        if is_chunked {
            self.write(&head(b"0".into(), &plan.message.trailers)).await?;
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }

    async fn read_response_head(&mut self) -> Result<Response> {
        // httparse drops a reason phrase that has a byte above 127.
        let (line, headers) = self.read_head().await?;
        let [b"HTTP/1.1", status, reason] = words(&line)? else { bail!("not HTTP/1.1") };
        let line = StatusLine { status: str::from_utf8(status)?.parse()?, reason: reason.into() };
        Ok(Message::new(line, headers))
    }

    async fn read_head(&mut self) -> Result<(Vec<u8>, Fields)> {
        Ok((self.read_line().await?, self.read_fields().await?))
    }

    /// Reads a body with a length or chunked framing, and returns whether there was one.
    async fn read_body<Line>(&mut self, message: &mut Message<Line>) -> Result<bool> {
        let mut body = Vec::new();
        match ["content-length", "transfer-encoding"].map(|name| message.headers.get(name)) {
            [None, None] => return Ok(false),
            [Some(length), None] => body = self.read(str::from_utf8(length)?.parse()?).await?,
            [None, Some(b"chunked")] => {
                while let size @ 1.. =
                    usize::from_str_radix(str::from_utf8(&self.read_line().await?)?, 16)?
                {
                    body.extend(self.read(size).await?);
                    ensure!(self.read_line().await?.is_empty(), "a chunk is too long");
                }
                message.trailers = self.read_fields().await?;
            }
            _ => bail!("the framing is ambiguous: {:?}", message.headers),
        }
        message.body = body.into();
        Ok(true)
    }

    async fn read_fields(&mut self) -> Result<Fields> {
        let mut fields = Fields::default();
        loop {
            let mut line = self.read_line().await?;
            if line.is_empty() {
                return Ok(fields);
            }
            line.extend(b"\r\n\r\n");
            let mut parsed = [httparse::EMPTY_HEADER];
            ensure!(httparse::parse_headers(&line, &mut parsed)?.is_complete());
            fields.push(parsed[0].name, parsed[0].value);
        }
    }

    async fn read_line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.stream.read_until(b'\n', &mut line).await?;
        Ok(line.strip_suffix(b"\r\n").context("the connection ended early")?.to_vec())
    }

    async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
}

/// Returns a message's headers, including the hop-by-hop ones.
fn framed<Line>(plan: &Plan<Line>) -> Fields {
    let mut headers = plan.message.headers.clone();
    if plan.framing == Framing::Chunked {
        headers.push("Transfer-Encoding", "chunked");
    }
    if plan.has_hop_headers {
        HOP_HEADERS.into_iter().for_each(|(name, value)| headers.push(name, value));
    }
    headers
}

fn status_line(line: &StatusLine) -> Vec<u8> {
    [format!("HTTP/1.1 {} ", line.status).as_bytes(), &line.reason.0].concat()
}

fn head(mut line: Vec<u8>, fields: &Fields) -> Vec<u8> {
    for (name, value) in &fields.0 {
        line.extend([b"\r\n", name.as_bytes(), b": ", &value.0].concat());
    }
    line.extend(b"\r\n\r\n");
    line
}

fn words(line: &[u8]) -> Result<[&[u8]; 3]> {
    let words: Vec<_> = line.splitn(3, |byte| *byte == b' ').collect();
    words.try_into().ok().with_context(|| format!("a bad first line: {}", line.escape_ascii()))
}
