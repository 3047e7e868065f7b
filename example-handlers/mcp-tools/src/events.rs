//! Relays a stream of server-sent events, sending each event as soon as it is complete.

use outbound_sdk::{Action, Error, Response, Result};

#[derive(Default)]
struct Splitter {
    event: Vec<u8>,
    /// Whether the current line is non-empty.
    is_in_line: bool,
    last_was_cr: bool,
}

/// `edit` receives each event's data and may return a replacement. An event longer than `limit`
/// aborts the stream if `must_edit` is set, and otherwise is relayed without being parsed.
pub fn rewrite(
    mut response: Response,
    limit: usize,
    must_edit: bool,
    mut edit: impl FnMut(&[u8]) -> Result<Option<String>>,
) -> Result<Action> {
    let Some(mut body) = response.take_body() else { return Ok(response.into()) };
    let (mut writer, mut splitter) = (response.stream(), Splitter::default());
    while let Some(chunk) = body.read()? {
        for event in chunk.into_iter().filter_map(|byte| splitter.push(byte)) {
            writer.write(edited(event, &mut edit)?)?;
        }
        if splitter.event.len() > limit {
            if must_edit {
                return Err(Error::new(
                    "body-too-large",
                    "a server-sent event is too long to filter",
                ));
            }
            writer.write(std::mem::take(&mut splitter.event))?;
        }
    }
    writer.write(edited(splitter.event, &mut edit)?)?;
    writer.finish().map(|()| Action::Done)
}

impl Splitter {
    /// Returns the event that `byte` completes, if any. A line ends with CR, LF or CRLF.
    fn push(&mut self, byte: u8) -> Option<Vec<u8>> {
        self.event.push(byte);
        let is_lf_of_crlf =
            std::mem::replace(&mut self.last_was_cr, byte == b'\r') && byte == b'\n';
        let is_complete = match byte {
            // Relay the LF of a final CRLF immediately: some clients wait for it.
            _ if is_lf_of_crlf => self.event.len() == 1,
            b'\r' | b'\n' => !std::mem::replace(&mut self.is_in_line, false),
            _ => {
                self.is_in_line = true;
                false
            }
        };
        is_complete.then(|| std::mem::take(&mut self.event))
    }
}

fn edited(
    event: Vec<u8>,
    mut edit: impl FnMut(&[u8]) -> Result<Option<String>>,
) -> Result<Vec<u8>> {
    let lines = event.split(|byte| matches!(byte, b'\r' | b'\n')).filter(|line| !line.is_empty());
    let (data, others): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with(b"data:"));
    let data =
        edit(&data.iter().map(|line| &line["data:".len()..]).collect::<Vec<_>>().join(&b'\n'))?;
    let Some(data) = data else { return Ok(event) };
    // If the event ended with CR, keep that ending, because an LF may still follow.
    let end: &[u8] = if event.ends_with(b"\r") { b"\r\n\r" } else { b"\n\n" };
    Ok([
        others.into_iter().flat_map(|line| [line, b"\n"]).collect::<Vec<_>>().concat(),
        b"data: ".into(),
        data.trim().replace('\n', "").into(),
        end.into(),
    ]
    .concat())
}
