// Building elements. A string only ever becomes a text node or an attribute's value, never markup.

const SVG_TAGS = new Set(["svg", "path"]);

/** `h("p.note", {title: "x"}, "text", child)`. The attributes are optional, and false or null children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => node.style.setProperty(...pair));
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null && child !== ""));
  return node;
}

/** Redraws `node` only when its data changes, so that polling does not disturb focus or selected text. */
export function region(node, draw) {
  let drawn;
  return {
    node,
    show(...data) {
      const key = JSON.stringify(data);
      if (key !== drawn) fill(node, draw(...data));
      drawn = key;
    },
  };
}

export const button = (text, onclick, kind = "") => h(`button.${kind}`, { type: "button", onclick }, text);
export const notice = (tone, ...children) => h(`div.notice.${tone}`, ...children);
export const empty = (title, ...text) => h("div.empty", h("strong", title), h("p", ...text));
export const labelled = (text, control) => h("label.control", h("span", text), control);

export function card(title, aside, ...children) {
  return h("section.card", h("header", h("h2", title), aside), ...children);
}

/** `choices` are [value, text] pairs. */
export const options = (choices) => choices.map(([value, text]) => h("option", { value }, text));

export function select(label, choices, value, onchange) {
  const node = h("select", { "aria-label": label, onchange }, options(choices));
  node.value = value;
  return node;
}

/** Buttons of which one is pressed. */
export function switcher(label, names, onchange) {
  const buttons = names.map((name) => button(name, () => (press(name), onchange(name))));
  const control = { node: h("div.switcher", { role: "group", "aria-label": label }, buttons) };
  function press(name) {
    control.value = name;
    buttons.forEach((each, index) => each.setAttribute("aria-pressed", names[index] === name));
  }
  press(names[0]);
  return control;
}

/** On a narrow screen, each cell is shown under its column's name. */
export function table(columns, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      columns.map((column) => h("th", { scope: "col" }, column)),
    ),
  );
  return h("table", head, rows);
}

export function row(columns, cells) {
  return h(
    "tr",
    cells.map((cell, index) => h("td", { "data-column": columns[index] }, cell)),
  );
}
