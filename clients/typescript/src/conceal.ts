import { inspect } from "node:util";

/** Hides a response's credential from `console.log`. It can still be read and serialized. */
export function conceal<T extends object>(reply: T, key: keyof T): T {
  return Object.defineProperty(reply, inspect.custom, {
    value: () => ({ ...reply, [key]: reply[key] && "<hidden>" }),
  });
}
