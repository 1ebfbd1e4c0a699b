// The form for one signature, filled in with an example that works.

import { fill, h, switcher } from "../dom.js";
import { typeOf } from "../format.js";
import { Dual } from "./commands.js";
import { givesPixelBoxes } from "./detections.js";
import { serializeExample } from "./example.js";
import { fileEditor, pixelsEditor } from "./image_fields.js";
import { Float, isBytes, isRecord, parse, stringify } from "./json.js";
import { nested, sample, sampleShape, sizeOf } from "./tensors.js";

const MOST_PREFILLED = 1_000_000; // values
const MOST_OPTIONAL_FEATURES = 12;
const isWhole = (value) => Number.isInteger(value) || typeof value === "bigint";
const FEATURE_VALUES = {
  string: ['text in quotes, or {"b64": "..."}', (value) => typeof value === "string" || isBytes(value)],
  float32: ["numbers", (value) => ["number", "bigint"].includes(typeof value)],
  int64: ["whole numbers of 64 bits", (value) => isWhole(value) && -(2n ** 63n) <= value && value < 2n ** 63n],
};

/** Left empty, it reads as undefined and is not sent. `fault(value)` may say what is wrong with a value. */
function jsonEditor(name, value, changed, fault = () => null, keepFloats = false) {
  const area = h("textarea", {
    "aria-label": name,
    spellcheck: "false",
    placeholder: "Not sent",
    oninput: () => changed(false),
  });
  area.value = value === undefined ? "" : stringify(value);
  area.rows = Math.min(6, Math.ceil((area.value.length + 1) / 52));

  function refuse(problem) {
    area.setAttribute("aria-invalid", "true");
    throw new Error(`${name} ${problem}`);
  }
  function read() {
    area.removeAttribute("aria-invalid");
    if (!area.value.trim()) return undefined;
    let typed;
    try {
      typed = parse(area.value, keepFloats);
    } catch {
      refuse("is not valid JSON. Put text in double quotes, and lists in brackets.");
    }
    return fault(typed) ? refuse(fault(typed)) : typed;
  }
  return { node: area, read };
}

function field({ name, required }, type, body, control) {
  const heading = h(
    "header",
    h("strong", h("bdi", name)),
    h("code", type),
    !required && h("small", "optional"),
    control,
  );
  return h("div.field", heading, body);
}

function plainEditor(input, changed) {
  const shape = sampleShape(input.shape);
  const prefilled = input.required && sizeOf(shape) <= MOST_PREFILLED;
  return jsonEditor(input.name, prefilled ? sample(input, shape) : undefined, changed);
}

/** That an input is an image is a guess, so it can be typed as JSON too. */
function tensorField(input, signature, changed) {
  if (!input.file && !input.pixels) {
    const editor = plainEditor(input, changed);
    return { node: field(input, typeOf(input), editor.node), read: () => new Dual(editor.read()) };
  }
  const image = input.file
    ? fileEditor(input.name, sampleShape(input.shape), changed)
    : pixelsEditor(input, givesPixelBoxes(signature) ? "caffe" : "none", changed);
  const body = h("div", image.node);
  let [editor, typed] = [image, null];
  const mode = switcher(`Editor for ${input.name}`, ["Image", "JSON"], (choice) => {
    editor = choice === "Image" ? image : (typed ??= plainEditor(input, changed));
    fill(body, editor.node);
    changed(false);
  });
  return {
    node: field(input, typeOf(input), body, mode.node),
    read: () => new Dual(editor.read()),
    picture: () => editor.picture?.(),
  };
}

function featureEditor(feature, prefilled, changed) {
  const count = sizeOf(feature.shape ?? []);
  const shape = count === 1 ? [] : [count];
  if (feature.file) return fileEditor(feature.name, shape, changed);
  const [kind, fits] = FEATURE_VALUES[feature.dtype];
  const fault = (value) => ![value].flat().every(fits) && `takes ${kind}: one, or a flat list.`;
  return jsonEditor(
    feature.name,
    prefilled && count <= MOST_PREFILLED ? sample(feature, shape) : undefined,
    changed,
    fault,
  );
}

/** One tf.Example, feature by feature. */
function exampleField(input, { verb, features }, changed) {
  if (!features.length) {
    const fault = (value) => !isRecord(value) && "takes an object of features.";
    const editor = jsonEditor(input.name, {}, changed, fault, true);
    return {
      node: field(input, "tf.Example", editor.node),
      read: () => new Dual([editor.read() ?? {}]),
    };
  }
  const few = features.length <= MOST_OPTIONAL_FEATURES;
  const editors = features.map((feature) => featureEditor(feature, feature.required || few, changed));

  function read() {
    const given = features
      .map((each, i) => ({ ...each, value: editors[i].read() }))
      .filter((each) => each.value !== undefined);
    const floats = (value) => (Array.isArray(value) ? value.map(floats) : new Float(value));
    const json = Object.fromEntries(given.map(({ name, value }) => [name, value]));
    const python = Object.fromEntries(
      given.map(({ name, dtype, value }) => [name, dtype === "float32" ? floats(value) : value]),
    );
    if (verb !== "predict") return new Dual([json], [python]);
    return new Dual(
      ...[serializeExample(given), python].map((example) => nested(sampleShape(input.shape), () => example)),
    );
  }

  const type = ({ dtype, shape }) => (shape ? typeOf({ dtype, shape }) : `${dtype}[any length]`);
  const list = h(
    "div.features",
    features.map((feature, index) => field(feature, type(feature), editors[index].node)),
  );
  return {
    node: field(input, "tf.Example", list),
    read,
    picture: () => editors.find((each) => each.picture)?.picture(),
  };
}

/** `read()` gives a Dual of the call's values, or throws if what the user typed cannot be sent. */
export function signatureForm(signature, changed) {
  const fields = signature.inputs.map((input) =>
    (input.examples ? exampleField : tensorField)(input, signature, changed),
  );

  function read() {
    const values = fields.map((each, index) => [signature.inputs[index].name, each.read()]);
    if (signature.verb !== "predict") return values[0][1];
    const given = values.filter(([, value]) => value.json !== undefined);
    return new Dual(
      ...["json", "python"].map((form) => Object.fromEntries(given.map(([name, value]) => [name, value[form]]))),
    );
  }

  const node = h(
    "div.fields",
    fields.length ? fields.map((each) => each.node) : h("p.muted", "This signature has no inputs."),
  );
  return { node, read, picture: () => fields.map((each) => each.picture?.()).find(Boolean) };
}
