//! The `history` and `approvals` interfaces.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use outbound_history::{Query, Selector, State as Standing};
use outbound_message::Problem;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Filters, Reply, invalid};
use crate::bindings::history::{self, Outcome, States};
use crate::bindings::{approvals, http};
use crate::caller::{Ask, Selection, View};
use crate::state::{State, clipped};

/// Selections that an instance keeps. Past this it starts over.
const KEPT_SELECTIONS: usize = 64;

const STATES: [(States, Standing); 6] = [
    (States::DENIED, Standing::Denied),
    (States::PENDING, Standing::Pending),
    (States::SUCCEEDED, Standing::Succeeded),
    (States::FAILED, Standing::Failed),
    (States::NOT_SENT, Standing::NotSent),
    (States::UNKNOWN, Standing::Unknown),
];

type QueryHandle = Resource<history::Query>;
type EntryHandle = Resource<history::Entry>;
type ViewHandle = Resource<history::View>;

impl history::Host for State {
    async fn select(&mut self, filter: Option<Resource<Filters>>, bound: bool) -> Reply<String> {
        or_reply!(self, self.check_no_view());
        let caller = self.caller()?.clone();
        let filters = filter.map(|handle| self.lasting.get(&handle)).transpose()?;
        let rule = Some(caller.rule()).filter(|_| bound);
        if self.selections.len() == KEPT_SELECTIONS {
            self.selections.clear();
        }
        let ids = (filters.map_or(0, |filters| filters.id), rule.map_or(0, |rule| rule.id));
        let make = || Selection::of(Selector::new(filters.map(|filters| &*filters.all), rule));
        let selection = self.selections.entry(ids).or_insert_with(make).clone();
        let _waiting = self.signals.network_wait();
        let selected = caller.select(&selection).await;
        self.reply(selected.map(|()| selection.name.to_string()))
    }

    fn settle(&mut self, outcome: Outcome) -> Result<()> {
        self.caller()?.settle(standing(outcome));
        Ok(())
    }

    fn defer(&mut self, id: String) -> Reply<()> {
        let deferred = self.caller()?.defer(&id);
        self.reply(deferred)
    }

    async fn report(&mut self, id: String, outcome: Outcome) -> Reply<()> {
        or_reply!(self, self.check_no_view());
        let (caller, _waiting) = (self.caller()?.clone(), self.signals.network_wait());
        let reported = caller.report(&id, standing(outcome)).await;
        self.reply(reported)
    }
}

fn standing(outcome: Outcome) -> Standing {
    match outcome {
        Outcome::Succeeded => Standing::Succeeded,
        Outcome::Failed => Standing::Failed,
        Outcome::Unknown => Standing::Unknown,
    }
}

impl Selection {
    pub fn of(selector: Selector) -> Arc<Self> {
        let sha256 = digest(&SHA256, &serde_json::to_vec(&selector).unwrap_or_default());
        let name: String = sha256.as_ref()[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        Arc::new(Self { name: format!("host:{name}").into(), selector })
    }
}

impl history::HostQuery for State {
    fn new(&mut self, series: String, states: States) -> Result<QueryHandle> {
        self.budget.spend_for_call(series.len())?;
        let states = STATES
            .into_iter()
            .filter(|(flag, _)| states.contains(*flag))
            .map(|(_, state)| state)
            .collect();
        self.handles.insert(Query { series, states, ..Query::default() })
    }

    fn key(&mut self, handle: QueryHandle, key: String) -> Result<()> {
        self.budget.spend_for_call(key.len())?;
        self.handles.get(&handle).map(|query| query.key = Some(key).filter(|key| !key.is_empty()))
    }

    fn within_ms(&mut self, handle: QueryHandle, ms: u64) -> Result<()> {
        self.handles.get(&handle).map(|query| query.within_ms = Some(ms))
    }

    fn after(&mut self, handle: QueryHandle, position: u64) -> Result<()> {
        self.handles.get(&handle).map(|query| query.after = Some(position))
    }

    fn drop(&mut self, handle: QueryHandle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}

impl history::HostEntry for State {
    fn position(&mut self, handle: EntryHandle) -> Result<u64> {
        Ok(self.handles.get(&handle)?.opened.position)
    }

    fn state(&mut self, handle: EntryHandle) -> Result<States> {
        let found = self.handles.get(&handle)?.state;
        Ok(STATES
            .into_iter()
            .find(|(_, state)| *state == found)
            .map_or(States::empty(), |(flag, _)| flag))
    }

