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

    /// Also hide this file, directory or socket from the command
    #[arg(long, value_name = "PATH")]
    pub hide: Vec<PathBuf>,

    /// Do not hide or protect this path
    #[arg(long, value_name = "PATH")]
    pub expose: Vec<PathBuf>,

    #[command(flatten)]
    pub(in crate::cli) verbosity: crate::cli::Verbosity,

    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}
