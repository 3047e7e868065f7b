use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use outbound_policy::{Applies, Filter, Pattern, PatternSet};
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

/// Filters, which outlast calls too.
pub struct Filters {
    pub(super) all: Vec<Filter>,
    /// Unique in this process, and never 0.
    pub(super) id: u64,
    _charge: Charge,
}

impl State {
    fn applies(
        &mut self,
        handle: &Resource<Filters>,
        request: &Resource<http::Request>,
    ) -> Result<Option<Applies>> {
        Ok(Filter::any(&self.lasting.get(handle)?.all, self.handles.get(request)?.facts()))
    }
}

impl patterns::HostFilter for State {
    fn parse(&mut self, json: String) -> Reply<Resource<Filters>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let _charge = self.budget.charge(32 * json.len() + OVERHEAD)?;
        let all = or_reply!(self, Filter::parse_all(&json).map_err(invalid));
        Ok(Ok(self.lasting.push(Filters { all, id: NEXT_ID.fetch_add(1, Relaxed), _charge })?))
    }

    fn matches(
        &mut self,
        handle: Resource<Filters>,
        request: Resource<http::Request>,
    ) -> Result<bool> {
        Ok(self.applies(&handle, &request)? == Some(Applies::Yes))
    }

    fn may_match(
        &mut self,
        handle: Resource<Filters>,
        request: Resource<http::Request>,
    ) -> Result<bool> {
        Ok(self.applies(&handle, &request)? > Some(Applies::No))
    }

    fn drop(&mut self, handle: Resource<Filters>) -> Result<()> {
        self.lasting.delete(handle)?;
        Ok(())
    }
}
