// Dialogs that start and lift a container's lockdown.

import { call, path } from "./api.js";
import { askToChange } from "./change.js";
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
    isDestructive: true,
    body: [
      hint(
        "All of the container's traffic stops now. Every request and action is denied until you ",
        "lift the lockdown, regardless of the policy. The policy itself does not change.",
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
  return askToChange({
    title: `Lift the lockdown of ${id}`,
    verb: "Lift",
    body: [
      hint(
        "The container's policy will apply again, including any changes made during the lockdown.",
      ),
    ],
    change: () => ({
      method: "DELETE",
      route: path`/containers/${id}/lockdown`,
      etag: null,
      message: `The lockdown of ${id} is lifted.`,
    }),
    done,
  });
}
