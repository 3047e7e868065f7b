// Locking a container down, and lifting that.

import { call, path } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { hint } from "./widgets.js";

/** @import { Container } from "./types.js" */

/**
 * The rule that denies all of its requests, if there is one.
 * @param {Container} container
 */
export const lockOf = ({ rules }) =>
  rules.find(
    ({ role, binding: { handler, match, except, exclusive } }) =>
      role === "catchAll" && handler === "noHttp" && !match && !except && exclusive !== false,
  );

/**
 * @param {Container} container
 * @param {() => unknown} done
 */
export function askToLock({ id, rules }, done) {
  const replaced = rules.find(({ role, tier }) => role === "catchAll" && tier === "runtime");
  ask({
    title: `Lock down ${id}`,
    verb: "Lock down",
    isDrastic: true,
    body: [
      hint(
        "Every request is denied from now on, and WebSockets, tunnels and uploads end. ",
        "Actions, such as tool calls, still meet only the guards.",
      ),
      replaced &&
        h(
          "p",
          { class: "caution" },
          `This replaces the catch-all ${replaced.binding.handler}, which lifting does not bring back.`,
        ),
    ],
    async act() {
      await call("PUT", path`/containers/${id}/outbound-handler`, { body: { handler: "noHttp" } });
      return `${id} is locked down.`;
    },
    done,
  });
}

/**
 * @param {Container} container
 * @param {() => unknown} done
 */
export function askToLift({ id, etag }, done) {
  ask({
    title: `Lift the lockdown of ${id}`,
    verb: "Lift",
    body: [hint("Its rules by host and its configured catch-all apply again.")],
    async act() {
      const headers = { "if-match": etag };
      await call("DELETE", path`/containers/${id}/outbound-handler`, { headers });
      return `The lockdown of ${id} is lifted.`;
    },
    done,
  });
}
