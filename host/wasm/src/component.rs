//! Makes a component of what was uploaded, and says what is wrong where that cannot be done.

use std::borrow::Cow;

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wasmtime::Engine;
use wasmtime::component::Component;
use wit_component::{ComponentEncoder, StringEncoding};

/// A core module may have the text of the WIT in this section, in place of the usual encoding of its world.
const WIT_SECTION: &str = "outbound:wit";
/// Of a version that is not supported, and that would not even parse.
const NEWER_WASI: &[u8] = b"wasi:http/handler@0.3";

/// Why some bytes are not a handler, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("this is not WebAssembly; give the .wasm file that the handler's build wrote")]
    NotWasm,
    #[error("this WebAssembly is damaged or cut short ({0}); build or copy it again")]
    Damaged(String),
    #[error(
        "this module is not built for the `outbound:handler` world ({0}); build it with the SDK"
    )]
    NotComponent(String),
    #[error(
        "this component needs something that the host lacks ({0}); build it against this release's handler.wit"
    )]
    Import(String),
    #[error(
        "this component does not export `handle` of the `outbound:handler` world, nor `wasi:http/incoming-handler` 0.2 ({0}); build it with an SDK"
    )]
    Export(String),
}

pub(crate) fn compile(engine: &Engine, wasm: &[u8]) -> Result<Component, LoadError> {
    let damaged = |error| LoadError::Damaged(one_line(error));
    match wasm {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            wasmtime::Module::validate(engine, wasm).map_err(damaged)?;
            Component::from_binary(engine, &wrap(wasm).map_err(LoadError::NotComponent)?)
                .map_err(damaged)
        }
        [0, b'a', b's', b'm', ..] => {
            Component::from_binary(engine, wasm).map_err(|error| {
                match wasm.windows(NEWER_WASI.len()).any(|window| window == NEWER_WASI) {
                    true => LoadError::Export("it is for wasi:http/handler 0.3".to_owned()),
                    false => damaged(error),
                }
            })
        }
        _ => Err(LoadError::NotWasm),
    }
}

/// An error with its causes.
pub(crate) fn one_line(error: impl std::fmt::Display) -> String {
    format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn wrap(module: &[u8]) -> Result<Vec<u8>, String> {
    let (mut wit, mut checks_params) = (None, false);
    for payload in Parser::new(0).parse_all(module).flatten() {
        match payload {
            Payload::CustomSection(section) if section.name() == WIT_SECTION => {
                wit = Some(section.data())
            }
            Payload::ExportSection(exports) => {
                checks_params =
                    exports.into_iter().flatten().any(|export| export.name == "check-params")
            }
            _ => {}
        }
    }
    let mut module = Cow::from(module);
    if let Some(wit) = wit {
        let mut resolve = wit_parser::Resolve::new();
        let package = resolve
            .push_str(WIT_SECTION, String::from_utf8_lossy(wit).trim_end_matches('\0'))
            .map_err(one_line)?;
        let world = resolve
            .select_world(
                &[package],
                Some(if checks_params { "checked-handler" } else { "handler" }),
            )
            .map_err(one_line)?;
        wit_component::embed_component_metadata(
            module.to_mut(),
            &resolve,
            world,
            StringEncoding::UTF8,
        )
        .map_err(one_line)?;
    }
    // The adapter is left out where the module does not import it.
    let encoder = ComponentEncoder::default().module(&module).and_then(|encoder| {
        encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)
    });
    encoder.and_then(|mut encoder| encoder.encode()).map_err(|error| {
        let causes: Vec<_> = error.chain().map(ToString::to_string).collect();
        one_line(causes[causes.len().saturating_sub(2)..].join(": "))
    })
}
