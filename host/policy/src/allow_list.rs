//! The built-in `allowHosts` handler, which forwards requests to the listed hosts and denies all
//! others.
//!
//! It is not Wasm, because the server must know its decision without running a handler: to stop an
//! open request after a policy change, to apply an allowance, and to explain a decision.

use serde::Deserialize;
use serde_json::Value;

use crate::binding::Binding;
use crate::host::Destination;
use crate::pattern::Pattern;
use crate::pattern_map::PatternSet;

const PARAM: &str = "allowedHostnames";

/// The patterns of one `allowHosts` binding, or the error in its params.
#[derive(Debug)]
pub struct AllowList(Result<PatternSet, String>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Params {
    allowed_hostnames: Vec<Pattern>,
}

impl AllowList {
    /// The handler name that bindings use.
    pub const HANDLER: &str = "allowHosts";

    /// Returns `None` for a binding of any other handler.
    pub(crate) fn from_binding(binding: &Binding) -> Option<Self> {
        (binding.handler == Self::HANDLER).then(|| {
            let params = serde_path_to_error::deserialize::<_, Params>(&binding.params);
            Self(
                params
                    .map(|params| params.allowed_hostnames.iter().collect())
                    // The error quotes the pattern, which may be of any length.
                    .map_err(|error| format!("{:.1024}", error.to_string())),
            )
        })
    }

    pub fn binding(patterns: &[Pattern]) -> Binding {
        let listed = patterns.iter().map(ToString::to_string).collect();
        Binding {
            params: [(PARAM.to_owned(), listed)].into_iter().collect(),
            ..Binding::to(Self::HANDLER)
        }
    }

    /// Returns the unparsed patterns of `binding`, if it is an allow-list.
    pub fn patterns_mut(binding: &mut Binding) -> Option<&mut Vec<Value>> {
        binding.params.get_mut(PARAM).filter(|_| binding.handler == Self::HANDLER)?.as_array_mut()
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter().flat_map(|patterns| patterns.iter().map(|(pattern, ())| pattern))
    }

    pub fn error(&self) -> Option<&str> {
        self.0.as_ref().err().map(String::as_str)
    }

    /// A list whose params are not valid allows nothing.
    pub fn allows(&self, destination: &Destination) -> bool {
        self.0.as_ref().is_ok_and(|patterns| patterns.matches(destination))
    }
}
