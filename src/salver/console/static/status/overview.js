// The whole server.

import { card, empty, h, region, row, table } from "../dom.js";
import { plural } from "../format.js";
import { modelLink } from "../routes.js";
import { badge, health, servingVersions, usualVersion } from "./health.js";
import { rolloutsCard } from "./rollouts.js";
import { trafficCharts } from "./traffic.js";
import { answeredShare, engineName, margin, precision } from "./engines.js";
import { chip, memory } from "./versions.js";

const COLUMNS = ["Model", "State", "Serving", "Engine", "Memory", ""];
const MOST_REPORTS = 5;

export function overviewPage() {
  const summary = region(h("p.muted"), (serving, all, unloaded) => [
    `${serving} of ${plural(all, "model")} serving`,
    unloaded > 0 && `, ${unloaded.toLocaleString("en")} not loaded`,
  ]);
  const charts = trafficCharts();
  const models = region(h("div"), modelsCard);
  const unloaded = region(h("div"), unloadedCard);
  const rollouts = region(h("div"), rolloutsCard);
  const heading = h("header.page", h("div.title", h("h1", "Overview"), summary.node));
  return {
    node: h("div.stack", heading, charts.node, models.node, unloaded.node, rollouts.node),
    show(state, history) {
      const serving = state.models.filter((model) => servingVersions(model).length);
      const names = state.models.filter((model) => model.unloaded).map((model) => model.name);
      summary.show(serving.length, state.models.length, names.length);
      charts.show(
        history,
        serving.map((model) => model.name),
      );
      models.show(state.models.filter((model) => !model.unloaded));
      unloaded.show(names);
      models.node.hidden = names.length > 0 && names.length === state.models.length;
      unloaded.node.hidden = !names.length;
      rollouts.show(state.rollouts.slice(0, MOST_REPORTS), true);
    },
  };
}

function modelsCard(models) {
  if (!models.length) return card("Models", null, empty("No models", "The server's config names none."));
  return card("Models", null, table(COLUMNS, models.map(modelRows)));
}

function unloadedCard(names) {
  const links = names.map((name) => h("a", { href: modelLink(name) }, h("bdi", name)));
  return card("Not loaded", null, h("div.body.chips.spaced.unloaded", links));
}

function modelRows(model) {
  const serving = servingVersions(model);
  const versions = serving.map(({ version }) =>
    h(
      "span",
      `v${version}`,
      model.labels.filter((each) => each.version === version).map((each) => [" ", chip(each.label)]),
    ),
  );
  const routes = usualVersion(model)?.engines ?? [];
  const route = routes.find((each) => each.engine === "openvino") ?? routes[0];
  const cells = [
    h("a.name", { href: modelLink(model.name) }, h("bdi", model.name)),
    badge(health(model)),
    serving.length > 0 && h("div.chips.spaced", versions),
    route &&
      h(
        "div.engine",
        engineName(route.engine),
        route.precision !== "float32" && precision(route),
        route.engine === "openvino" && h("span.lead.good", margin(route)),
        answeredShare(route),
      ),
    memory(serving),
    serving.length > 0 &&
      h("a.try", { href: modelLink(model.name, "try"), "aria-label": `Try ${model.name}` }, "Try it"),
  ];
  const { reason } = health(model);
  return h("tbody", row(COLUMNS, cells), reason && h("tr.reason", h("td.muted", { colspan: COLUMNS.length }, reason)));
}
