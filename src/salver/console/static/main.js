// Polls the server, and keeps the current page in step with it.

import { button, fill, h, region } from "./dom.js";
import { plural } from "./format.js";
import { modelPage } from "./model_page.js";
import { currentRoute, modelLink } from "./routes.js";
import { explain, hasToken, keepToken, readState } from "./server.js";
import { health } from "./status/health.js";
import { History } from "./status/history.js";
import { overviewPage } from "./status/overview.js";
import { tokenForm } from "./token_form.js";

const POLL_MS = 2000;
const [main, outage, connection] = ["main", "#outage", "#connection"].map((each) => document.querySelector(each));
const history = new History();
let state = null;
let page = null;

const navigation = region(document.querySelector("nav"), (models, current) => {
  const link = (href, here, ...content) => h("a", { href, "aria-current": here && "page" }, ...content);
  return [
    link("#/", current === null, "Overview"),
    h("h2", "Models"),
    models.map(({ name, tone, text }) =>
      link(modelLink(name), name === current, h(`i.dot.${tone}`, { role: "img", "aria-label": text }), h("bdi", name)),
    ),
  ];
});

const about = region(document.querySelector("#about"), (release, workers, signedIn) => [
  `v${release}`,
  workers > 1 && ` · ${plural(workers, "worker")}`,
  signedIn && button("Sign out", () => (keepToken(null), location.reload()), "link"),
]);

function show() {
  const route = currentRoute();
  if (page?.model !== route.model) {
    page = { model: route.model, ...(route.model === null ? overviewPage() : modelPage(route.model)) };
    fill(main, page.node);
    document.title = route.model === null ? "Salver" : `${route.model} · Salver`;
  }
  navigation.show(
    state.models
      .filter((model) => !model.unloaded || model.name === route.model)
      .map((model) => ({ name: model.name, ...health(model) })),
    route.model,
  );
  about.show(state.release, state.workers, hasToken());
  page.show(state, history, route.tab);
}

function setConnection(text, tone, problem = "") {
  if (connection.textContent !== text) fill(connection, h(`i.dot.${tone}`), text);
  if (outage.textContent !== problem) fill(outage, problem);
  outage.hidden = !problem;
  document.body.classList.toggle("stale", Boolean(problem));
}

function askForToken() {
  keepToken(null);
  state = page = null;
  setConnection("Locked", "idle");
  document.body.classList.add("locked");
  const form = tokenForm({
    title: "This server needs a token",
    text: "Enter the bearer token that its callers send. It is kept in this tab only.",
    label: "Token",
    action: "Sign in",
    async use(token) {
      await readState(token);
      keepToken(token);
      document.body.classList.remove("locked");
      poll();
    },
  });
  fill(main, h("div.card.gate", form));
  form.querySelector("input").focus();
}

async function poll() {
  try {
    state = await readState();
    history.add(state.traffic, Date.now());
    setConnection("Live", "good");
  } catch (error) {
    history.interrupt();
    if (error.status === 401) return askForToken();
    const shown = state ? " This is what it last reported." : "";
    setConnection("Disconnected", "bad", `${explain(error)}${shown} Trying again every few seconds.`);
  }
  setTimeout(poll, POLL_MS);
  if (state) show();
}

addEventListener("hashchange", () => {
  if (!state) return;
  const before = page;
  show();
  if (page !== before) {
    navigation.node.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    scrollTo(0, 0);
  }
  if (document.activeElement === document.body) main.focus({ preventScroll: true }); // its link has been redrawn
});
// A file that misses its target would otherwise replace the page, and the charts' history with it.
for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
document.querySelector("#skip").addEventListener("click", () => main.focus());
poll();
