//! `forward`, `fetch` and `respond`.

use outbound_lanes::Task;
use outbound_message::{Code, Problem, Response};
use wasmtime::component::Resource;
use wasmtime::{Result, ensure};

use super::Reply;
use crate::bindings::http;
use crate::caller::Sending;
use crate::memory::Charge;
use crate::state::State;

/// What a request in flight is charged for its buffers. It also bounds their number.
const IN_FLIGHT_COST: usize = 256 * 1024;

/// A request on its way. It has a task of its own, so that it moves while the handler writes its
/// body, and so that later handlers' work is not charged to this one.
pub(crate) struct InFlight {
    task: Task<Result<Response, Problem>>,
    _charge: Charge,
}

impl State {
    fn launch(&mut self, sending: Sending) -> Result<Resource<http::PendingResponse>> {
        let _charge = self.budget.charge(IN_FLIGHT_COST)?;
        self.call.has_audience = true;
        self.handles.insert(InFlight { task: outbound_lanes::spawn(sending), _charge })
    }
}

impl http::Host for State {
    async fn forward(
        &mut self,
        request: Resource<http::Request>,
    ) -> Reply<Resource<http::Response>> {
        let pending = self.start_forward(request)?;
        http::HostPendingResponse::wait(self, pending).await
    }

    fn start_forward(
        &mut self,
        request: Resource<http::Request>,
    ) -> Result<Resource<http::PendingResponse>> {
        let request = self.take_request(request)?;
        self.close_view();
        let sending = match self.claim_forward() {
            Ok(()) => self.caller()?.clone().forward(request),
            Err(problem) => Box::pin(async { Err(problem) }),
        };
        self.launch(sending)
    }

    async fn fetch(&mut self, request: Resource<http::Request>) -> Reply<Resource<http::Response>> {
        let pending = self.start_fetch(request)?;
        http::HostPendingResponse::wait(self, pending).await
    }

    fn start_fetch(
        &mut self,
        request: Resource<http::Request>,
    ) -> Result<Resource<http::PendingResponse>> {
        let request = self.take_request(request)?;
        let sending = match self.check_no_view() {
            Ok(()) => self.caller()?.clone().fetch(request),
            Err(problem) => Box::pin(async { Err(problem) }),
        };
        self.launch(sending)
    }

    fn respond(&mut self, response: Resource<http::Response>) -> Result<()> {
        self.caller()?;
        self.close_view();
        ensure!(!self.call.responded, "`respond` was called twice");
        (self.call.responded, self.call.has_audience) = (true, true);
        self.signals.respond(self.handles.take(response)?);
        Ok(())
    }
}

impl http::HostPendingResponse for State {
    async fn wait(
        &mut self,
        handle: Resource<http::PendingResponse>,
    ) -> Reply<Resource<http::Response>> {
        let mut in_flight = self.handles.take(handle)?;
        or_reply!(self, self.check_no_view());

        let _waiting = self.signals.network_wait();
        match (&mut in_flight.task)
            .await
            .unwrap_or_else(|| Err(Code::Upstream.because("the request was abandoned")))
        {
            Ok(response) => self.handles.insert(response).map(Ok),
            Err(problem) => self.reply(Err(problem)),
        }
    }

    fn drop(&mut self, handle: Resource<http::PendingResponse>) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}
