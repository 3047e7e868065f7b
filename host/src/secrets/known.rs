//! What is commonly true of well-known credentials.

/// Headers in which a placeholder is always swapped. They carry credentials and nothing that an
/// origin would store or show to others.
pub const CREDENTIAL_HEADERS: [&str; 7] = [
    "authorization",
    "api-key",
    "private-token",
    "x-amz-security-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
];

/// The hosts of a secret that goes by one of the usual names. Never a glob: providers give
/// subdomains to their customers.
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

/// The starts of tokens that say what kind they are. A placeholder keeps its value's, because tools
/// check it and choose a header by it. Longest first; running containers rely on none being removed.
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

pub fn public_prefix(value: &str) -> &'static str {
    PUBLIC_PREFIXES.into_iter().find(|prefix| value.starts_with(prefix)).unwrap_or_default()
}

/// The length of the public prefix that `text` ends with.
pub fn trailing_prefix(text: &[u8]) -> usize {
    PUBLIC_PREFIXES.into_iter().find(|prefix| text.ends_with(prefix.as_bytes())).map_or(0, str::len)
}
