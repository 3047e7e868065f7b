//! The commands and options at the start of a push, and the report that git expects for them. The pack that follows
//! never enters Wasm.

use outbound_sdk::{Request, Result};

pub const RESULT_TYPE: &str = "application/x-git-receive-pack-result";
const FIRST_LOOK: u32 = 4096;
/// Room for some 30,000 refs.
const MAX_COMMANDS: u32 = 4 << 20;
const FLUSH: &[u8] = b"0000";
const MALFORMED: &str = "the commands of this push cannot be read";

#[derive(Default)]
pub struct Push {
    pub commands: Vec<Command>,
    /// Those of `git push -o`, with which a server may merge a branch or skip its checks.
    pub options: Vec<String>,
    capabilities: Vec<String>,
}

pub struct Command {
    pub name: String,
    pub deletes: bool,
}

impl Push {
    pub fn read(request: &mut Request) -> Result<Result<Self, &'static str>> {
        let mut limit = FIRST_LOOK;
        loop {
            let start = request.peek(limit)?;
            match Self::parse(&start.bytes, start.complete).transpose() {
                Some(parsed) => return Ok(parsed),
                None if start.complete => return Ok(Err(MALFORMED)),
                None if limit >= MAX_COMMANDS => {
                    return Ok(Err("this push has too many refs or options; push fewer at a time"));
                }
                None => limit *= 4,
            }
        }
    }

    /// None for a client that takes no report. `reasons` has a place for each command, and all of them fail.
    pub fn report(&self, reasons: &[Option<String>]) -> Option<Vec<u8>> {
        let has = |start| self.capabilities.iter().any(|capability| capability.starts_with(start));
        let refusals = self.commands.iter().zip(reasons).map(|(command, reason)| {
            format!(
                "ng {} outbound: {}\n",
                command.name,
                reason.as_deref().unwrap_or("another ref of this push is refused")
            )
        });
        let lines = ["unpack ok\n".to_owned()]
            .into_iter()
            .chain(refusals)
            .flat_map(|line| packet(line.as_bytes()));
        let report: Vec<u8> = lines.chain(FLUSH.iter().copied()).collect();
        let in_band = || {
            report
                .chunks(900)
                .flat_map(|chunk| packet(&[&[1], chunk].concat()))
                .chain(FLUSH.iter().copied())
                .collect()
        };
        has("report-status").then(|| if has("side-band") { in_band() } else { report.clone() })
    }

    /// None where the commands or options go on past `bytes`.
    fn parse(mut bytes: &[u8], is_complete: bool) -> Result<Option<Self>, &'static str> {
        let mut push = Self::default();
        let Some(commands) = lines(&mut bytes)? else { return Ok(None) };
        commands.into_iter().try_for_each(|line| push.add(line))?;
        // Before a large push, git probes with a flush alone.
        if push.commands.is_empty() && !bytes.is_empty() {
            return Err(MALFORMED);
        }
        // Whatever its capabilities say, all that comes before the pack is taken for options.
        if !(bytes.starts_with(b"PACK") || bytes.is_empty() && is_complete) {
            let Some(options) = lines(&mut bytes)? else { return Ok(None) };
            push.options.extend(options.into_iter().map(str::to_owned));
        }
        Ok(Some(push))
    }

    fn add(&mut self, line: &str) -> Result<(), &'static str> {
        let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        if capabilities.contains(['\0', '\n']) {
            return Err(MALFORMED);
        }
        self.capabilities.extend(capabilities.split(' ').map(str::to_owned));
        let is_id = |id: &str| {
            matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            ["push-cert"] => return Err("a signed push cannot be checked; push without --signed"),
            [old, new, name]
                if is_id(old) && is_id(new) && name.starts_with("refs/") && is_ref_name(name) =>
            {
                // Gerrit also takes them in the name, as in `refs/for/main%submit`.
                if let Some((_, options)) =
                    name.split_once('%').filter(|_| name.starts_with("refs/for/"))
                {
                    self.options.extend(options.split(',').map(str::to_owned));
                }
                self.commands.push(Command {
                    name: name.to_owned(),
                    deletes: new.bytes().all(|digit| digit == b'0'),
                });
            }
            _ => return Err(MALFORMED),
        }
        Ok(())
    }
}

/// Takes the packets up to a flush from the start of `bytes`. None if no flush has come yet.
fn lines<'a>(bytes: &mut &'a [u8]) -> Result<Option<Vec<&'a str>>, &'static str> {
    let mut lines = Vec::new();
    while let Some((digits, rest)) = bytes.split_at_checked(4) {
        let digits = str::from_utf8(digits)
            .ok()
            .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let length = match digits.and_then(|digits| usize::from_str_radix(digits, 16).ok()) {
            Some(0) => {
                *bytes = rest;
                return Ok(Some(lines));
            }
            Some(length @ 4..) => length - 4,
            _ => return Err(MALFORMED),
        };
        let Some((line, rest)) = rest.split_at_checked(length) else { break };
        let line = str::from_utf8(line).map_err(|_| MALFORMED)?;
        lines.push(line.strip_suffix('\n').unwrap_or(line));
        *bytes = rest;
    }
    Ok(None)
}

/// Strict enough that no server finds another ref in it.
pub fn is_ref_name(name: &str) -> bool {
    name.len() <= 1024
        && !name.contains(|c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c))
        && !name.contains("..")
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}

fn packet(content: &[u8]) -> Vec<u8> {
    [format!("{:04x}", content.len() + 4).as_bytes(), content].concat()
}
