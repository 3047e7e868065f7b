// Signing in and out.

import { call, hasStatus, host, token } from "./api.js";
import { byId, fill } from "./dom.js";
import { signInPage } from "./page-sign-in.js";
import { poll } from "./poll.js";
import { showShell } from "./shell.js";
import { loading, messageOf, toast } from "./widgets.js";

/** @import { Caller } from "./types.js" */

const USED = "This link has been used, or has expired.";
const ENDED = "You are signed out: the session has ended, or the token was revoked.";

let screen = new AbortController();

/** Ends what is shown, and returns the signal that ends what comes next. */
function nextScreen() {
  screen.abort();
  screen = new AbortController();
  return screen.signal;
}

/** @param {string} notice */
function showSignIn(notice) {
  nextScreen();
  token.forget();
  byId("gone").hidden = true;
  document.title = "Sign in · outbound";
  fill(byId("view"), signInPage(notice, signInWith));
  document.querySelector("input")?.focus();
}

/** @param {string} given */
async function signInWith(given) {
  const headers = { authorization: `Bearer ${given}` };
  /** @type {Caller} */
  const caller = await call("GET", "/caller", { headers }).catch((cause) => {
    throw hasStatus(cause, 401) ? new Error("The host does not know this token.") : cause;
  });
  token.set(given);
  enter(caller);
}

/** @param {Caller} caller */
function enter(caller) {
  const signal = nextScreen();
  host.addEventListener("unauthorized", () => showSignIn(ENDED), { signal });
  showShell(caller, signal, signOut);
}

function signOut() {
  // The call takes the token before it is forgotten, and a host that is gone keeps nobody here.
  const ending = call("DELETE", "/console/session");
  showSignIn("You are signed out.");
  ending.catch(() => toast("The host was not told, so the session may still be good."));
}

/** Takes a link's code out of the address, and so out of the browser's history. */
function takeCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code !== null) history.replaceState(null, "", location.pathname);
  return code;
}

/**
 * Exchanges a link's code for a token. Returns why that failed, or nothing.
 * @param {string} code
 */
async function redeem(code) {
  try {
    /** @type {{token: string}} */
    const session = await call("POST", "/console/session", { body: { code } });
    token.set(session.token);
    return "";
  } catch (error) {
    return hasStatus(error, 401) ? USED : messageOf(error);
  }
}

/** @param {string | null} code */
async function start(code) {
  const signal = nextScreen();
  fill(byId("view"), loading());
  const notice = code === null ? "" : await redeem(code);
  if (signal.aborted) return;
  if (!token.get()) return showSignIn(notice);

  /** @param {AbortSignal} signal */
  async function resume(signal) {
    enter(await call("GET", "/caller", { signal }));
    if (notice) toast(`${notice} You are still signed in as before.`);
  }
  poll(signal, 2000, resume, (error) =>
    showSignIn(hasStatus(error, 401) ? notice || ENDED : messageOf(error)),
  );
}

// The sign-in page tries nothing again, and has its own place for errors.
host.addEventListener("gone", () => (byId("gone").hidden = !!document.querySelector(".sign-in")));
host.addEventListener("answered", () => (byId("gone").hidden = true));
// A link that is pasted into an open console loads nothing anew.
addEventListener("hashchange", () => {
  const code = takeCode();
  if (code !== null) void start(code);
});
void start(takeCode());
