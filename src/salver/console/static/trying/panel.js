// Trying a model: choose a version and a signature, edit the example, send it.

import { button, card, empty, fill, h, labelled, notice, options, region, select } from "../dom.js";
import { explain, load, readSignatures } from "../server.js";
import { servingVersions, usualVersion } from "../status/health.js";
import { codeCard } from "./cards.js";
import { DEFAULT_SIGNATURE } from "./commands.js";
import { exchanges } from "./exchanges.js";
import { signatureForm } from "./form.js";

const TYPING_PAUSE_MS = 150;

/** What a request can ask for. `reads` is the version whose signatures describe it. */
function targetsOf(model) {
  const serving = servingVersions(model);
  if (!serving.length) return [];
  const usual = usualVersion(model);
  const labels = model.labels.filter((label) => serving.some(({ version }) => version === label.version));
  return [
    {
      key: "default",
      text: usual.share < 100 ? "Default (canary split)" : `Default (v${usual.version})`,
      reads: usual.version,
    },
    ...labels.map(({ label, version }) => ({
      key: `label ${label}`,
      text: `${label} (v${version})`,
      label,
      reads: version,
    })),
    ...serving.map(({ version }) => ({ key: `version ${version}`, text: `v${version}`, version, reads: version })),
  ];
}

export function tryPanel(name) {
  let [targets, signatures, signature, form] = [[], [], null, null];
  let [needsToken, described, chosenName, typing] = [false, null, DEFAULT_SIGNATURE, 0];

  const targetChoice = region(select("Version", [], "", describe), (list) =>
    options(list.map(({ key, text }) => [key, text])),
  );
  const signatureChoice = select("Signature", [], "", buildForm);
  const [fields, warning, submit] = [h("div"), h("div"), h("button.primary", "Send")];
  const exchange = exchanges();
  const code = codeCard((command) => command(currentCall(), needsToken));
  const target = () => targets.find(({ key }) => key === targetChoice.node.value);

  const edits = {
    typed: new Map(),
    changed() {
      clearTimeout(typing);
      typing = setTimeout(() => form && code.refresh(), TYPING_PAUSE_MS);
      exchange.edited();
    },
    worthSending: () => (edits.changed(), signature.writes_state || send()),
    cleared: () => (edits.changed(), exchange.reset()),
  };

  function currentCall() {
    const { version, label } = target();
    return { model: name, version, label, signature: signature.name, verb: signature.verb, values: form.read() };
  }

  function send() {
    if (submit.disabled) return;
    try {
      exchange.send(currentCall(), signature, form.picture());
    } catch (mistake) {
      fields.querySelector("[aria-invalid]")?.focus();
      exchange.refuse(mistake.message);
    }
  }

  function withoutForm(content) {
    [form, signature, submit.disabled, code.node.hidden] = [null, null, true, true];
    fill(fields, content);
    fill(warning);
  }

  function buildForm() {
    const next = signatures[signatureChoice.selectedIndex];
    if (!form || JSON.stringify(next) !== JSON.stringify(signature)) {
      if (next?.name !== chosenName) exchange.reset();
      chosenName = next?.name ?? chosenName;
      if (!next) return withoutForm(empty("No signatures", "This version has none that can be called."));
      if (next.grpc_only.length) {
        return withoutForm(empty("This signature needs gRPC", `JSON cannot carry ${next.grpc_only.join(", ")}.`));
      }
      [signature, form] = [next, signatureForm(next, edits)];
      fill(fields, form.node);
      fill(warning, signature.writes_state && notice("warn", "A call to this signature may change the model's state."));
    }
    submit.disabled = code.node.hidden = false;
    code.refresh();
  }

  async function describe() {
    const { key, reads: version } = target();
    exchange.aimAt(`${key} ${version}`);
    if (version === described) return submit.disabled || code.refresh();
    [described, submit.disabled, code.node.hidden] = [version, true, true]; // the form is still another version's
    let found;
    try {
      found = await readSignatures(name, version);
    } catch (error) {
      if (version !== described) return;
      [described, signatures] = [null, []]; // the next poll tries again
      fill(signatureChoice);
      const message = `The signatures of v${version} could not be read. ${explain(error)}`;
      return withoutForm(notice("bad", { role: "alert" }, message));
    }
    if (version !== described) return;
    const position = (wanted) => found.findIndex((each) => each.name === wanted);
    signatures = found;
    fill(signatureChoice, options(found.map((each, index) => [index, each.name])));
    signatureChoice.selectedIndex = [position(chosenName), position(DEFAULT_SIGNATURE), 0].find((index) => index >= 0);
    buildForm();
  }

  const events = {
    onsubmit: (event) => (event.preventDefault(), send()),
    onkeydown(event) {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) send();
    },
  };
  const choices = h("div.controls", labelled("Version", targetChoice.node), labelled("Signature", signatureChoice));
  const actions = h("div.actions", submit, h("small", "or Ctrl + Enter"));
  const request = card("Request", null, h("form.body.fields", events, choices, fields, warning, actions));
  const bench = h("div.bench", request, h("div.stack", exchange.node, code.node));
  const idle = region(h("div.card"), (unloaded) => nothingToTry(name, unloaded));
  withoutForm(h("p.muted", "Reading the signatures…"));

  return {
    node: h("div", bench, idle.node),
    show(model, tokenIsNeeded) {
      const [chosen, before] = [targetChoice.node.value, JSON.stringify(targets)];
      [targets, needsToken] = [targetsOf(model), tokenIsNeeded];
      [bench.hidden, idle.node.hidden] = [!targets.length, targets.length > 0];
      idle.show(model.unloaded);
      if (!targets.length) return;
      targetChoice.show(targets);
      if (JSON.stringify(targets) === before && described !== null) return;
      targetChoice.node.value = targets.some(({ key }) => key === chosen) ? chosen : "default";
      describe();
    },
  };
}

function nothingToTry(name, unloaded) {
  if (unloaded !== "on demand") return empty("Nothing to try", "No version of this model is serving.");
  const outcome = h("span", { role: "status" });
  const start = () => (fill(outcome, " Loading…"), load(name).catch((error) => fill(outcome, ` ${explain(error)}`)));
  return empty("Not loaded", "It loads at its first request. ", button("Load it", start), outcome);
}
