use outbound_policy::config::{ConfigError, TomlFile};
use outbound_policy::{Config, Place};

const SAMPLE: &str = r#"[upstream]
caFiles = ["corp-ca.pem"]
connectTo = { "api.test:443" = "127.0.0.1:8443" }
allowPrivate = ["10.1.0.0/16"]

[handlers.audit]
file = "audit.wasm"
grants = { switchTo = [{ handler = "noHttp" }] }

[secrets.GITHUB_TOKEN]
fromEnv = "GITHUB_TOKEN"
hosts = ["github.com", "api.github.com"]

[policy]
deniedHosts = ["gist.github.com"]
guards = [{ handler = "readOnly" }, { handler = "audit" }]

[policy.outboundByHost."café.test"]
handler = "respond"
params.body = """
two
lines"""
"#;

fn parse(bytes: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    TomlFile::new("outbound.toml", bytes.as_ref())?.parse()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = parse(SAMPLE).unwrap();
    assert_eq!(clean.policy.outbound_by_host["café.test"].params["body"], "two\nlines");
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    assert_eq!(parse(&windows).unwrap(), clean);
    assert_eq!(
        parse(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(),
        clean
    );
    assert_eq!(
        parse(windows.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()).unwrap(),
        clean
    );
}

#[test]
fn an_error_names_the_file_the_location_and_the_fix() {
    for (text, start, fix) in [
        (
            "[policy]\nallowed_hosts = []",
            "2:1: policy.allowed_hosts:",
            "did you mean `allowedHosts`?",
        ),
        ("colour = 1", "1:1: colour:", "the keys here are `upstream`, `dns`, `limits`"),
        (
            "[policy]\ndeniedHosts = [\n  'a.test',\n  'http://b.test',\n]",
            "4:3: policy.deniedHosts[1]:",
            "\"b.test\"",
        ),
        ("[policy]\ndeniedHosts = 'a.test'", "2:15: policy.deniedHosts:", "a list in [brackets]"),
        ("[policy]\noutbound = 'noHttp'", "2:12: policy.outbound:", "{ handler = \"noHttp\" }"),
        (
            "[policy]\noutbound = { params = {} }",
            "2:12: policy.outbound:",
            "the key `handler` is missing",
        ),
        (
            "[policy]\ndeniedHosts = [“a.test”]",
            "2:16: this is not valid TOML",
            "use straight quotes",
        ),
        (
            "[policy]\ntunnels\u{a0}= [] # it’s empty",
            "2:8: this is not valid TOML",
            "a no-break space",
        ),
        (
            "[policy]\ntunnels = [\n\u{a0} 'a.test',\n]",
            "3:1: this is not valid TOML",
            "a no-break space",
        ),
        (
            "[policy]\ntunnels =\u{200b} []",
            "2:10: this is not valid TOML",
            "an invisible character",
        ),
        ("[policy]\ntunnels = ['\u{a0}’'", "2:16: this is not valid TOML", "expected `]`"),
        ("```toml\n[policy]", "1:8: this is not valid TOML", "remove the code fence"),
        ("[secrets.T]\nfromEnv = ''\nhosts = []", "2:11: secrets.T.fromEnv:", "name the variable"),
        ("[limits]\nhandlerCpuMs = 0", "2:16: limits.handlerCpuMs:", "above zero"),
        (
            "[upstream]\nallowPrivate = ['db.test']",
            "2:17: upstream.allowPrivate[0]:",
            "`connectTo`",
        ),
        (
            "[upstream.connectTo]\n'a.test' = 'b.test:x'",
            "2:12: upstream.connectTo.\"a.test\":",
            "127.0.0.1:8443",
        ),
        ("[secrets.T]\nhosts = ['a.test']", "1:1: secrets.T:", "exactly one of `fromEnv`"),
        ("[handlers.'a b']\nfile = 'x'", "1:1: handlers.\"a b\":", "rename it"),
    ] {
        let message = parse(text).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("outbound.toml:{start}")) && message.contains(fix),
            "{message}"
        );
    }
}

#[test]
fn text_in_another_encoding_is_refused_with_its_line() {
    let message = parse(b"[policy]\n# caf\xe9\n").unwrap_err().to_string();
    assert_eq!(message, "outbound.toml:2: this is not UTF-8 text; save the file as UTF-8");
    for (bytes, start) in [
        (&b"\xff\xfe#\0\n\0#"[..], "outbound.toml:2: this is not valid UTF-16"),
        (b"\xfe\xff\0#\xd8\0\0#", "outbound.toml:1: this is not valid UTF-16"),
        (b"#\0\n\0", "outbound.toml:1: this has a NUL character"),
    ] {
        let message = parse(bytes).unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn a_pasted_secret_is_not_repeated() {
    let message =
        parse("[secrets.T]\nvalue = 'hunter2'\nhosts = ['a.test']").unwrap_err().to_string();
    assert!(message.contains("`fromEnv`") && !message.contains("hunter2"), "{message}");
}

#[test]
fn an_error_found_after_parsing_gets_a_line_and_column() {
    let source = TomlFile::new("outbound.toml", SAMPLE.as_bytes()).unwrap();
    let place = Place::at("policy").key("guards").index(1).key("params");
    assert_eq!(
        source.locate(&place.invalid("no")).to_string(),
        "outbound.toml:16:37: policy.guards[1].params: no"
    );
}
