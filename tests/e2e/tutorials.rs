//! Follows the pages in `docs/tutorials` as a reader would, and checks the output that they show.
//!
//! | Code block | What the test does |
//! |---|---|
//! | `sh`, or `sh terminal=NAME` | Types it into a shell that stays open for the rest of the page. |
//! | `text` | Compares it with all that the preceding `sh` block printed. Without one, that must be nothing. |
//! | `LANGUAGE file=PATH` | Writes the file. |
//!
//! In a `text` block, `...` or a timestamp matches any text within a line. A line of only `...`
//! matches any number of lines.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process_group};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::lab::isolation::PUBLIC_ADDRESS;
use crate::lab::{
    ALL_PROTOCOLS, Lab, Origin, Request, Response, Running, eventually, origin, reply, skip_without,
};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn protect_a_command() {
    follow(Lab::new(), "protect-a-command.md");
}

#[test]
fn write_a_handler() {
    if skip_without(&["node"]) {
        return;
    }
    // The lab has no network, so it gets a copy of the toolchain that `scripts/build-examples` fetched.
    let lab = Lab::new();
    let toolchains = lab.path("~/toolchains");
    let copy = r#"mkdir "$1" && cp -R "$0/target/toolchains/js" "$1" && chmod -R a+rX "$1""#;
    let status = Command::new("sh").args(["-c", copy, REPOSITORY]).arg(&toolchains).status();
    assert!(status.unwrap().success(), "fetch it first, with `scripts/build-examples`");
    lab.export("OUTBOUND_TOOLCHAINS", toolchains.to_str().unwrap());
    follow(lab, "write-a-handler.md");
}

#[test]
fn serve_containers() {
    let lab = Lab::new();
    lab.share_compiled_code("~/outbound-state");
    follow(lab, "serve-containers.md");
}

/// Runs the page in a network namespace of its own, because other tests also listen on port 443.
fn follow(lab: Lab, page: &'static str) {
    // Other tests share the runtime, so its threads must start in the suite's namespace.
    LazyLock::force(&origin::RUNTIME);
    let reader = std::thread::spawn(move || {
        // SAFETY: the table of file descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        crate::lab::isolation::configure_loopback().unwrap();
        let hosts = ["api.github.com", "registry.npmjs.org"];
        let _origin =
            Origin::start((PUBLIC_ADDRESS, 443).into(), &hosts, ALL_PROTOCOLS, github_and_npm);
        mismatches(lab.export("SSL_CERT_FILE", lab.path("origins.pem").to_str().unwrap()), page)
    });
    let mismatches = reader.join().unwrap();
    assert!(mismatches.is_empty(), "\n{}", mismatches.join("\n"));
}

/// Answers 200, except that GitHub's `/user` needs the token that the tutorial exports.
async fn github_and_npm(request: Request) -> Response {
    let has_token =
        request.headers().get("authorization").is_some_and(|sent| sent == "Bearer ghp_yourToken");
    let mut response = reply("{}");
    if request.uri().path() == "/user" && !has_token {
        *response.status_mut() = http::StatusCode::UNAUTHORIZED;
    }
    response
}

/// Runs the page's blocks in order, and describes each command whose output differs from the page's.
fn mismatches(lab: &Lab, page: &str) -> Vec<String> {
    let page = format!("docs/tutorials/{page}");
    let markdown = std::fs::read_to_string(Path::new(REPOSITORY).join(&page)).unwrap();
    let mut blocks = code_blocks(&markdown).into_iter().peekable();
    assert!(blocks.peek().is_some(), "{page} has no code blocks");
    let (mut terminals, mut mismatches) = (BTreeMap::new(), Vec::new());
    while let Some(Block { line, info, body }) = blocks.next() {
        if let Some((_, path)) = info.split_once(" file=") {
            lab.write(path, body);
            continue;
        }
        assert!(info == "sh" || info.starts_with("sh terminal="), "{page}:{line}: stray block");
        let shown = blocks.next_if(|next| next.info == "text").map_or("", |text| text.body);
        let printed = terminals.entry(info).or_insert_with(|| Terminal::open(lab)).run(body, shown);
        if !lines_match(&lines(shown), &lines(&printed)) {
            mismatches.push(format!(
                "{page}:{line}\n{body}--- the page shows:\n{shown}--- it printed:\n{printed}\n"
            ));
        }
    }
    mismatches
}

struct Block<'a> {
    line: usize,
    /// The text after the opening fence.
    info: &'a str,
    body: &'a str,
}

fn code_blocks(markdown: &str) -> Vec<Block<'_>> {
    let (mut line, mut blocks) = (1, Vec::new());
    for (index, part) in markdown.split("```").enumerate() {
        if index % 2 == 1 {
            let (info, body) = part.split_once('\n').unwrap();
            blocks.push(Block { line, info, body });
        }
        line += part.matches('\n').count();
    }
    blocks
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim_end).collect()
}

fn lines_match(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        (["...", rest @ ..], _) => {
            (0..=printed.len()).any(|skip| lines_match(rest, &printed[skip..]))
        }
        ([first, rest @ ..], [line, others @ ..]) => {
            line_matches(&without_timestamps(first), line) && lines_match(rest, others)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("...") else { return pattern == line };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).filter_map(|skip| line.get(skip..)).any(|end| line_matches(rest, end))
    })
}

fn without_timestamps(line: &str) -> String {
    let is_timestamp = |word: &str| word.starts_with("20") && word.ends_with('Z');
    let words = line.split(' ').map(|word| if is_timestamp(word) { "..." } else { word });
    words.collect::<Vec<_>>().join(" ")
}

/// A shell with its standard error merged into its output. Dropping it kills all that it started.
struct Terminal(Running);

impl Terminal {
    fn open(lab: &Lab) -> Self {
        let mut shell = Running::start(lab.command("bash").process_group(0));
        shell.send_line("exec 2>&1");
        Self(shell)
    }

    /// Returns what `commands` printed. If they end with `&`, it waits for as many lines as `shown` has.
    fn run(&mut self, commands: &str, shown: &str) -> String {
        const DONE: &str = "[done]";
        let start = self.0.printed().len();
        self.0.send_line(&format!("{commands}printf %s '{DONE}'"));
        let printed = || self.0.printed().split_off(start);
        let awaited = if commands.ends_with("&\n") { shown.lines().count() } else { 0 };
        eventually(
            || printed().contains(DONE) && printed().matches('\n').count() >= awaited,
            || format!("the output of\n{commands}--- it printed:\n{}", printed()),
        );
        printed().replace(DONE, "")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ =
            kill_process_group(Pid::from_raw(self.0.pid().cast_signed()).unwrap(), Signal::KILL);
    }
}
