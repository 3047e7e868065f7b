// The module "outbound:store". types/modules.d.ts documents it.

import { Body } from "outbound:handler/http@0.1.0";
import * as store from "outbound:handler/store@0.1.0";
import type * as api from "outbound:store";

import { decodeUtf8 } from "../host/bytes.ts";
import { askHost, HostError, requireCall, text, u32, u64 } from "../host/call.ts";
import { Content } from "../host/content.ts";
import { bodyCheck } from "../host/stand-ins.ts";
import { contentOf } from "../web/body.ts";

/** Runs immediately, so that a write happens even if it is not awaited. */
function withKey<T>(key: string, work: (key: string) => T): Promise<T> {
  return new Promise((resolve) => {
    requireCall("The store");
    resolve(askHost(() => work(text(key, "the key"))));
  });
}

export function get(key: string): Promise<string | null> {
  return getBytes(key).then((bytes) => bytes && decodeUtf8(bytes));
}

export function getBytes(key: string): Promise<Uint8Array<ArrayBuffer> | null> {
  return withKey(key, store.get);
}

export async function put(key: string, value: BodyInit): Promise<void> {
  if (value === undefined || value === null) throw new TypeError("put needs a value");
  if (value instanceof ReadableStream) return void (await upload(key, value));
  const bytes = checked(contentOf(value).bytes ?? new Uint8Array());
  return withKey(key, (key) => store.put(key, bytes));
}

export async function upload(
  key: string,
  body: BodyInit | null,
  options: api.UploadOptions = {},
): Promise<api.Item> {
  const { metadata, ifVersion, maxSize, quota } = options;
  const content = body === null ? undefined : contentOf(body);
  // The server reads the body within one call, so a body that the handler produces is buffered
  // first.
  const bytes = content && !content.handle && checked(content.bytes ?? (await content.readAll()));
  return withKey(key, (key) => {
    const handle = new store.Upload(key);
    try {
      if (metadata !== undefined) handle.metadata(text(metadata, "metadata"));
      if (ifVersion !== undefined) handle.ifVersion(u64(ifVersion, "ifVersion"));
      if (maxSize !== undefined) handle.maxSize(u64(maxSize, "maxSize"));
      if (quota !== undefined) handle.quota(u64(quota, "quota"));
      if (content) content.isUsed = true;
      return new Item(
        store.Upload.finish(handle, bytes ? new Body(bytes) : (content?.intoHandle() ?? null)),
      );
    } finally {
      handle[Symbol.dispose]();
    }
  });
}

export function find(key: string): Promise<api.Item | null> {
  return withKey(key, (key) => {
    const handle = store.find(key);
    return handle && new Item(handle);
  });
}

function remove(key: string, { ifVersion }: { ifVersion?: number } = {}): Promise<boolean> {
  return withKey(key, (key) =>
    store.delete(key, ifVersion === undefined ? null : u64(ifVersion, "ifVersion")),
  );
}
export { remove as delete };

export function list({ prefix = "", after = "", limit = 1000 }: api.ListOptions = {}): Promise<
  api.Item[]
> {
  return withKey(prefix, (prefix) =>
    store
      .scan(prefix, text(after, "after"), u32(limit, "the limit"))
      .map((handle) => new Item(handle)),
  );
}

function checked(bytes: Uint8Array): Uint8Array {
  bodyCheck()(bytes);
  return bytes;
}

/** It keeps no handle, as a call can hold fewer of those than a few pages of `list` have. */
class Item implements api.Item {
  readonly key: string;
  readonly size: number;
  readonly version: number;
  readonly writtenMs: number;
  readonly metadata: string;

  constructor(handle: store.Item) {
    this.key = handle.key();
    this.size = Number(handle.size());
    this.version = Number(handle.version());
    this.writtenMs = Number(handle.writtenMs());
    this.metadata = handle.metadata();
    handle[Symbol.dispose]();
  }

  read({ offset = 0, length }: api.Range = {}): ReadableStream<Uint8Array> {
    requireCall("The store");
    const handle = askHost(() => store.find(this.key));
    try {
      if (!handle || Number(handle.version()) !== this.version) {
        throw new HostError({ code: "store-conflict", message: "the value has been replaced" });
      }
      const body = handle.read(
        u64(offset, "the offset"),
        length === undefined ? null : u64(length, "the length"),
      );
      return Content.ofHandle(body).asStream() as ReadableStream<Uint8Array>;
    } finally {
      handle?.[Symbol.dispose]();
    }
  }
}
