// Getting an image file from the user.

import { button, fill, h } from "../dom.js";

const takers = new WeakMap();

// Wherever the focus is, a pasted image goes to the zone that has it, or else to the first that can be seen.
document.addEventListener("paste", ({ clipboardData, target }) => {
  const zone = target.closest?.(".drop") ?? [...document.querySelectorAll(".drop")].find((each) => each.offsetParent);
  takers.get(zone)?.(clipboardData.files[0]);
});

/** A place to drop or paste a file, with a button to choose one. `take(file)` rejects if it cannot read it. */
export function dropZone(name, preview, hint, take, ...buttons) {
  const problem = h("p.problem", { role: "alert" });
  async function accept(file) {
    if (!file) return;
    try {
      await take(file);
      fill(problem);
    } catch {
      fill(problem, `${file.name} is not an image that this browser can read.`);
    }
    chooser.value = "";
  }
  const onchange = () => accept(chooser.files[0]);
  const chooser = h("input", {
    type: "file",
    accept: "image/*",
    hidden: true,
    "aria-label": `Image for ${name}`,
    onchange,
  });
  const hover = (over) => zone.classList.toggle("over", over);
  const attributes = {
    tabindex: -1, // a click gives it the focus, and so the next paste
    ondragover: () => hover(true),
    ondragleave: () => hover(false),
    ondrop: (event) => (hover(false), accept(event.dataTransfer.files[0])),
  };
  const actions = h(
    "div.actions",
    button("Choose an image", () => chooser.click()),
    buttons,
  );
  const zone = h("div.drop", attributes, preview, h("p.muted", hint), actions, chooser, problem);
  takers.set(zone, accept);
  return zone;
}
