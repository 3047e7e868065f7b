//! `injectSecret`: injects a secret into the request and forwards it.

use outbound_sdk::{Action, Context, Handler, Request, Result, SigV4};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct InjectSecret {
    secret: String,
    header: Option<String>,
    prefix: Option<String>,
    basic_user: Option<String>,
    query: Option<String>,
    sigv4: Option<SigV4>,
}

impl Handler for InjectSecret {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        match (&self.basic_user, &self.query, &self.sigv4) {
            (Some(user), ..) => request.inject_basic(&self.secret, user)?,
            (_, Some(key), _) => request.inject_query(&self.secret, key)?,
            (.., Some(scope)) => request.inject_sigv4(&self.secret, scope)?,
            _ => request.inject_header(&self.secret, self.header(), self.prefix())?,
        }
        Ok(Action::Forward(request))
    }

    fn check(&self) -> Result<(), String> {
        let ways = [
            self.header.is_some() || self.prefix.is_some(),
            self.basic_user.is_some(),
            self.query.is_some(),
            self.sigv4.is_some(),
        ];
        if ways.iter().filter(|&&given| given).count() > 1 {
            return Err("choose one way to send the secret: `header` and `prefix`, or `basicUser`, or `query`, or `sigv4`".into());
        }
        if self.basic_user.as_ref().is_some_and(|user| user.contains(':')) {
            return Err(
                "basicUser: give the user alone, without a colon; the secret is the password"
                    .into(),
            );
        }
        if self.query.as_ref().is_some_and(String::is_empty) {
            return Err("query: give the name of the query parameter for the secret".into());
        }
        let mut parts = self
            .sigv4
            .iter()
            .flat_map(|scope| [&scope.access_key_id, &scope.region, &scope.service])
            .flatten();
        if let Some(part) = parts.find(|part| part.is_empty() || part.contains([' ', '/', ','])) {
            return Err(format!(
                "sigv4: {part:?} is not one word; write a region like \"us-east-1\" and a service like \"s3\""
            ));
        }
        // Try it on a dummy request, because only the server knows which headers can be set.
        let trial = Request::new("GET", "http://check.invalid/").and_then(|mut request| {
            request.set_header(self.header(), format!("{}x", self.prefix()))
        });
        trial.map_err(|error| format!("header: {}", error.message))
    }
}

impl InjectSecret {
    fn header(&self) -> &str {
        self.header.as_deref().unwrap_or("authorization")
    }

    fn prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or_default()
    }
}

outbound_sdk::export!(InjectSecret);
