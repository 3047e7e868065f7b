//! Facts about well-known credentials.

/// Headers in which a placeholder is always swapped. They carry credentials and nothing that an
/// origin would store or show to others.
pub(crate) const CREDENTIAL_HEADERS: [&str; 7] = [
    "authorization",
    "api-key",
    "private-token",
    "x-amz-security-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
];

/// The default hosts for a secret with a well-known name. They are never globs, because providers give subdomains to
/// their customers.
pub fn hosts_of(name: &str) -> Option<&'static [&'static str]> {
    Some(match name {
        "ANTHROPIC_API_KEY" | "ANTHROPIC_AUTH_TOKEN" | "CLAUDE_CODE_OAUTH_TOKEN" => {
            &["api.anthropic.com"]
        }
        "OPENAI_API_KEY" => &["api.openai.com"],
        "GITHUB_TOKEN" | "GH_TOKEN" => &[
            "github.com",
            "api.github.com",
            "codeload.github.com",
            "raw.githubusercontent.com",
            "uploads.github.com",
        ],
        "NPM_TOKEN" | "NODE_AUTH_TOKEN" => &["registry.npmjs.org"],
        _ => return None,
    })
}

/// Token prefixes, longest first. A placeholder keeps its value's prefix, because tools validate it and choose a header
/// by it. Never remove one: running containers rely on it.
const PUBLIC_PREFIXES: [&str; 12] = [
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "github_pat_",
    "sk-proj-",
    "sk-ant-",
    "glpat-",
    "gho_",
    "ghp_",
    "ghs_",
    "ghu_",
    "npm_",
    "sk-",
];

pub(crate) fn public_prefix(value: &str) -> &'static str {
    PUBLIC_PREFIXES.into_iter().find(|prefix| value.starts_with(prefix)).unwrap_or_default()
}

/// The length of the public prefix that `text` ends with.
pub(crate) fn trailing_prefix(text: &[u8]) -> usize {
    PUBLIC_PREFIXES.into_iter().find(|prefix| text.ends_with(prefix.as_bytes())).map_or(0, str::len)
}
