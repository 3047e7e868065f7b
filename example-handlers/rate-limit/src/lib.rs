//! `rateLimit`: at most so many requests in a window, or so much of some amount.

use std::cell::OnceCell;
use std::num::NonZeroU32;
use std::time::Duration;

use outbound_sdk::history::{self, Query, States, View};
use outbound_sdk::{Action, Context, Denial, Field, Filter, Handler, Request, Result};

/// Of the amounts that only a handler can see. The key is the budget's name.
const SERIES: &str = "rateLimit";

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RateLimit {
    limit: u64,
    /// Without one, the container's whole life.
    window_seconds: Option<NonZeroU32>,
    methods: Option<Vec<String>>,
    #[serde(default)]
    count: Count,
    sum: Option<Sum>,
    name: Option<String>,
    #[serde(skip)]
    filter: OnceCell<Option<Filter>>,
}

#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Count {
    #[default]
    Attempts,
    Successes,
}

#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
enum Sum {
    Bytes,
    Of(Field),
}

impl Handler for RateLimit {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        let filter = self.filter()?;
        if filter.is_some_and(|filter| !filter.may_match(&request)) {
            return Ok(Action::Forward(request));
        }
        let (series, key, amount) = match &self.sum {
            // The host's own series has the requests from before this binding too.
            None => (history::select_own(filter)?, String::new(), 1),
            Some(Sum::Bytes) if request.upgrade().is_some() || request.method() == "CONNECT" => {
                return Ok(Denial::new("unmeasurable", "bytes are budgeted here, and a WebSocket or a tunnel has no length").into());
            }
            Some(Sum::Bytes) => (history::select_own(filter)?, String::new(), request.measure()?),
            Some(Sum::Of(field)) => match field.of_request(&mut request)?.and_then(|text| whole_units(&text)) {
                Some(amount) => (SERIES.to_owned(), self.name.clone().unwrap_or_else(|| field.to_string()), amount),
                None => return Ok(Denial::new("unmeasurable", format!("{field} is budgeted here, so the request must have it once, as a number from 0 up")).into()),
            },
        };
        self.decide(request, &series, &key, amount).or_else(|error| error.or_denial())
    }

    fn check(&self) -> Result<(), String> {
        match (&self.name, &self.sum) {
            (Some(_), None | Some(Sum::Bytes)) => {
                Err("name: it is for a `sum` of a field; remove it".into())
            }
            (Some(name), _) if !(1..=256).contains(&name.len()) => {
                Err("name: give it 1 to 256 bytes".into())
            }
            (_, Some(Sum::Of(field))) if field.is_in_query() => Err(
                "sum: amounts are logged, and the query's values never are; take it from elsewhere"
                    .into(),
            ),
            _ => self.filter().map(drop).map_err(|error| format!("methods: {}", error.message)),
        }
    }
}

impl RateLimit {
    fn decide(&self, request: Request, series: &str, key: &str, amount: u64) -> Result<Action> {
        let mut view = View::open()?;
        let used = |view: &View, seconds: Option<u32>| {
            let states = match self.count {
                Count::Attempts => States::allowed(),
                Count::Successes => States::maybe_succeeded(),
            };
            let query = Query::new(series, states).key(key);
            let query = seconds
                .into_iter()
                .fold(query, |query, seconds| query.within(Duration::from_secs(seconds.into())));
            if self.sum.is_some() { view.sum(&query) } else { view.count(&query) }
        };
        let fits = |used: u64| used.checked_add(amount).is_some_and(|total| total <= self.limit);
        let window = self.window_seconds.map(NonZeroU32::get);
        let spent = used(&view, window)?;
        if fits(spent) {
            view.tag(series, key, amount)?;
            return Ok(Action::Forward(request));
        }
        let denial = Denial::new("rate-limited", self.explain(spent, amount)).with_status(429)?;
        let Some(window) = window.filter(|_| fits(0)) else { return Ok(denial.into()) };
        // The longest window that has room is what will be left of this one by then.
        let (mut roomy, mut full) = (0, window);
        while full - roomy > 1 {
            let middle = roomy + (full - roomy) / 2;
            *(if fits(used(&view, Some(middle))?) { &mut roomy } else { &mut full }) = middle;
        }
        Ok(denial.with_header("retry-after", (window - roomy).to_string())?.into())
    }

    fn explain(&self, spent: u64, amount: u64) -> String {
        let span =
            self.window_seconds.map_or("in all".to_owned(), |seconds| format!("in {seconds} s"));
        match &self.sum {
            None => format!(
                "this container may make {} such requests {span}, and has made {spent}",
                self.limit
            ),
            Some(Sum::Bytes) => format!(
                "this container may send {} bytes {span}; it has sent {spent}, and this is {amount}",
                self.limit
            ),
            Some(Sum::Of(field)) => format!(
                "this container may spend {} of {field} {span}; it has spent {spent}, and this is {amount}",
                self.limit
            ),
        }
    }

    fn filter(&self) -> Result<Option<&Filter>> {
        if self.filter.get().is_none() {
            let json = self
                .methods
                .as_ref()
                .map(|methods| serde_json::json!({"methods": methods}).to_string());
            let _ = self.filter.set(json.as_deref().map(Filter::parse).transpose()?);
        }
        Ok(self.filter.get().and_then(Option::as_ref))
    }
}

impl TryFrom<String> for Sum {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "bytes" {
            Ok(Self::Bytes)
        } else {
            text.parse().map(Self::Of).map_err(|why| format!("{why}, or as \"bytes\""))
        }
    }
}

/// Rounded up, so that many small amounts cannot slip through.
fn whole_units(text: &str) -> Option<u64> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let has_fraction = fraction.bytes().any(|digit| digit != b'0');
    whole
        .parse::<u64>()
        .ok()
        .filter(|_| fraction.bytes().all(|digit| digit.is_ascii_digit()))?
        .checked_add(has_fraction.into())
}

outbound_sdk::export!(RateLimit);
