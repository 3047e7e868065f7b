//! Injects secret values into a request. This is the last step before the request is sent upstream.

use std::sync::Arc;

use http::Method;
use http::header::AUTHORIZATION;
use outbound_message::{Code, Injection, Problem, Request, SecretUse, SigV4};
use outbound_policy::Destination;
use outbound_scrub::{Scrubber, SecretPatterns};

use super::foreign::SentCredentials;
use super::placeholder::Placeholder;
use super::request_parts::{basic, escape, has_key, query_pairs, set_header, set_query};
use super::{ResolvedValue, Secret, Secrets, Workload, sigv4};

/// The secrets that were injected into a request, and the scrubber for its response.
#[derive(Default)]
pub struct InjectedSecrets {
    /// Masks every secret that may go to the request's host, whether or not this request carried it.
    pub scrubber: Option<Scrubber>,
    taken: Vec<ResolvedValue>,
}

impl InjectedSecrets {
    pub fn had_secret(&self) -> bool {
        !self.taken.is_empty()
    }

    /// Call this when the origin answers 401, so that renewable values are renewed for the next request.
    pub fn invalidate(&self) {
        self.taken.iter().for_each(|(value, source)| source.invalidate(value));
    }
}

impl Secrets<'_> {
    /// Swaps placeholders, then applies the injections that handlers asked for, and signs last. After an error the
    /// request may contain a secret, and must be dropped.
    pub(crate) async fn inject(
        &self,
        request: &mut Request,
        from_workload: &SentCredentials,
        container: &Arc<impl Workload>,
    ) -> Result<InjectedSecrets, Problem> {
        if self.allowed_for(&request.origin.destination).next().is_none()
            && request.injections.is_empty()
        {
            return Ok(InjectedSecrets::default());
        }
        // A placeholder is left unchanged in a request to any other host.
        let is_swappable = |(_, secret): &(_, &Arc<Secret>)| {
            secret.spec.placeholder && secret.hosts.matches(&request.origin.destination)
        };
        let swappable: Vec<_> = self.iter().filter(is_swappable).collect();
        let mut injections = std::mem::take(&mut request.injections);
        // This must precede any swap, which would invalidate the client's signature.
        for &(name, secret) in &swappable {
            if sigv4::has_signature(request)
                && let Some(key) = self.placeholder(secret)
                && Box::pin(sigv4::is_signed_with(request, &key)).await
            {
                injections.insert(
                    0,
                    Injection {
                        secret: name.to_owned(),
                        usage: SecretUse::SigV4(SigV4::default()),
                    },
                );
            }
        }
        self.check_credentials(request, from_workload, &injections)?;
        let mut taken = Vec::new();
        for (name, secret) in swappable {
            let placeholder =
                self.bare_placeholder(secret).map(|text| Placeholder { name, secret, text });
            if let Some(placeholder) = placeholder.filter(|placeholder| placeholder.is_in(request))
            {
                secret.check_route(name, request)?;
                let (value, _) = taken.push_mut(self.resolve(name, secret, container).await?);
                placeholder.swap(request, &value.text)?;
            }
        }
        outbound_scrub::restrict_encodings(&mut request.headers);
        let mut signature = None;
        for Injection { secret: name, usage } in injections {
            let secret = self.get(&name)?;
            secret.check_route(&name, request)?;
            let (value, _) = taken.push_mut(self.resolve(&name, secret, container).await?);
            match usage {
                SecretUse::Header { name: header, prefix } => {
                    set_header(
                        request,
                        header,
                        &name,
                        [prefix.as_bytes(), value.text.as_bytes()].concat(),
                    )?;
                }
                SecretUse::Basic { user } => {
                    set_header(
                        request,
                        AUTHORIZATION,
                        &name,
                        basic(format!("{user}:{}", value.text).as_bytes()),
                    )?;
                }
                SecretUse::Query { key } => {
                    let others =
                        query_pairs(request).filter(|pair| !has_key(pair, &key)).map(str::to_owned);
                    let pairs: Vec<_> = others
                        .chain([format!("{}={}", escape(&key), escape(&value.text))])
                        .collect();
                    set_query(request, &pairs)?;
                }
                SecretUse::SigV4(scope) => signature = Some((name, value.clone(), scope)),
            }
        }
        if let Some((name, value, scope)) = signature {
            // The signature covers the percent-encoded target.
            request.extensions.remove::<outbound_message::RawTarget>();
            Box::pin(sigv4::sign(request, &name, &value, scope)).await?;
        }

        let sent: Vec<_> = taken
            .iter()
            .flat_map(|(value, _)| value.needles.iter().cloned())
            .chain(basic_as_sent(request))
            .collect();
        let (container, destination) = (container.clone(), request.origin.destination.clone());
        let scrubber =
            Scrubber::with_source(move || container.secrets().needles_for(&destination, &sent));
        Ok(InjectedSecrets { scrubber: Some(scrubber), taken })
    }

    /// The secrets that may go to `destination`, including shared ones that the container's own secrets shadow.
    fn allowed_for(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = (&String, &Arc<Secret>)> {
        self.own
            .iter()
            .chain(&*self.shared)
            .filter(move |(_, secret)| secret.hosts.matches(destination))
    }

    fn needles_for(
        &self,
        destination: &Destination,
        sent: &[Arc<SecretPatterns>],
    ) -> Arc<[Arc<SecretPatterns>]> {
        let mut all = sent.to_vec();
        for value in self
            .allowed_for(destination)
            .flat_map(|(name, secret)| self.recent_values(name, secret))
        {
            all.extend(
                value
                    .needles
                    .iter()
                    .filter(|needles| !sent.iter().any(|known| Arc::ptr_eq(known, needles)))
                    .cloned(),
            );
        }
        all.into()
    }
}

/// Matches the entire base64 text, because the characters next to the encoded secret also hold some of its bits.
fn basic_as_sent(request: &Request) -> Option<Arc<SecretPatterns>> {
    let sent = request.headers.get(AUTHORIZATION).filter(|sent| sent.is_sensitive())?;
    Some(SecretPatterns::exact(sent.as_bytes().strip_prefix(b"Basic ")?).into())
}

impl Secret {
    fn check_route(&self, name: &str, request: &Request) -> Result<(), Problem> {
        let destination = &request.origin.destination;
        let why = if !self.hosts.matches(destination) {
            format!("may not be sent to {destination}, which is not among its `hosts`")
        } else if !(request.origin.tls || self.spec.allow_plaintext) {
            "is only sent over TLS; use https, or set `allowPlaintext` for it".to_owned()
        } else if request.method.as_str().eq_ignore_ascii_case(Method::TRACE.as_str()) {
            "is never sent with TRACE, which echoes the request".to_owned()
        } else {
            return Ok(());
        };
        Err(Code::SecretNotAllowed.because(format_args!("the secret {name} {why}")))
    }
}
