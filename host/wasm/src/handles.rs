//! The objects behind a handler's handles.
//!
//! An instance serves many requests, and a guest with a garbage collector drops handles late or
//! never. So objects belong to one call, and a handle carries the number of that call: one that is
//! left over can be dropped, but can never reach another request's objects.

use outbound_history::{Found, Query};
use outbound_message::{Problem, Request, Response};
use wasmtime::component::Resource;
use wasmtime::{Result, bail, format_err};

use crate::bindings::{history, http, invocation, store};
use crate::caller::{Item, Upload};
use crate::imports::{InFlight, Reader, Writer};
use crate::memory::OutOfMemory;

const INDEX_BITS: u32 = 12;
/// Objects that one call may hold at once.
const CAPACITY: usize = 1 << INDEX_BITS;
/// After this many calls their numbers would repeat.
const MAX_CALLS: u32 = u32::MAX >> INDEX_BITS;

#[derive(Default)]
pub(crate) struct Handles {
    call: u32,
    objects: Vec<Option<Object>>,
    /// Handles of earlier calls that the guest still has.
    left_over: usize,
}

/// The type of object that a handle of this resource stands for.
pub(crate) trait Kind: Sized + 'static {
    type Value;
    fn wrap(value: Self::Value) -> Object;
    fn get(object: &mut Object) -> Option<&mut Self::Value>;
    fn unwrap(object: Object) -> Option<Self::Value>;
}

macro_rules! kinds {
    ($($variant:ident($value:ty) = $resource:ty,)*) => {
        pub(crate) enum Object { $($variant($value),)* }

        $(impl Kind for $resource {
            type Value = $value;

            fn wrap(value: $value) -> Object {
                Object::$variant(value)
            }

            fn get(object: &mut Object) -> Option<&mut $value> {
                if let Object::$variant(value) = object { Some(value) } else { None }
            }

            fn unwrap(object: Object) -> Option<$value> {
                if let Object::$variant(value) = object { Some(value) } else { None }
            }
        })*
    };
}

kinds! {
    Request(Box<Request>) = http::Request,
    Response(Response) = http::Response,
    Body(Reader) = http::Body,
    Writer(Writer) = http::Writer,
    InFlight(InFlight) = http::PendingResponse,
    Denial(Problem) = http::Denial,
    Context(()) = invocation::Context,
    Query(Query) = history::Query,
    Entry(Found) = history::Entry,
    View(u32) = history::View,
    Item(Item) = store::Item,
    Upload(Upload) = store::Upload,
}

impl Handles {
    pub(crate) fn insert<K: Kind>(&mut self, value: K::Value) -> Result<Resource<K>> {
        let index = self.objects.iter().position(Option::is_none).unwrap_or(self.objects.len());
        if index == CAPACITY {
            bail!(OutOfMemory);
        } else if index == self.objects.len() {
            self.objects.push(None);
        }
        self.objects[index] = Some(K::wrap(value));
        Ok(Resource::new_own(self.call << INDEX_BITS | u32::try_from(index)?))
    }

    pub(crate) fn get<K: Kind>(&mut self, handle: &Resource<K>) -> Result<&mut K::Value> {
        self.slot(handle).and_then(Option::as_mut).and_then(K::get).ok_or_else(stale)
    }

    /// Takes the object of a handle that the guest has passed on.
    pub(crate) fn take<K: Kind>(&mut self, handle: Resource<K>) -> Result<K::Value> {
        self.release(handle).ok_or_else(stale)
    }

    /// Takes the object, if there still is one, of a handle that the guest has dropped.
    pub(crate) fn release<K: Kind>(&mut self, handle: Resource<K>) -> Option<K::Value> {
        let value = self.slot(&handle).and_then(Option::take).and_then(K::unwrap);
        self.left_over = self.left_over.saturating_sub(value.is_none().into());
        value
    }

    pub(crate) fn end_call(&mut self) {
        self.left_over += self.objects.drain(..).flatten().count();
        self.objects.shrink_to(8);
        self.call += 1;
    }

    /// Whether the instance should make way for a fresh one.
    pub(crate) fn is_worn(&self) -> bool {
        self.call >= MAX_CALLS || self.left_over > 16 * CAPACITY
    }

    fn slot<K: Kind>(&mut self, handle: &Resource<K>) -> Option<&mut Option<Object>> {
        let is_current = handle.rep() >> INDEX_BITS == self.call;
        self.objects.get_mut(handle.rep() as usize % CAPACITY).filter(|_| is_current)
    }
}

fn stale() -> wasmtime::Error {
    format_err!("a handle from an earlier request was used")
}
