// States, in words and colours.

import { h } from "../dom.js";

export const STATES = {
  START: { tone: "busy", text: "Starting" },
  LOADING: { tone: "busy", text: "Loading" },
  AVAILABLE: { tone: "good", text: "Serving" },
  UNLOADING: { tone: "idle", text: "Unloading" },
  END: { tone: "idle", text: "Unloaded" },
  HELD: { tone: "warn", text: "Held back" },
  FAILED: { tone: "bad", text: "Failed to load" },
};

export const badge = ({ tone, text }) => h(`span.badge.${tone}`, h(`i.dot.${tone}`), text);

export const servingVersions = (model) => model.versions.filter(({ state }) => state === "AVAILABLE");

/** The one that gets most of the requests that name no version. */
export const usualVersion = (model) => servingVersions(model).sort((a, b) => b.share - a.share)[0];

/** A model is troubled if its newest version is, even while an older one serves. */
export function health({ versions }) {
  if (!versions.length) return { tone: "bad", text: "No versions" };
  const { version, state } = versions.find((each) => each.state !== "END") ?? versions[0];
  if (!versions.some((each) => each.state === "AVAILABLE")) return STATES[state];
  if (state === "HELD") return { tone: "warn", text: `Serving, v${version} held back` };
  return state === "FAILED" ? { tone: "warn", text: `Serving, v${version} failed` } : STATES.AVAILABLE;
}
