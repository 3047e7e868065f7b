// Allowing a host, and taking that back.

import { call, hasStatus, path } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { span } from "./format.js";
import { field, hint, input, select } from "./widgets.js";

const DURATIONS = {
  ...Object.fromEntries([900, 3600, 28800, 86400].map((time) => [`For ${span(time)}`, `${time}`])),
  "For good": "",
};

/**
 * @param {string} id
 * @param {string} host
 * @param {() => unknown} [done]
 */
export function askToAllow(id, host, done) {
  const pattern = input({ value: host, required: true, placeholder: "api.example.com" });
  const duration = select(DURATIONS, "3600");
  const undeny = h("input", { type: "checkbox" });
  const conflict = h("label", { class: "check" }, undeny, "Take it off deniedHosts too, for good");
  const wide = h("p", { class: "caution" }, "This pattern covers more than one host.");
  const reset = () => {
    wide.hidden = !/[*/]/.test(pattern.value);
    [conflict.hidden, undeny.checked] = [true, false];
  };
  pattern.addEventListener("input", reset);
  reset();

  ask({
    title: `Allow a host for ${id}`,
    verb: "Allow",
    body: [
      field("Host or pattern", pattern),
      wide,
      field("How long", duration),
      hint("It counts as being on every allow-list. Guards and a lockdown still apply."),
      conflict,
    ],
    async act() {
      const wanted = pattern.value.trim();
      const forSeconds = Number(duration.value) || undefined;
      if (undeny.checked) {
        await call("PATCH", path`/containers/${id}/denied-hosts`, { body: { remove: [wanted] } });
      }
      try {
        await call("PUT", path`/containers/${id}/allowances/${wanted}`, { body: { forSeconds } });
      } catch (error) {
        if (hasStatus(error, 409)) conflict.hidden = false;
        throw error;
      }
      return `${wanted} is allowed for ${forSeconds ? span(forSeconds) : "good"}.`;
    },
    done,
  });
}

/**
 * @param {string} id
 * @param {string} pattern
 * @param {() => unknown} done
 */
export function askToWithdraw(id, pattern, done) {
  ask({
    title: `Withdraw ${pattern}`,
    verb: "Withdraw",
    body: [hint(`${id} will reach it only if its policy allows that in another way.`)],
    async act() {
      await call("DELETE", path`/containers/${id}/allowances/${pattern}`);
      return `The allowance of ${pattern} is withdrawn.`;
    },
    done,
  });
}
