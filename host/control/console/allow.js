// Dialogs that add and remove an allowance for a host.

import { call, hasStatus, path } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import { field, hint, input, select } from "./widgets.js";

const DURATIONS = {
  ...Object.fromEntries(
    [900, 3600, 28800, 86400].map((time) => [`For ${duration(time)}`, `${time}`]),
  ),
  Permanently: "",
};

/**
 * @param {string} id
 * @param {string} host
 * @param {() => unknown} [done]
 */
export function askToAllow(id, host, done) {
  const pattern = input({ value: host, required: true, placeholder: "api.example.com" });
  const expiry = select(DURATIONS, "3600");
  const removeDenial = h("input", { type: "checkbox" });
  const conflict = h(
    "label",
    { class: "check" },
    removeDenial,
    "Also remove it from deniedHosts permanently",
  );
  const wildcardWarning = h("p", { class: "caution" }, "This pattern matches more than one host.");
  const reset = () => {
    wildcardWarning.hidden = !/[*/]/.test(pattern.value);
    [conflict.hidden, removeDenial.checked] = [true, false];
  };
  pattern.addEventListener("input", reset);
  reset();

  ask({
    title: `Allow a host for ${id}`,
    verb: "Allow",
    body: [
      field("Host or pattern", pattern),
      wildcardWarning,
      field("Duration", expiry),
      hint("The host will pass every allow-list. Guards and lockdowns still apply."),
      conflict,
    ],
    async act() {
      const entered = pattern.value.trim();
      const forSeconds = Number(expiry.value) || undefined;
      if (removeDenial.checked) {
        await call("PATCH", path`/containers/${id}/denied-hosts`, { body: { remove: [entered] } });
      }
      try {
        await call("PUT", path`/containers/${id}/allowances/${entered}`, { body: { forSeconds } });
      } catch (error) {
        if (hasStatus(error, 409)) conflict.hidden = false;
        throw error;
      }
      return `${entered} is allowed ${forSeconds ? `for ${duration(forSeconds)}` : "permanently"}.`;
    },
    done,
  });
}

/**
 * @param {string} id
 * @param {string} pattern
 * @param {() => unknown} done
 */
export function askToRemoveAllowance(id, pattern, done) {
  ask({
    title: `Remove the allowance for ${pattern}`,
    verb: "Remove",
    body: [hint(`${id} will lose access to ${pattern} unless another rule allows it.`)],
    async act() {
      await call("DELETE", path`/containers/${id}/allowances/${pattern}`);
      return `Removed the allowance for ${pattern}.`;
    },
    done,
  });
}
