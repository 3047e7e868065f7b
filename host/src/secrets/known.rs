//! What is commonly true of well-known credentials.

/// Headers in which a placeholder is always swapped. They carry credentials and nothing that an
/// origin would store or show to others.
pub const CREDENTIAL_HEADERS: [&str; 6] =
    ["authorization", "api-key", "private-token", "x-api-key", "x-auth-token", "x-goog-api-key"];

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

/// The start of `value` that says what kind of token it is. A placeholder keeps it, because tools
/// check it and choose a header by it.
pub fn public_prefix(value: &str) -> &'static str {
    const LONGEST_FIRST: [&str; 12] = [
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
    LONGEST_FIRST.into_iter().find(|prefix| value.starts_with(prefix)).unwrap_or_default()
}
