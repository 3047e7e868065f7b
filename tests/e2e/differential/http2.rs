//! An HTTP/2 client and origin.

use std::future::poll_fn;

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::case::{
    Case, Expectation, Fields, Framing, Message, Plan, RequestLine, Response, StatusLine, Text,
};
use super::client::Stream;
use super::origin::Script;

pub struct Connection {
    sender: SendRequest<Bytes>,
    scheme: &'static str,
}

impl Connection {
    pub async fn open(stream: Box<dyn Stream>, tls: bool) -> Result<Self> {
        let (sender, connection) = h2::client::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Self { sender, scheme: if tls { "https" } else { "http" } })
    }

    pub async fn exchange(&mut self, case: &Case) -> Result<(Vec<Response>, Response)> {
        let Plan { message: Message { line, headers, .. }, framing, .. } = &case.request;
        let mut headers = headers.clone();
        let (_, host) = headers.take("host").remove(0);
        let uri = Uri::builder().scheme(self.scheme).authority(&*host.0);
        let uri = uri.path_and_query(&*line.target.0).build()?;
        let mut request = http::Request::builder().method(&*line.method).uri(uri).body(())?;
        *request.headers_mut() = to_map(&headers);

        poll_fn(|context| self.sender.poll_ready(context)).await?;
        let (mut reply, mut stream) =
            self.sender.send_request(request, *framing == Framing::HeadOnly)?;
        let mut is_waiting = case.expectation != Expectation::Absent;
        if !is_waiting {
            send_body(&mut stream, &case.request)?;
        }
        let mut interim = Vec::new();
        while let Some(head) = poll_fn(|context| reply.poll_informational(context)).await {
            let head = from_head(&head?);
            if head.line.status == 100 && std::mem::take(&mut is_waiting) {
                send_body(&mut stream, &case.request)?;
            }
            interim.push(head);
        }
        let mut reply = reply.await?;
        let mut response = from_head(&reply);
        read_body(reply.body_mut(), &mut response).await?;
        Ok((interim, response))
    }
}

pub async fn serve(stream: Box<dyn Stream>, script: Script) -> Result<()> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, reply)) = connection.accept().await.transpose()? {
        tokio::spawn(answer(request, reply, script.clone()));
    }
    Ok(())
}

async fn answer(
    request: http::Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    script: Script,
) -> Result<()> {
    let ((head, mut body), (case, arrival)) = (request.into_parts(), script.take()?);
    let target = head.uri.path_and_query().context("no path")?.as_str().into();
    let line = RequestLine { method: head.method.to_string(), target };
    let mut request = Message::new(line, from_map(&head.headers));
    request.headers.push("host", head.uri.authority().context("no authority")?.as_str());
    request.headers.push(":scheme", head.uri.scheme_str().context("no scheme")?);

    case.early.iter().try_for_each(|head| reply.send_informational(to_head(head)))?;
    if case.expectation != Expectation::Refused {
        read_body(&mut body, &mut request).await?;
    }
    drop(arrival.send(request));
    case.late.iter().try_for_each(|head| reply.send_informational(to_head(head)))?;
    let is_all = case.response.framing == Framing::HeadOnly;
    send_body(&mut reply.send_response(to_head(&case.response.message), is_all)?, &case.response)
}

fn send_body<Line>(stream: &mut SendStream<Bytes>, plan: &Plan<Line>) -> Result<()> {
    let (trailers, mut pieces) = (&plan.message.trailers, plan.pieces().collect::<Vec<_>>());
    // END_STREAM is set on the last data frame or on a separate frame.
    let last = pieces.pop_if(|_| plan.framing == Framing::Length && trailers.0.is_empty());
    pieces.into_iter().try_for_each(|piece| stream.send_data(piece, false))?;
    if !trailers.0.is_empty() {
        stream.send_trailers(to_map(trailers))?;
    } else if plan.framing != Framing::HeadOnly {
        stream.send_data(last.unwrap_or_default(), true)?;
    }
    Ok(())
}

async fn read_body<Line>(stream: &mut RecvStream, message: &mut Message<Line>) -> Result<()> {
    let mut body = Vec::new();
    while let Some(data) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        body.extend_from_slice(&data);
    }
    message.body = body.into();
    message.trailers = from_map(&stream.trailers().await?.unwrap_or_default());
    Ok(())
}

fn to_head(response: &Response) -> http::Response<()> {
    let mut head = http::Response::builder().status(response.line.status).body(()).unwrap();
    *head.headers_mut() = to_map(&response.headers);
    head
}

fn from_head<Body>(head: &http::Response<Body>) -> Response {
    let line = StatusLine { status: head.status().as_u16(), reason: Text::default() };
    Message::new(line, from_map(head.headers()))
}

fn to_map(fields: &Fields) -> HeaderMap {
    let field = |(name, value): &(String, Text)| {
        (HeaderName::try_from(name).unwrap(), HeaderValue::from_bytes(&value.0).unwrap())
    };
    fields.0.iter().map(field).collect()
}

fn from_map(map: &HeaderMap) -> Fields {
    Fields(map.iter().map(|(name, value)| (name.to_string(), value.into())).collect())
}
