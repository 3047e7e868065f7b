use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use time::OffsetDateTime;

use crate::control::call::{Answer, Call, Json, Page, Reply};
use crate::control::route::{Access, Route};
use crate::gateway::{Scope, Token, TokenSpec};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /v1/tokens", "listTokens", "Lists tokens, without their text", list)
            .paged()
            .open_to(Access::Scopes(&[])),
        Route::new(
            "POST /v1/tokens",
            "createToken",
            "Makes a token, whose text is shown this once",
            create,
        )
        .replying(&[201])
        .unconditional(),
        Route::new("DELETE /v1/tokens/{name}", "revokeToken", "Revokes a token", revoke)
            .unconditional(),
    ]
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TokenDescription {
    name: String,
    scope: Scope,
    container: Option<String>,
    tenant: Option<String>,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    created_at: OffsetDateTime,
}

#[derive(Serialize, JsonSchema)]
struct NewToken {
    #[serde(flatten)]
    description: TokenDescription,
    token: String,
}

async fn list(call: Call, (): ()) -> Answer<Page<TokenDescription>> {
    call.page((*call.gateway().tokens()).clone(), describe)
}

async fn create(call: Call, Json(spec): Json<TokenSpec>) -> Answer<NewToken> {
    let (made, token) =
        call.gateway().everywhere(|| call.gateway().create_token(&spec, &call.by.name)).await?;
    Ok(Reply {
        status: StatusCode::CREATED,
        etag: None,
        body: NewToken { description: describe(&spec.name, &made), token },
    })
}

async fn revoke(call: Call, (): ()) -> Answer<()> {
    call.gateway().everywhere(|| call.gateway().revoke_token(&call.name, &call.by.name)).await?;
    Reply::empty()
}

fn describe(name: &str, token: &Token) -> TokenDescription {
    TokenDescription {
        name: name.to_owned(),
        scope: token.scope,
        container: token.container.clone().map(|(id, _)| id),
        tenant: token.tenant.clone(),
        created_at: token.created_at,
    }
}
