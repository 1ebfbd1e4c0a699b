// One model: its status, and a form to try it.

import { empty, h, region } from "./dom.js";
import { modelLink } from "./routes.js";
import { badge, health, servingVersions } from "./status/health.js";
import { rolloutsCard } from "./status/rollouts.js";
import { trafficCharts } from "./status/traffic.js";
import { versionsCard } from "./status/versions.js";
import { tryPanel } from "./trying/panel.js";

const TABS = [
  ["", "Status"],
  ["try", "Try it"],
];

export function modelPage(name) {
  const heading = region(h("div.title"), (summary) => [h("h1", h("bdi", name)), summary && badge(summary)]);
  const links = TABS.map(([tab, text]) => h("a", { href: modelLink(name, tab) }, text));
  const tabs = h("nav.tabs", { "aria-label": "Views of this model" }, links);
  const charts = trafficCharts(name);
  const versions = region(h("div"), versionsCard);
  const rollouts = region(h("div"), rolloutsCard);
  const status = h("div.stack", charts.node, versions.node, rollouts.node);
  const trying = tryPanel(name);
  const absent = h("div.card", empty("No such model", "It is not in this server's config. It may have been removed."));

  return {
    node: h("div.stack", h("header.page", heading.node, tabs), absent, status, trying.node),
    show(state, history, tab) {
      const model = state.models.find((each) => each.name === name);
      heading.show(model && health(model));
      links.forEach((link, index) => link.setAttribute("aria-current", TABS[index][0] === tab ? "page" : "false"));
      absent.hidden = Boolean(model);
      tabs.hidden = !model;
      status.hidden = !model || tab !== "";
      trying.node.hidden = !model || tab !== "try";
      if (!trying.node.hidden) trying.show(model, state.needs_token);
      if (status.hidden) return;
      charts.show(
        history,
        servingVersions(model).map((each) => each.version),
      );
      versions.show(model, state.workers, state.can_promote);
      rollouts.show(
        state.rollouts.filter((report) => report.model_name === name),
        false,
      );
    },
  };
}
