use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use outbound_policy::{Applies, Filter, Pattern};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Reply, invalid};
use crate::bindings::{http, patterns};
use crate::matchers::{Filters, Patterns};
use crate::state::InstanceState;

/// The server's memory overhead for one pattern and its index entry, in addition to its text.
const OVERHEAD: usize = 256;

impl patterns::Host for InstanceState {}

impl patterns::HostPatternSet for InstanceState {
    fn parse(&mut self, texts: Vec<String>) -> Reply<Resource<Patterns>> {
        let _charge = self
            .budget
            .charge(texts.iter().map(|text| 2 * text.len() + OVERHEAD).sum::<usize>() + OVERHEAD)?;
        match texts
            .iter()
            .map(|text| text.parse::<Pattern>().map(|pattern| (pattern, ())))
            .collect()
        {
            Ok(set) => Ok(Ok(self.persistent.push(Patterns { set, _charge })?)),
            Err(error) => self.reply(Err(invalid(error))),
        }
    }

    fn matches(
        &mut self,
        handle: Resource<Patterns>,
        request: Resource<http::Request>,
    ) -> Result<bool> {
        Ok(self
            .persistent
            .get(&handle)?
            .set
            .matches(&self.handles.get(&request)?.origin.destination))
    }

    fn drop(&mut self, handle: Resource<Patterns>) -> Result<()> {
        self.persistent.delete(handle)?;
        Ok(())
    }
}

impl InstanceState {
    fn applies(
        &mut self,
        handle: &Resource<Filters>,
        request: &Resource<http::Request>,
    ) -> Result<Option<Applies>> {
        Ok(Filter::any(&self.persistent.get(handle)?.all, self.handles.get(request)?.facts()))
    }
}

impl patterns::HostFilter for InstanceState {
    fn parse(&mut self, json: String) -> Reply<Resource<Filters>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let _charge = self.budget.charge(32 * json.len() + OVERHEAD)?;
        let all = try_or_reply!(self, Filter::parse_all(&json).map_err(invalid));
        Ok(Ok(self.persistent.push(Filters { all, id: NEXT_ID.fetch_add(1, Relaxed), _charge })?))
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
        self.persistent.delete(handle)?;
        Ok(())
    }
}
