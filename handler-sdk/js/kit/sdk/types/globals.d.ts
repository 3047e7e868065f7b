// Text codecs, the console, randomness and timers.

type BufferSource = ArrayBuffer | ArrayBufferView;

declare class TextEncoder {
  readonly encoding: "utf-8";
  encode(text?: string): Uint8Array<ArrayBuffer>;
  encodeInto(text: string, destination: Uint8Array): { read: number; written: number };
}

interface TextDecoderOptions {
  fatal?: boolean;
  ignoreBOM?: boolean;
}

/** Supports UTF-8, UTF-16 and the single-byte encodings. */
declare class TextDecoder {
  constructor(label?: string, options?: TextDecoderOptions);
  readonly encoding: string;
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  decode(bytes?: BufferSource, options?: { stream?: boolean }): string;
}

declare class TextEncoderStream {
  readonly writable: WritableStream<string>;
  readonly readable: ReadableStream<Uint8Array>;
}

declare class TextDecoderStream {
  constructor(label?: string, options?: TextDecoderOptions);
  readonly writable: WritableStream<BufferSource>;
  readonly readable: ReadableStream<string>;
}

declare function atob(base64: string): string;
declare function btoa(latin1: string): string;

declare class DOMException extends Error {
  constructor(message?: string, name?: string);
  readonly code: number;
}

/** Writes to the operator's log. */
declare var console: Record<
  "debug" | "log" | "info" | "warn" | "error" | "trace" | "group" | "groupCollapsed",
  (...values: unknown[]) => void
> &
  Record<"count" | "countReset" | "time" | "timeLog" | "timeEnd", (label?: string) => void> & {
    assert(condition: unknown, ...values: unknown[]): void;
    dir(value: unknown): void;
    table(value: unknown): void;
    groupEnd(): void;
  };

declare var crypto: {
  getRandomValues<T extends ArrayBufferView>(array: T): T;
  randomUUID(): string;
};

declare var performance: { now(): number };
declare var self: typeof globalThis;

declare function queueMicrotask(callback: () => void): void;
declare function setTimeout<Args extends unknown[]>(
  callback: (...args: Args) => void,
  ms?: number,
  ...args: Args
): number;
declare function setInterval<Args extends unknown[]>(
  callback: (...args: Args) => void,
  ms?: number,
  ...args: Args
): number;
declare function clearTimeout(id?: number): void;
declare function clearInterval(id?: number): void;
