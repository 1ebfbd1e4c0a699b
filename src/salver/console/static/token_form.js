// Asking for a token.

import { fill, h, labelled } from "./dom.js";
import { explain } from "./server.js";

/** `use(token)` rejects if the server does not take it, and the form then says why. */
export function tokenForm({ title, text, label, action, use, extra }) {
  const input = h("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  const problem = h("p.problem", { role: "alert" });
  const submit = h("button.primary", action);

  async function onsubmit(event) {
    event.preventDefault();
    const token = input.value.trim();
    if (!/^[!-~]+$/.test(token)) return fill(problem, "A token is one word of ASCII, without “Bearer” in front.");
    submit.disabled = true;
    try {
      await use(token);
    } catch (error) {
      fill(
        problem,
        [401, 403].includes(error.status) ? `That is not this server's ${label.toLowerCase()}.` : explain(error),
      );
      input.select();
    }
    submit.disabled = false;
  }

  const actions = h("div.actions", submit, extra);
  return h("form.token", { onsubmit }, h("h2", title), h("p", text), labelled(label, input), problem, actions);
}
