// The two cards beside the form: the reply, and the call as code.

import { button, card, empty, fill, h, notice, switcher } from "../dom.js";
import { clipped, duration } from "../format.js";
import { curl, python } from "./commands.js";
import { parse, pretty } from "./json.js";
import { resultView } from "./results.js";

const MOST_JSON = 100_000; // characters on the page; a copy is always whole
const LONGEST_LINE = 240;

async function toClipboard(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page on plain HTTP, other than localhost, has only the older way.
  const oncopy = (event) => (event.clipboardData.setData("text/plain", text), event.preventDefault());
  document.addEventListener("copy", oncopy, { once: true });
  if (!document.execCommand("copy")) throw new Error("The browser refused.");
}

function copyButton(label, source) {
  const node = button("Copy", async () => {
    fill(
      node,
      await toClipboard(source()).then(
        () => "Copied",
        () => "Blocked",
      ),
    );
    setTimeout(() => fill(node, "Copy"), 1500);
  });
  node.setAttribute("aria-label", label);
  return node;
}

export function replyCard() {
  const [body, status] = [h("div.body"), h("span.muted", { role: "status" })];
  const mode = switcher("View of the reply", ["Result", "JSON"], () => fill(body, views[mode.value]()));
  let [views, text, choices] = [null, "", {}];
  const tools = h(
    "div.actions",
    mode.node,
    copyButton("Copy the reply", () => text),
  );
  const [waiting, staleness] = [h("span"), h("p.staleness", { role: "status" })];
  const node = card("Reply", [status, waiting, tools], staleness, body);
  node.classList.add("reply");

  function say(state, content) {
    node.removeAttribute("aria-busy");
    node.classList.toggle("used", Boolean(state));
    tools.hidden = waiting.hidden = true;
    fill(staleness);
    fill(status, state);
    fill(body, content);
  }

  return {
    node,
    reset() {
      choices = {};
      say("", empty("Nothing sent yet", "Edit the example if you like, then send it."));
    },
    /** An earlier result stays in place, so that bars do not flicker while the user draws. */
    wait(cancel) {
      if (tools.hidden) say("Waiting…", empty("Waiting for the reply", "The call has been sent."));
      node.setAttribute("aria-busy", "true");
      fill(status, "Waiting…");
      fill(waiting, button("Cancel", cancel)).hidden = false;
    },
    markStale: (reason) => fill(staleness, node.classList.contains("used") && reason),
    fail: (state, message) => say(state, notice("bad", { role: "alert" }, message)),
    show({ text: replyText, version }, milliseconds, signature, picture) {
      const json = () =>
        h(
          "pre",
          { tabindex: 0 },
          clipped(replyText.length > MOST_JSON ? replyText : pretty(parse(replyText)), MOST_JSON),
        );
      function result() {
        try {
          return resultView(parse(replyText), signature, picture, choices) ?? json();
        } catch {
          return json(); // a canary's outputs may have the form's names, and other types
        }
      }
      [views, text] = [{ Result: result, JSON: json }, replyText];
      say(`${version ? `From v${version}` : "Answered"} in ${duration(milliseconds)}`, views[mode.value]());
      tools.hidden = false;
    },
  };
}

/** `write(command)` gives the call in that form, or throws if the form cannot be read. */
export function codeCard(write) {
  const code = h("pre", { tabindex: 0, "aria-label": "The call as code" });
  const mode = switcher("Language", ["curl", "Python"], refresh);
  const source = () => write(mode.value === "curl" ? curl : python);
  const copy = copyButton("Copy the code", source);

  function refresh() {
    try {
      fill(
        code,
        source()
          .split("\n")
          .map((line) => clipped(line, LONGEST_LINE))
          .join("\n"),
      );
      copy.disabled = false;
    } catch (error) {
      fill(code, error.message);
      copy.disabled = true;
    }
  }

  return { node: card("Code", h("div.actions", mode.node, copy), h("div.body", code)), refresh };
}
