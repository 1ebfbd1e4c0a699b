// A model's versions: state, labels, share of traffic, and the engine that won each race.

import { button, card, empty, fill, h, notice, row, table } from "../dom.js";
import { amount, megabytes } from "../format.js";
import { promote } from "../server.js";
import { tokenForm } from "../token_form.js";
import { engines } from "./engines.js";
import { badge, health, stateOf } from "./health.js";

const COLUMNS = ["Version", "State", "Labels", "Unversioned traffic", "Engine", "Memory"];

export const chip = (text) => h("bdi.chip", text);

export function versionsCard(model, workers, canPromote) {
  const { canary } = model;
  const { tone, text, reason } = health(model);
  if (!model.versions.length) return card("Versions", null, empty(text, reason));
  const aside = canary && h("p.muted", `Canary: ${amount(canary.percent)}% to `, chip(canary.label));
  const bodies = model.versions.map((version) => {
    const labels = model.labels.filter((each) => each.version === version.version);
    const cells = [
      h("strong", `v${version.version}`),
      badge(stateOf(version)),
      labels.length > 0 &&
        h(
          "div.chips",
          labels.map((each) => chip(each.label)),
        ),
      version.state === "AVAILABLE" && share(version.share),
      version.engines.length > 0 && engines(version.engines, workers),
      memory([version]),
    ];
    const error =
      version.error && h("tr.reason", h("td", { colspan: COLUMNS.length }, why(model, version, canPromote)));
    return h("tbody", row(COLUMNS, cells), error);
  });
  const problem = model.problem && h("div.body", notice(tone, h("span", model.problem)));
  return card("Versions", aside, problem, table(COLUMNS, bodies));
}

export function memory(versions) {
  const bytes = versions.reduce((sum, version) => sum + version.memory, 0);
  return (
    bytes > 0 &&
    h(
      "span.memory",
      { title: "Reckoned from its files, for all workers" },
      `about ${megabytes(Number(bytes.toPrecision(2)))}`,
    )
  );
}

function share(percent) {
  return h("div.share", h("span.meter", { style: { "--filled": `${percent}%` } }), `${amount(percent)}%`);
}

function why(model, { version, state, error }, canPromote) {
  if (state !== "HELD") return notice(state === "FAILED" ? "bad" : "warn", h("span", error));
  const action = canPromote && button("Promote…", () => askToPromote(model.name, version));
  return notice("warn", h("span", error), action);
}

function askToPromote(name, version) {
  const progress = h("span.muted", { role: "status" });
  const cancel = button("Cancel", () => dialog.close());
  async function use(token) {
    fill(progress, "The promotion is under way, and cannot be cancelled.");
    cancel.disabled = true;
    try {
      await promote(name, version, token);
      dialog.close();
    } finally {
      fill(progress);
      cancel.disabled = false;
    }
  }
  const keepOpen = (event) => cancel.disabled && (event.key ?? "Escape") === "Escape" && event.preventDefault();
  const form = tokenForm({
    title: ["Promote ", h("bdi", name), ` v${version}?`],
    text: "It will take traffic in spite of what the guard found. The admin token is used once, and is not kept.",
    label: "Admin token",
    action: "Promote",
    use,
    extra: [cancel, progress],
  });
  const events = { oncancel: keepOpen, onkeydown: keepOpen, onclose: () => dialog.remove() };
  const dialog = h("dialog.card", { "aria-label": "Promote a version", ...events }, form);
  document.body.append(dialog);
  dialog.showModal();
}
