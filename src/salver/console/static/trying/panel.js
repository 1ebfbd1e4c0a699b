// Trying a model: choose a version and a signature, edit the example, send it.

import { card, empty, fill, h, labelled, notice, options, region, select } from "../dom.js";
import { explain, infer, readSignatures } from "../server.js";
import { servingVersions, usualVersion } from "../status/health.js";
import { codeCard, replyCard } from "./cards.js";
import { DEFAULT_SIGNATURE, requestBody } from "./commands.js";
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
  let [needsToken, described, latest, typing] = [false, null, 0, 0];

  const targetChoice = region(select("Version", [], "", describe), (list) =>
    options(list.map(({ key, text }) => [key, text])),
  );
  const signatureChoice = select("Signature", [], "", buildForm);
  const [fields, warning, submit] = [h("div"), h("div"), h("button.primary", "Send")];
  const reply = replyCard();
  const code = codeCard((command) => command(currentCall(), needsToken));
  const target = () => targets.find(({ key }) => key === targetChoice.node.value);

  function currentCall() {
    const { version, label } = target();
    return { model: name, version, label, signature: signature.name, verb: signature.verb, values: form.read() };
  }

  async function send() {
    if (!form) return;
    const ticket = ++latest; // a slow reply must not replace a later one
    let call;
    try {
      call = currentCall();
    } catch (mistake) {
      fields.querySelector("[aria-invalid]")?.focus();
      return reply.fail("Not sent", mistake.message);
    }
    const [body, picture, started] = [requestBody(call), form.picture(), performance.now()];
    reply.wait();
    try {
      const text = await infer(call, body);
      if (ticket === latest) reply.show(text, performance.now() - started, signature, picture);
    } catch (error) {
      if (ticket === latest) reply.fail(error.status ? `HTTP ${error.status}` : "No reply", explain(error));
    }
  }

  function changed(worthSending) {
    clearTimeout(typing);
    typing = setTimeout(code.refresh, TYPING_PAUSE_MS);
    if (worthSending && !signature.writes_state) send();
  }

  function withoutForm(content) {
    [form, signature, submit.disabled, code.node.hidden] = [null, null, true, true];
    fill(fields, content);
    fill(warning);
  }

  /** What the user has typed is kept if the signature is the same in another version. */
  function buildForm() {
    const next = signatures[signatureChoice.selectedIndex];
    if (form && JSON.stringify(next) === JSON.stringify(signature)) return code.refresh();
    latest++;
    reply.reset();
    if (!next) return withoutForm(empty("No signatures", "This version has none that can be called."));
    if (next.grpc_only.length) {
      return withoutForm(empty("This signature needs gRPC", `JSON cannot carry ${next.grpc_only.join(", ")}.`));
    }
    [signature, form, submit.disabled, code.node.hidden] = [next, signatureForm(next, changed), false, false];
    fill(fields, form.node);
    fill(warning, signature.writes_state && notice("warn", "A call to this signature may change the model's state."));
    code.refresh();
  }

  async function describe() {
    const version = target().reads;
    if (version === described) return form && code.refresh();
    described = version;
    try {
      const found = await readSignatures(name, version);
      if (version !== described) return;
      const position = (wanted) => found.findIndex((each) => each.name === wanted);
      signatures = found;
      fill(signatureChoice, options(found.map((each, index) => [index, each.name])));
      signatureChoice.selectedIndex = [position(signature?.name), position(DEFAULT_SIGNATURE), 0].find(
        (index) => index >= 0,
      );
    } catch (error) {
      if (version === described) described = null; // the next poll tries again
      if (!form) withoutForm(notice("bad", explain(error)));
      return;
    }
    buildForm();
  }

  const events = {
    async onsubmit(event) {
      event.preventDefault();
      await send();
      if (reply.node.offsetLeft === request.offsetLeft) reply.node.scrollIntoView({ block: "nearest" }); // one column
    },
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && (event.preventDefault(), send()),
  };
  const choices = h("div.controls", labelled("Version", targetChoice.node), labelled("Signature", signatureChoice));
  const actions = h("div.actions", submit, h("small", "or Ctrl + Enter"));
  const request = card("Request", null, h("form.body.fields", events, choices, fields, warning, actions));
  const bench = h("div.bench", request, h("div.stack", reply.node, code.node));
  const idle = h("div.card", empty("Nothing to try", "No version of this model is serving."));
  withoutForm(h("p.muted", "Reading the signatures…"));
  reply.reset();

  return {
    node: h("div", bench, idle),
    show(model, tokenIsNeeded) {
      const [chosen, before] = [targetChoice.node.value, JSON.stringify(targets)];
      [targets, needsToken] = [targetsOf(model), tokenIsNeeded];
      [bench.hidden, idle.hidden] = [!targets.length, targets.length > 0];
      if (!targets.length) return;
      targetChoice.show(targets);
      if (JSON.stringify(targets) === before && described !== null) return;
      targetChoice.node.value = targets.some(({ key }) => key === chosen) ? chosen : "default";
      describe();
    },
  };
}
