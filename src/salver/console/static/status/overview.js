// The whole server.

import { card, empty, h, region, row, table } from "../dom.js";
import { plural } from "../format.js";
import { modelLink } from "../routes.js";
import { badge, health, servingVersions, usualVersion } from "./health.js";
import { rolloutsCard } from "./rollouts.js";
import { trafficCharts } from "./traffic.js";
import { answeredShare, chip, engineName, margin } from "./versions.js";

const COLUMNS = ["Model", "State", "Serving", "Engine", ""];
const MOST_REPORTS = 5;

export function overviewPage() {
  const summary = region(h("p.muted"), (serving, all) => `${serving} of ${plural(all, "model")} serving`);
  const charts = trafficCharts();
  const models = region(h("div"), modelsCard);
  const rollouts = region(h("div"), rolloutsCard);
  const heading = h("header.page", h("div.title", h("h1", "Overview"), summary.node));
  return {
    node: h("div.stack", heading, charts.node, models.node, rollouts.node),
    show(state, history) {
      const serving = state.models.filter((model) => servingVersions(model).length);
      summary.show(serving.length, state.models.length);
      charts.show(
        history,
        serving.map((model) => model.name),
      );
      models.show(state.models);
      rollouts.show(state.rollouts.slice(0, MOST_REPORTS), true);
    },
  };
}

function modelsCard(models) {
  if (!models.length) return card("Models", null, empty("No models", "The server's config names none."));
  return card("Models", null, table(COLUMNS, models.map(modelRows)));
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
        route.engine === "openvino" && h("span.lead.good", margin(route)),
        answeredShare(route),
      ),
    serving.length > 0 &&
      h("a.try", { href: modelLink(model.name, "try"), "aria-label": `Try ${model.name}` }, "Try it"),
  ];
  const reason = model.problem || model.versions[0]?.error; // it has neither until its store has answered
  return h("tbody", row(COLUMNS, cells), reason && h("tr.reason", h("td.muted", { colspan: COLUMNS.length }, reason)));
}
