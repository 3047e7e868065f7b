//! Signs a request for AWS, replacing the signature that the client made with a placeholder key.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    self, PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest,
    SigningInstructions, SigningSettings,
};
use aws_sigv4::sign::v4::SigningParams;
use http::HeaderName;
use http::header::AUTHORIZATION;
use http_body::Body as _;
use outbound_common::crypto;
use outbound_message::{Code, Decoder, Problem, Request, SigV4};
use time::PrimitiveDateTime;
use time::format_description::well_known::Iso8601;

use super::request_parts::{has_key, query_pairs, set_header};
use super::value::Value;
use crate::budgets;

const ALGORITHM: &str = "AWS4-HMAC-SHA256 ";
const PAYLOAD_HASH: &str = "x-amz-content-sha256";
const SESSION_TOKEN: &str = "x-amz-security-token";
/// A body that the client did not hash is buffered for hashing, up to this size. AWS services accept less than this.
const MAX_BODY: u32 = 32 << 20;

/// Caches the hash of a buffered body.
#[derive(Clone)]
struct Hashed(String);

/// The fields of a SigV4 `Authorization` header.
#[derive(Default)]
struct SignatureFields {
    access_key_id: String,
    region: String,
    service: String,
    headers: Vec<String>,
    signature: String,
}

pub(super) fn has_signature(request: &Request) -> bool {
    request
        .headers
        .get(AUTHORIZATION)
        .is_some_and(|sent| sent.as_bytes().starts_with(ALGORITHM.as_bytes()))
}

/// Whether the client signed with `key`, and not with some other credential of its own.
pub(super) async fn is_signed_with(request: &mut Request, key: &str) -> bool {
    let date = request.headers.get("x-amz-date").and_then(|date| date.to_str().ok());
    let date = date
        .and_then(|date| PrimitiveDateTime::parse(date.strip_suffix('Z')?, &Iso8601::DEFAULT).ok());
    let Some((signed_with, date)) = SignatureFields::sent_in(request).zip(date) else {
        return false;
    };
    let Ok(payload) = payload_hash(request, &signed_with).await else { return false };
    let credentials = Credentials::new(&signed_with.access_key_id, key, None, None, "outbound");
    let is_listed = |name: &str| signed_with.headers.iter().any(|listed| listed == name);
    compute(request, &signed_with, credentials, date.assume_utc().into(), payload, &is_listed)
        .is_ok_and(|(_, signature)| signature == signed_with.signature)
}

/// Leaves a presigned URL unchanged, because someone else signed it and it cannot have a second signature.
pub(super) async fn sign(
    request: &mut Request,
    name: &str,
    value: &Value,
    scope: SigV4,
) -> Result<(), Problem> {
    if query_pairs(request)
        .any(|pair| has_key(pair, "X-Amz-Signature") || has_key(pair, "AWSAccessKeyId"))
    {
        return Ok(());
    }
    let sent = SignatureFields::sent_in(request).unwrap_or_default();
    let choose = |given: Option<String>, sent: String, param: &str| {
        given.or(Some(sent)).filter(|part| !part.is_empty()).ok_or_else(|| {
            unsignable(format_args!(
                "the client did not sign it, and the handler's `sigv4` has no `{param}`"
            ))
        })
    };
    let key_id = value.aws.as_ref().map(|keys| keys.access_key_id.clone()).or(scope.access_key_id);
    let signed_with = SignatureFields {
        access_key_id: choose(key_id, sent.access_key_id, "accessKeyId")?,
        region: choose(scope.region, sent.region, "region")?,
        service: choose(scope.service, sent.service, "service")?,
        ..sent
    };
    let (key, token) = match &value.aws {
        Some(keys) => {
            request.headers.remove(SESSION_TOKEN);
            (&keys.secret_access_key, keys.session_token.clone())
        }
        None if value.text.starts_with('{') => {
            return Err(unsignable(format_args!(
                "the secret {name} is JSON without AccessKeyId and SecretAccessKey"
            )));
        }
        None => (&value.text, None),
    };
    let credentials = Credentials::new(&signed_with.access_key_id, key, token, None, "outbound");
    let payload = payload_hash(request, &signed_with).await?;
    if payload.starts_with("STREAMING-AWS4-") {
        return Err(unsignable(
            "its chunks have signatures of their own; turn the client's chunked or payload signing off",
        ));
    }
    let is_signed = |name: &str| {
        name.starts_with("x-amz-")
            || ["content-md5", "content-type", "host"].contains(&name)
            || name != AUTHORIZATION && signed_with.headers.iter().any(|listed| listed == name)
    };
    let (instructions, _) =
        compute(request, &signed_with, credentials, SystemTime::now(), payload, &is_signed)?;
    instructions.headers().try_for_each(|(header, text)| {
        set_header(request, HeaderName::try_from(header).map_err(unsignable)?, name, text.into())
    })
}

