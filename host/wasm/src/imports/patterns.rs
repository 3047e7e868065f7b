use outbound_policy::{Pattern, PatternSet};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Reply, invalid};
use crate::bindings::{http, patterns};
use crate::memory::Charge;
use crate::state::State;

/// What a pattern costs the host besides its text, with its place in the index.
const OVERHEAD: usize = 256;

/// A set of patterns. It belongs to no request, so it lives in a table that outlasts calls.
pub struct Patterns {
    set: PatternSet,
    _charge: Charge,
}

impl patterns::Host for State {}

impl patterns::HostPatternSet for State {
    fn parse(&mut self, texts: Vec<String>) -> Reply<Resource<Patterns>> {
        let _charge = self
            .budget
            .charge(texts.iter().map(|text| 2 * text.len() + OVERHEAD).sum::<usize>() + OVERHEAD)?;
        match texts
            .iter()
            .map(|text| text.parse::<Pattern>().map(|pattern| (pattern, ())))
            .collect()
        {
            Ok(set) => Ok(Ok(self.lasting.push(Patterns { set, _charge })?)),
            Err(error) => self.reply(Err(invalid(error))),
        }
    }

    fn matches(
        &mut self,
        handle: Resource<Patterns>,
        request: Resource<http::Request>,
    ) -> Result<bool> {
        Ok(self.lasting.get(&handle)?.set.matches(&self.handles.get(&request)?.origin.destination))
    }

    fn drop(&mut self, handle: Resource<Patterns>) -> Result<()> {
        self.lasting.delete(handle)?;
        Ok(())
    }
}
