// A reply, shown in the way that suits it.

import { h } from "../dom.js";
import { clipped, typeOf } from "../format.js";
import { detectionView, findDetections } from "./detections.js";
import { isBytes, isRecord, pretty } from "./json.js";
import { isDistribution, scoreBars } from "./scores.js";
import { isFloat, shapeOf } from "./tensors.js";

const MOST_ROWS = 4;
const MOST_CHARACTERS = 2000;
const SCORE_NAME = /score|prob|logit|softmax|confidence/i;
const LABEL_NAME = /label|class|categor/i;

const labelText = (label) => (isBytes(label) ? `base64 ${label.b64}` : label);
const figure = (value) => h("p.figure", h("strong", h("bdi", clipped(String(value), 200))));

function rows(list, draw) {
  const shown = list
    .slice(0, MOST_ROWS)
    .map((each, i) => [list.length > 1 && h("small", `Row ${i + 1} of ${list.length}`), draw(each, i)]);
  return h("div.editor", shown);
}

/** Null if the outputs are not the signature's: a canary may answer for the version that the form was made from. */
function outputsIn({ outputs: given }, { outputs }) {
  // The protocol leaves out the name of a lone output.
  if (!isRecord(given) || isBytes(given)) return outputs.length === 1 ? [{ ...outputs[0], value: given }] : null;
  const same = Object.keys(given).length === outputs.length && outputs.every(({ name }) => Object.hasOwn(given, name));
  return same ? outputs.map((output) => ({ ...output, value: given[output.name] })) : null;
}

/** Null for a reply that does not fit the signature. */
export function resultView(reply, signature, picture, choices) {
  if (signature.verb === "regress") return rows(reply.results, figure);
  if (signature.verb === "classify") {
    return rows(reply.results, (pairs) =>
      scoreBars(
        pairs.map(([, score]) => score),
        pairs.map(([label]) => labelText(label)),
      ),
    );
  }
  const outputs = outputsIn(reply, signature);
  if (!outputs) return null;
  const detections = picture && findDetections(outputs);
  if (detections) {
    const rest = outputs
      .filter((output) => !detections.used.includes(output))
      .map((output) => section(output, values(output)));
    const others = rest.length > 0 && h("details", h("summary", "Other outputs"), h("div.fields", rest));
    return h("div.fields", detectionView(detections, picture, choices), others);
  }
  const scored = outputs
    .filter((output) => holdsScores(output, outputs))
    .map((output) => ({ output, labels: labelsFor(output, outputs) }))
    .sort((a, b) => Boolean(b.labels) - Boolean(a.labels));
  const rest = outputs.filter((each) => !scored.some(({ output, labels }) => each === output || each === labels));
  const bars = scored.map(({ output, labels }) =>
    section(
      output,
      rows(output.value, (row, at) => scoreBars(row, labels?.value[at].map(labelText), output.name)),
      labels,
    ),
  );
  return h(
    "div.fields",
    bars,
    rest.map((output) => section(output, values(output))),
  );
}

function labelsFor(scores, outputs) {
  const fitting = outputs.filter(
    ({ value, layout }) => !layout && String(shapeOf(value)) === String(shapeOf(scores.value)),
  );
  // With --top_k, an export's `scores` and `labels` are reordered together, and its raw output is not.
  const isRaw = outputs.some(({ name }) => name === "scores") && scores.name !== "scores";
  return (
    fitting.find(({ name }) => name === `${scores.name}_keys`) ?? // of an ONNX map
    fitting.find(({ name, dtype }) => dtype === "string" && LABEL_NAME.test(name) && !isRaw)
  );
}

function holdsScores(output, outputs) {
  const shape = shapeOf(output.value);
  if (!isFloat(output.dtype) || output.layout || shape.length !== 2 || !shape[1]) return false;
  if (labelsFor(output, outputs) && (shape[1] > 1 || output.name === "scores")) return true;
  return shape[1] > 1 && (SCORE_NAME.test(output.name) || output.value.every(isDistribution));
}

function values({ value, layout }) {
  const [only] = !layout && shapeOf(value).every((size) => size === 1) ? [value].flat(Infinity) : [];
  const isShort = only !== undefined && !isBytes(only) && only !== "" && String(only).length <= 40;
  return isShort ? figure(only) : h("pre", { tabindex: 0 }, clipped(pretty(value), MOST_CHARACTERS));
}

function section(output, body, labels) {
  const type = typeOf(output.layout ? output : { ...output, shape: shapeOf(output.value) });
  const source = labels && h("small", "named by ", h("bdi", labels.name));
  return h("div.field.output", h("header", h("strong", h("bdi", output.name)), h("code", type), source), body);
}
