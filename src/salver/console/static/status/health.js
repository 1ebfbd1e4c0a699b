// States, in words and colours.

import { h } from "../dom.js";

const STATES = {
  START: { tone: "busy", text: "Starting" },
  LOADING: { tone: "busy", text: "Loading" },
  AVAILABLE: { tone: "good", text: "Serving" },
  UNLOADING: { tone: "idle", text: "Unloading" },
  END: { tone: "idle", text: "Unloaded" },
  HELD: { tone: "warn", text: "Held back" },
  FAILED: { tone: "bad", text: "Failed to load" },
};

/** A load that waits for files is not making progress. */
export const stateOf = ({ state, error }) =>
  state === "LOADING" && error ? { tone: "warn", text: "Waiting to load" } : STATES[state];

export const badge = ({ tone, text }) => h(`span.badge.${tone}`, h(`i.dot.${tone}`), text);

export const servingVersions = (model) => model.versions.filter(({ state }) => state === "AVAILABLE");

/** The one that gets most of the requests that name no version. */
export const usualVersion = (model) => servingVersions(model).sort((a, b) => b.share - a.share)[0];

const NOT_LOADED = {
  "on demand": "It loads at its first request.",
  "by hand": "It was unloaded by name, and stays so until it is loaded by name.",
};

/** A tone, a text and perhaps a reason. A model is troubled if its newest version is, even while an older one serves. */
export function health({ versions, problem, unloaded }) {
  if (unloaded) return { tone: "idle", text: "Not loaded", reason: NOT_LOADED[unloaded] };
  const { version, state, error } = versions.find((each) => !["END", "UNLOADING"].includes(each.state)) ?? {};
  const reason = [problem, error].filter(Boolean).join(" ");
  const trouble = error && ({ HELD: "held back", FAILED: "failed" }[state] ?? "cannot load yet");
  if (!versions.some((each) => each.state === "AVAILABLE")) {
    if (!state) return { tone: "bad", text: versions.length ? "Down" : "No versions", reason };
    return reason ? { tone: "bad", text: trouble ? `Down, v${version} ${trouble}` : "Down", reason } : STATES[state];
  }
  if (!reason) return STATES.AVAILABLE;
  return { tone: "warn", text: trouble ? `Serving, v${version} ${trouble}` : "Serving, check its base path", reason };
}
