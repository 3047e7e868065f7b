use std::ffi::OsString;
use std::path::PathBuf;

use crate::cli::variables;

use super::publish::Publication;

pub const EXAMPLES: &str = "\
Examples:
  outbound run --secret GITHUB_TOKEN --allow '*.npmjs.org' -- npm install
  outbound run --allow github.com --handler readOnly -- git clone https://github.com/rust-lang/log
  outbound run --config outbound.toml -- ./agent";

#[derive(clap::Args)]
pub struct Flags {
    /// Allow a host, glob or CIDR block, such as example.com or '*.example.com:443'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub allow: Vec<String>,

    /// Pass connections to this destination on as they are, such as github.com:22 for SSH
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub tunnel: Vec<String>,

    /// Let this machine reach a TCP port inside, as 3000, 8080:3000 or 0.0.0.0:8080:3000
    #[arg(long, value_name = "PORT[:PORT]", value_delimiter = ',')]
    pub publish: Vec<Publication>,

    /// Give the command a placeholder for this variable, and send the value only to HOSTS (a list
    /// with commas; known for Anthropic's, OpenAI's, GitHub's and npm's usual names)
    #[arg(long, value_name = "NAME[@HOSTS]")]
    pub secret: Vec<String>,

    /// The catch-all: a stock handler such as allowHosts, noHttp, readOnly or rateLimit, a name
    /// from the configuration, a .wasm file, or a source file or directory to build
    #[arg(long, value_name = "NAME|SOURCE")]
    pub handler: Option<String>,

    /// The params of --handler, as a JSON object
    #[arg(long, value_name = "JSON", requires = "handler")]
    pub params: Option<String>,

    /// A configuration file in TOML
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The container's ID, as handlers see it [default: a random one]
    #[arg(long)]
    pub id: Option<String>,

    /// Join the `outbound serve` of this directory; if there is none, cache compiled handlers there
    #[arg(long, value_name = "DIR", env = variables::unless_empty(variables::STATE_DIR))]
    pub state_dir: Option<PathBuf>,

    /// Write the run's history to this file, for `outbound learn`, `replay` and `audit verify`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,

    /// Print a link to the console, where requests can be watched and approved
    #[arg(long)]
    pub console: bool,

    /// Pass this variable on although it looks like a credential
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = VariableName)]
    pub env: Vec<String>,

    #[command(flatten)]
    pub files: crate::cli::view::FileFlags,

    #[command(flatten)]
    pub(in crate::cli) verbosity: crate::cli::Verbosity,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Clone)]
struct VariableName;

/// Clap's own message would quote the argument, which may be a credential.
impl clap::builder::TypedValueParser for VariableName {
    type Value = String;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<String, clap::Error> {
        let name = value.to_str().filter(|name| !name.is_empty() && !name.contains('='));
        let why = "--env takes the name of an exported variable, without `=` or a value\n";
        name.map(str::to_owned)
            .ok_or_else(|| clap::Error::raw(clap::error::ErrorKind::InvalidValue, why))
    }
}
