// The form for one signature, filled in with an example that works.

import { fill, h, switcher } from "../dom.js";
import { plural, typeOf } from "../format.js";
import { Dual } from "./commands.js";
import { givesPixelBoxes } from "./detections.js";
import { serializeExample } from "./example.js";
import { fileEditor, pixelsEditor } from "./image_fields.js";
import { Float, isBytes, isRecord, parse, stringify } from "./json.js";
import { describeFault } from "./json_faults.js";
import { nested, sample, sampleShape, shapeOf, sizeOf, unevenSample } from "./tensors.js";

const MOST_PREFILLED = 1_000_000; // values
const MOST_OPTIONAL_FEATURES = 12;
const isWhole = (value) => Number.isInteger(value) || typeof value === "bigint";
const fitsInt64 = (value) => -(2n ** 63n) <= value && value < 2n ** 63n;
const FEATURE_VALUES = {
  string: ['text in quotes, or {"b64": "..."}', "string", (value) => typeof value === "string" || isBytes(value)],
  float32: ["numbers", "number", (value) => ["number", "bigint"].includes(typeof value)],
  int64: ["whole numbers of 64 bits", "whole number", (value) => isWhole(value) && fitsInt64(value)],
};

/**
 * Left empty, it reads as undefined and is not sent. `fault(value)` may say what is wrong with a value. What is typed
 * goes into `edits.typed`, where any later form with a field of this name and type finds it.
 */
function jsonEditor(spec, value, edits, fault = () => null, keepFloats = false) {
  const key = `${spec.name} ${typeOf(spec)}`;
  const area = h("textarea", {
    "aria-label": spec.name,
    spellcheck: "false",
    placeholder: "Not sent",
    oninput: () => (edits.typed.set(key, area.value), mark(""), edits.changed()),
  });
  area.value = edits.typed.get(key) ?? (value === undefined ? "" : stringify(value));
  area.rows = Math.min(6, Math.ceil((area.value.length + 1) / 52));
  const problem = h("p.problem");

  function mark(text) {
    area.ariaInvalid = text ? "true" : null;
    fill(problem, text);
  }
  function refuse(text) {
    mark(`It ${text}`);
    throw new Error(`${spec.name} ${text}`);
  }
  function read() {
    mark("");
    if (!area.value.trim()) return undefined;
    let typed;
    try {
      typed = parse(area.value, keepFloats);
    } catch {
      refuse(`is not valid JSON, ${describeFault(area.value)}`);
    }
    return fault(typed) ? refuse(fault(typed)) : typed;
  }
  return { node: h("div.field", area, problem), read };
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

function plainEditor(input, edits) {
  const shape = sampleShape(input.shape);
  if (input.layout) return jsonEditor(input, unevenSample(input), edits);
  return jsonEditor(input, input.required && sizeOf(shape) <= MOST_PREFILLED ? sample(input, shape) : undefined, edits);
}

/** That an input is an image is a guess, so it can be typed as JSON too, which begins as that image. */
function tensorField(input, signature, edits) {
  if (!input.file && !input.pixels) {
    const editor = plainEditor(input, edits);
    return { node: field(input, typeOf(input), editor.node), read: () => new Dual(editor.read()) };
  }
  const image = input.file
    ? fileEditor(input.name, sampleShape(input.shape), signature.decodes_base64, edits)
    : pixelsEditor(input, givesPixelBoxes(signature) ? "caffe" : "none", edits);
  const body = h("div", image.node);
  let editor = image;
  const mode = switcher(`Editor for ${input.name}`, ["Image", "JSON"], (choice) => {
    const value = choice === "JSON" && image.read();
    editor = value ? jsonEditor(input, sizeOf(shapeOf(value)) <= MOST_PREFILLED ? value : undefined, edits) : image;
    fill(body, editor.node);
    edits.changed();
  });
  return {
    node: field(input, typeOf(input), body, mode.node),
    read: () => new Dual(editor.read()),
    picture: () => editor.picture?.(),
  };
}

function featureEditor(feature, prefilled, asBase64, edits) {
  const count = sizeOf(feature.shape ?? []);
  const shape = count === 1 ? [] : [count];
  if (feature.file) return fileEditor(feature.name, shape, asBase64, edits);
  const [kind, noun, fits] = FEATURE_VALUES[feature.dtype];
  function fault(value) {
    const values = [value].flat();
    if (!values.every(fits)) return `takes ${kind}: one, or a flat list.`;
    return feature.shape && values.length !== count && `takes ${plural(count, noun)}, and has ${values.length}.`;
  }
  return jsonEditor(feature, prefilled && count <= MOST_PREFILLED ? sample(feature, shape) : undefined, edits, fault);
}

/** One tf.Example, feature by feature. */
function exampleField(input, { verb, features, decodes_base64: asBase64 }, edits) {
  if (!features.length) {
    const fault = (value) => !isRecord(value) && "takes an object of features.";
    const editor = jsonEditor(input, {}, edits, fault, true);
    return {
      node: field(input, "tf.Example", editor.node),
      read: () => new Dual([editor.read() ?? {}]),
    };
  }
  const few = features.length <= MOST_OPTIONAL_FEATURES;
  const editors = features.map((feature) => featureEditor(feature, feature.required || few, asBase64, edits));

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

/**
 * `read()` gives a Dual of the call's values, or throws if what the user typed cannot be sent. `edits` is told when the
 * values have `changed()`, when a new picture is `worthSending()`, and when one is `cleared()`.
 */
export function signatureForm(signature, edits) {
  const fields = signature.inputs.map((input) =>
    (input.examples ? exampleField : tensorField)(input, signature, edits),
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
