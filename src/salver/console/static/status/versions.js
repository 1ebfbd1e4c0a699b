// A model's versions: state, labels, share of traffic, and the engine that won each race.

import { button, card, empty, h, notice, row, table } from "../dom.js";
import { amount, sentence } from "../format.js";
import { promote } from "../server.js";
import { tokenForm } from "../token_form.js";
import { STATES, badge } from "./health.js";

const COLUMNS = ["Version", "State", "Labels", "Unversioned traffic", "Engine"];
const ENGINES = { tensorflow: "TensorFlow", openvino: "OpenVINO", tflite: "TFLite", onnxruntime: "ONNX Runtime", python: "Python" };
const MOST_LISTED = 3;

export const engineName = (engine) => ENGINES[engine] ?? engine;
export const chip = (text) => h("bdi.chip", text);

export function versionsCard(model, workers, canPromote) {
  const { canary } = model;
  if (!model.versions.length) return card("Versions", null, empty("No versions", model.problem));
  const aside = canary && h("p.muted", `Canary: ${amount(canary.percent)}% to `, chip(canary.label));
  const bodies = model.versions.map((version) => {
    const labels = model.labels.filter((each) => each.version === version.version);
    const cells = [
      h("strong", `v${version.version}`),
      badge(STATES[version.state]),
      labels.length > 0 &&
        h(
          "div.chips",
          labels.map((each) => chip(each.label)),
        ),
      version.state === "AVAILABLE" && share(version.share),
      version.engines.length > 0 && engines(version.engines, workers),
    ];
    const reason =
      version.error && h("tr.reason", h("td", { colspan: COLUMNS.length }, why(model, version, canPromote)));
    return h("tbody", row(COLUMNS, cells), reason);
  });
  return card("Versions", aside, table(COLUMNS, bodies));
}

function share(percent) {
  return h("div.share", h("span.meter", { style: { "--filled": `${percent}%` } }), `${amount(percent)}%`);
}

function why(model, { version, state, error }, canPromote) {
  if (state !== "HELD") return notice(state === "FAILED" ? "bad" : "busy", h("span", error));
  const action = canPromote && button("Promote…", () => askToPromote(model.name, version));
  return notice("warn", h("span", error), action);
}

function askToPromote(name, version) {
  const form = tokenForm({
    title: ["Promote ", h("bdi", name), ` v${version}?`],
    text: "It will take traffic in spite of what the guard found. The admin token is used once, and is not kept.",
    label: "Admin token",
    action: "Promote",
    use: (token) => promote(name, version, token).then(() => dialog.close()),
    extra: button("Cancel", () => dialog.close()),
  });
  const dialog = h("dialog.card", { "aria-label": "Promote a version", onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

function engines(all, workers) {
  const ordered = all.toSorted((a, b) => wasTimed(b) - wasTimed(a));
  const lines = ordered.map((each) => engineLine(each, all.length > 1, workers));
  const rest = lines.slice(MOST_LISTED);
  return h(
    "div.engines",
    lines.slice(0, MOST_LISTED),
    rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest),
  );
}

/** The speed-up is OpenVINO's over TensorFlow. It is 1 before any race, and 0 if OpenVINO could not take part. */
const wasTimed = ({ engine, speedup }) => engine === "openvino" || (speedup !== 0 && speedup !== 1);

/** How the engine in use compares with the other, if they were timed. */
export function margin(route) {
  if (route.demoted || !wasTimed(route)) return null;
  const [ratio, other] = route.engine === "openvino" ? [route.speedup, "TensorFlow"] : [1 / route.speedup, "OpenVINO"];
  return `${ratio.toFixed(ratio > 1.15 ? 1 : 2)}× ${other}'s speed`;
}

/** TensorFlow answers what OpenVINO leaves to it, which can be every request. */
export const answeredShare = ({ engine, answered }) =>
  engine === "openvino" && answered !== null && h("span.muted", `answered ${answered}% of runs`);

function engineLine(route, named, workers) {
  const lead = margin(route);
  return h(
    "div.engine",
    h("strong", engineName(route.engine)),
    route.precision !== "float32" && h("span.lead.warn", route.precision),
    lead && h(`span.lead.${route.engine === "openvino" ? "good" : "idle"}`, lead),
    answeredShare(route),
    route.demoted && h("span.lead.warn", "OpenVINO demoted"),
    route.racing && h("span.lead.idle", "race pending"),
    route.workers < workers && h("span.muted", `in ${route.workers} of ${workers} workers`),
    named && h("code", h("bdi", route.signature)),
    route.note && h("small", sentence(route.note)),
    route.precision_note && h("small", sentence(`it runs in float32: ${route.precision_note}`)),
  );
}
