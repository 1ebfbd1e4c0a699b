// Calls to the server that served this page. Every URL is relative, so a path prefix makes no difference.

export const ROOT = new URL(".", location.href).href;
const TOKEN_KEY = `salver token ${ROOT}`;
const POLL_TIMEOUT_MS = 10_000;

export class Refusal extends Error {
  constructor(status, text) {
    super(reasonIn(text) ?? `The reply was HTTP ${status}.`);
    this.status = status;
  }
}

function reasonIn(text) {
  try {
    return JSON.parse(text).error;
  } catch {
    return undefined; // a proxy's own page, say
  }
}

let token = null;
try {
  token = sessionStorage.getItem(TOKEN_KEY);
} catch {
  // Storage is blocked, so a token lasts until the page is reloaded.
}

export const hasToken = () => token !== null;

export function keepToken(value) {
  token = value;
  try {
    if (value === null) sessionStorage.removeItem(TOKEN_KEY);
    else sessionStorage.setItem(TOKEN_KEY, value);
  } catch {
    // As above.
  }
}

/** The reply's text and headers. Throws a Refusal for an error's status, and a TypeError if nothing answered. */
async function call(path, options = {}, bearer = token) {
  const headers = bearer === null ? {} : { authorization: `Bearer ${bearer}` };
  if (options.body) headers["content-type"] = "application/json";
  const reply = await fetch(ROOT + path, { ...options, headers, redirect: "error" });
  const text = await reply.text();
  if (!reply.ok) throw new Refusal(reply.status, text);
  return { text, headers: reply.headers };
}

export const explain = (error) => (error instanceof Refusal ? error.message : "The server is not answering.");

export async function readState(bearer = token) {
  const { text } = await call("console/state.json", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) }, bearer);
  return JSON.parse(text);
}

export async function readSignatures(model, version) {
  const path = `console/signatures/${version}/${encodeURIComponent(model)}.json`;
  return JSON.parse((await call(path, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) })).text);
}

/** Any call on a model loads it, if that is done on demand. */
export const load = (model) => call(`v1/models/${encodeURIComponent(model)}/metadata`);

export function inferencePath({ model, version, label, verb }) {
  const choice = label ? `/labels/${encodeURIComponent(label)}` : version ? `/versions/${version}` : "";
  return `v1/models/${encodeURIComponent(model)}${choice}:${verb}`;
}

export async function infer(target, body, signal) {
  const { text, headers } = await call(inferencePath(target), { method: "POST", body, signal });
  return { text, version: headers.get("salver-model-version") };
}

export function promote(model, version, adminToken) {
  const path = `admin/v1/models/${encodeURIComponent(model)}/versions/${version}:promote`;
  return call(path, { method: "POST", body: "{}" }, adminToken);
}
