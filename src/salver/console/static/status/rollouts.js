// The guard's reports on new versions.

import { card, empty, h } from "../dom.js";
import { duration, percent, plural, sentence } from "../format.js";
import { modelLink } from "../routes.js";
import { badge } from "./health.js";

const OUTCOMES = {
  UNCHECKED: { tone: "idle", text: "Unchecked" },
  PASSED: { tone: "good", text: "Passed" },
  HELD: { tone: "warn", text: "Held back" },
  PROMOTED: { tone: "busy", text: "Promoted" },
};
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function rolloutsCard(reports, named) {
  const advice = [
    "With ",
    h("code", "--guard_rollouts"),
    ", each new version is checked against recent requests first.",
  ];
  const body = reports.length
    ? h(
        "ol.reports",
        reports.map((each) => report(each, named)),
      )
    : empty("No reports", advice);
  return card("Rollouts", null, body);
}

function report(facts, named) {
  const { model_name: model, version, old_version: old, time, replayed } = facts;
  const change = replayed || old !== "0" ? `v${old} → v${version}` : `v${version}`;
  const heading = h(
    "header",
    badge(OUTCOMES[facts.outcome]),
    h("strong", named && h("a", { href: modelLink(model) }, h("bdi", model)), named && " ", change),
    replayed > 0 && h("span.muted", `${plural(replayed, "request")} replayed`),
    time && h("time", { datetime: time }, WHEN.format(new Date(time))),
  );
  const list = (kind, texts) =>
    texts.length > 0 &&
    h(
      `ul.${kind}`,
      texts.map((text) => h("li", sentence(text))),
    );
  return h("li", heading, list("problems", facts.problems), measures(facts), list("notes", facts.notes));
}

function measures({ outcome, output_changes: compared, old_milliseconds: before, new_milliseconds: after }) {
  const changes = compared.filter(({ change }) => change !== 0);
  const measure = (name, value) => h("div", h("dt", name), h("dd", value));
  const several = new Set(changes.map((each) => each.signature)).size > 1;
  const items = changes.map(({ signature, output, change }) =>
    measure(
      ["Change in ", h("code", h("bdi", several ? `${signature}: ${output}` : output))],
      typeof change === "number" ? percent(change) : change, // protobuf's JSON writes NaN and Infinity as text
    ),
  );
  if (outcome === "PASSED" && compared.length && !changes.length) items.push(measure("Outputs", "unchanged"));
  if (before && after) items.unshift(measure("Median latency", `${duration(before)} → ${duration(after)}`));
  return items.length > 0 && h("dl", items);
}
