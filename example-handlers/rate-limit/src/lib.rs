//! `rateLimit`: limits the number of requests in a time window, or the sum of an amount.

use std::cell::OnceCell;
use std::num::NonZeroU32;
use std::time::Duration;

use outbound_sdk::history::{self, Query, States, View};
use outbound_sdk::{Action, Context, Denial, Field, Filter, Handler, Request, Result};

/// The history series for sums of a field. The key is the budget's name.
const SERIES: &str = "rateLimit";

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RateLimit {
    limit: u64,
    /// If absent, the limit applies to the container's entire lifetime.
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
            // A selected series also includes requests made before this binding existed.
            None => (history::select_own(filter)?, String::new(), 1),
            Some(Sum::Bytes) if request.upgrade().is_some() || request.method() == "CONNECT" => {
                return Ok(Denial::new("unmeasurable", "a byte limit applies to this destination, and a WebSocket or a tunnel cannot be measured; use a plain HTTP request").into());
            }
            Some(Sum::Bytes) => (history::select_own(filter)?, String::new(), request.measure()?),
            Some(Sum::Of(field)) => match field.of_request(&mut request)?.and_then(|text| parse_amount(&text)) {
                Some(amount) => (SERIES.to_owned(), self.name.clone().unwrap_or_else(|| field.to_string()), amount),
                None => return Ok(Denial::new("unmeasurable", format!("a limit applies to the sum of {field}, so the request must contain that field exactly once, as a non-negative number")).into()),
            },
        };
        self.decide(request, &series, &key, amount).or_else(|error| error.or_denial())
    }

    fn check(&self) -> Result<(), String> {
        match (&self.name, &self.sum) {
            (Some(_), None | Some(Sum::Bytes)) => {
                Err("name: this applies only when `sum` is a field; remove it".into())
            }
            (Some(name), _) if !(1..=256).contains(&name.len()) => {
                Err("name: must be 1 to 256 bytes long".into())
            }
            (_, Some(Sum::Of(field))) if field.is_in_query() => Err(
                "sum: a query parameter cannot be summed, because amounts are logged and query values must not be; use a path, header or json field"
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
        // Find the longest recent window in which the request would fit. The client must wait until
        // everything older than that has expired.
        let (mut fitting, mut too_long) = (0, window);
        while too_long - fitting > 1 {
            let middle = fitting + (too_long - fitting) / 2;
            *(if fits(used(&view, Some(middle))?) { &mut fitting } else { &mut too_long }) = middle;
        }
        Ok(denial.with_header("retry-after", (window - fitting).to_string())?.into())
    }

    fn explain(&self, spent: u64, amount: u64) -> String {
        let span =
            self.window_seconds.map_or("in total".to_owned(), |seconds| format!("in {seconds} s"));
        match &self.sum {
            None => format!(
                "this container may make {} such requests {span}, and has made {spent}",
                self.limit
            ),
            Some(Sum::Bytes) => format!(
                "this container may send {} bytes {span}; it has sent {spent}, and this request would add {amount}",
                self.limit
            ),
            Some(Sum::Of(field)) => format!(
                "this container may spend {} of {field} {span}; it has spent {spent}, and this request would add {amount}",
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

/// Rounds up, so that many fractional amounts cannot evade the limit.
fn parse_amount(text: &str) -> Option<u64> {
    let (integer, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let has_fraction = fraction.bytes().any(|digit| digit != b'0');
    integer
        .parse::<u64>()
        .ok()
        .filter(|_| fraction.bytes().all(|digit| digit.is_ascii_digit()))?
        .checked_add(has_fraction.into())
}

outbound_sdk::export!(RateLimit);
