// Locking a container down, and lifting that.

import { call, path } from "./api.js";
import { ask } from "./dialog.js";
import { hint } from "./widgets.js";

/**
 * @param {string} id
 * @param {() => unknown} done
 */
export function askToLock(id, done) {
  ask({
    title: `Lock down ${id}`,
    verb: "Lock down",
    isDrastic: true,
    body: [
      hint(
        "All of its traffic ends now. Every request and action is denied until the lockdown is ",
        "lifted, whatever its policy says. The policy is not changed.",
      ),
    ],
    async act() {
      await call("PUT", path`/containers/${id}/lockdown`);
      return `${id} is locked down.`;
    },
    done,
  });
}

/**
 * @param {string} id
 * @param {() => unknown} done
 */
export function askToLift(id, done) {
  ask({
    title: `Lift the lockdown of ${id}`,
    verb: "Lift",
    body: [hint("Its policy applies again, with any changes made during the lockdown.")],
    async act() {
      await call("DELETE", path`/containers/${id}/lockdown`);
      return `The lockdown of ${id} is lifted.`;
    },
    done,
  });
}