fn compute(
    request: &Request,
    signed_with: &SignatureFields,
    credentials: Credentials,
    time: SystemTime,
    payload: String,
    is_signed: &dyn Fn(&str) -> bool,
) -> Result<(SigningInstructions, String), Problem> {
    let mut settings = SigningSettings::default();
    settings.excluded_headers = None;
    if signed_with.is_s3() {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = false.into();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    let identity = credentials.into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(&signed_with.region)
        .name(&signed_with.service);
    let params = params.time(time).settings(settings).build().map_err(unsignable)?;
    let headers = request.headers.iter().filter(|(name, _)| is_signed(name.as_str()));
    let headers =
        headers.map(|(name, value)| Ok((name.as_str(), str::from_utf8(value.as_bytes())?)));
    let headers = headers
        .collect::<Result<Vec<_>, std::str::Utf8Error>>()
        .map_err(|_| unsignable("a header is not UTF-8"))?;
    let signable = SignableRequest::new(
        request.method.as_str(),
        request.url(),
        headers.into_iter(),
        SignableBody::Precomputed(payload),
    );
    let signed = signable.and_then(|signable| http_request::sign(signable, &params.into()));
    // The library's error is dropped, because it may quote a header that now contains a secret.
    Ok(signed.map_err(|_| unsignable("its URL or a header is not valid for signing"))?.into_parts())
}

/// Trusts a hash that the client states, because the origin verifies it against the body.
async fn payload_hash(
    request: &mut Request,
    signed_with: &SignatureFields,
) -> Result<String, Problem> {
    match request.headers.get(PAYLOAD_HASH).map(|stated| String::from_utf8_lossy(stated.as_bytes()))
    {
        Some(stated) => return Ok(stated.into_owned()),
        None if signed_with.is_s3() && !request.body.is_end_stream() => {
            return Ok("UNSIGNED-PAYLOAD".to_owned());
        }
        None => {}
    }
    if let Some(Hashed(hash)) = request.extensions.get() {
        return Ok(hash.clone());
    }
    let too_large = || {
        unsignable(format_args!(
            "its body is over {} MiB, and has no {PAYLOAD_HASH}",
            MAX_BODY >> 20
        ))
    };
    let length = request.body.size_hint().exact().unwrap_or(MAX_BODY.into());
    let length =
        u32::try_from(length).ok().filter(|length| *length <= MAX_BODY).ok_or_else(too_large)?;
    // Hashing needs two copies of the body in memory.
    let mut memory = budgets::buffer(2 * length as usize).await?;
    let body = request.body.peek(MAX_BODY as usize + 1, Decoder::default()).await;
    let body =
        body.map_err(|error| unsignable(format_args!("its body could not be read: {error}")))?;
    memory.shrink_to(body.bytes.len());
    if !request.body.is_end_stream() {
        request.body = std::mem::take(&mut request.body).with_guard(memory);
    }
    let hash = body.complete.then(|| crypto::sha256(&body.bytes)).ok_or_else(too_large)?;
    request.extensions.insert(Hashed(hash.clone()));
    Ok(hash)
}

impl SignatureFields {
    fn sent_in(request: &Request) -> Option<Self> {
        let fields = request.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix(ALGORITHM)?;
        let field =
            |name: &str| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let scope: Vec<_> = field("Credential=")?.split('/').map(str::to_owned).collect();
        let [access_key_id, _date, region, service, _]: [String; 5] = scope.try_into().ok()?;
        let headers = field("SignedHeaders=")?.split(';').map(str::to_owned).collect();
        Some(Self {
            access_key_id,
            region,
            service,
            headers,
            signature: field("Signature=")?.to_owned(),
        })
    }

    fn is_s3(&self) -> bool {
        ["s3", "s3-object-lambda", "s3-outposts", "s3express"].contains(&&*self.service)
    }
}

fn unsignable(why: impl std::fmt::Display) -> Problem {
    Code::UnsignableRequest.because(format_args!("the request cannot be signed for AWS: {why}"))
}