    fn opened_ms(&mut self, handle: EntryHandle) -> Result<u64> {
        Ok(self.handles.get(&handle)?.opened.clock_ms)
    }

    fn settled_ms(&mut self, handle: EntryHandle) -> Result<Option<u64>> {
        Ok(self.handles.get(&handle)?.settled.map(|settled| settled.clock_ms))
    }

    fn key(&mut self, handle: EntryHandle) -> Result<String> {
        Ok(self.handles.get(&handle)?.key.clone())
    }

    fn amount(&mut self, handle: EntryHandle) -> Result<u64> {
        Ok(self.handles.get(&handle)?.amount.unwrap_or(0))
    }

    fn source(&mut self, handle: EntryHandle) -> Result<Option<String>> {
        Ok(self.handles.get(&handle)?.source.clone())
    }

    fn attributes(&mut self, handle: EntryHandle) -> Result<Option<String>> {
        Ok(self.handles.get(&handle)?.attributes.as_deref().map(str::to_owned))
    }

    fn drop(&mut self, handle: EntryHandle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}

impl State {
    /// A handle stands for the view of one number, so that an old one cannot reach a later view.
    fn view(&mut self, handle: &ViewHandle) -> Result<Result<&mut Box<dyn View>, Problem>> {
        let is_current = *self.handles.get(handle)? == self.call.views;
        Ok(self
            .call
            .view
            .as_mut()
            .filter(|_| is_current)
            .ok_or_else(|| invalid("the view is closed")))
    }

    fn ask<T>(
        &mut self,
        view: &ViewHandle,
        query: &QueryHandle,
        answer: impl FnOnce(&mut Box<dyn View>, &Query) -> Result<T, Problem>,
    ) -> Reply<T> {
        let asked = std::mem::take(self.handles.get(query)?);
        let result = self.view(view)?.and_then(|view| answer(view, &asked));
        *self.handles.get(query)? = asked;
        self.reply(result)
    }
}

impl history::HostView for State {
    async fn open(&mut self) -> Reply<ViewHandle> {
        or_reply!(self, self.check_no_view());
        let opening = self.caller()?.clone().open_view();
        let waiting = self.signals.network_wait();
        self.call.view = Some(or_reply!(self, opening.await));
        drop(waiting);
        self.signals.set_viewing(true);
        self.call.views += 1;
        self.handles.insert(self.call.views).map(Ok)
    }

    fn now_ms(&mut self, handle: ViewHandle) -> Result<u64> {
        Ok(self.view(&handle)??.now_ms())
    }

    fn count(&mut self, handle: ViewHandle, query: QueryHandle) -> Reply<u64> {
        self.ask(&handle, &query, |view, query| view.count(query))
    }

    fn sum(&mut self, handle: ViewHandle, query: QueryHandle) -> Reply<u64> {
        self.ask(&handle, &query, |view, query| view.sum(query))
    }

    fn last(&mut self, handle: ViewHandle, query: QueryHandle) -> Reply<Option<EntryHandle>> {
        match self.ask(&handle, &query, |view, query| view.last(query))? {
            Ok(found) => found.map(|found| self.handles.insert(found)).transpose().map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    fn tag(&mut self, handle: ViewHandle, series: String, key: String, amount: u64) -> Reply<()> {
        let result = self.view(&handle)?.and_then(|view| view.tag(&series, &key, amount));
        self.reply(result)
    }

    fn end_when(&mut self, handle: ViewHandle, query: QueryHandle) -> Reply<()> {
        self.ask(&handle, &query, |view, query| view.end_when(query))
    }

    fn commit(&mut self, handle: ViewHandle) -> Reply<()> {
        history::HostView::drop(self, handle).map(Ok)
    }

    fn drop(&mut self, handle: ViewHandle) -> Result<()> {
        if self.handles.release(handle) == Some(self.call.views) {
            self.close_view();
        }
        Ok(())
    }
}

impl approvals::Host for State {
    async fn require(
        &mut self,
        request: Resource<http::Request>,
        reason: String,
        wait_ms: u32,
        valid_ms: u32,
    ) -> Reply<()> {
        or_reply!(self, self.check_no_view());
        let [wait, valid] = [wait_ms, valid_ms].map(|ms| Duration::from_millis(ms.into()));
        let (caller, request) = (self.caller()?.clone(), self.handles.get(&request)?);
        let _waiting = self.signals.network_wait();
        let result = caller
            .require_approval(request, Ask { reason: clipped(&reason).to_owned(), wait, valid })
            .await;
        self.reply(result)
    }
}
