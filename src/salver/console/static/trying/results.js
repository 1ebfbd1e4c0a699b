// A reply, shown in the way that suits it.

import { h } from "../dom.js";
import { clipped, precise, typeOf } from "../format.js";
import { detectionView, findDetections } from "./detections.js";
import { isBytes, isRecord, pretty } from "./json.js";
import { scoreBars } from "./scores.js";
import { isFloat, shapeOf } from "./tensors.js";

const MOST_ROWS = 4;
const MOST_CHARACTERS = 2000;
const SCORE_NAME = /score|prob|logit|softmax|confidence/i;

const labelText = (label) => (isBytes(label) ? `base64 ${label.b64}` : label);
const figure = (value) => h("p.figure", h("strong", h("bdi", clipped(precise(value), 200))));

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
  const scored = outputs.filter((output) => holdsScores(output, outputs));
  const labels = scored.map((output) => labelsFor(output, outputs));
  const rest = outputs.filter((output) => !scored.includes(output) && !labels.includes(output));
  const bars = scored.map((output, index) =>
    section(
      output,
      rows(output.value, (row, at) =>
        scoreBars(row, labels[index]?.value[at].map(labelText), /logit/i.test(output.name)),
      ),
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
    ({ dtype, value }) => dtype === "string" && String(shapeOf(value)) === String(shapeOf(scores.value)),
  );
  // With --top_k, an export's `scores` and `labels` are reordered together, and its raw output is not.
  const paired = outputs.some(({ name }) => name === "scores") && scores.name !== "scores";
  return paired ? undefined : fitting[0];
}

function holdsScores(output, outputs) {
  const shape = shapeOf(output.value);
  if (!isFloat(output.dtype) || shape.length !== 2 || !shape[1]) return false;
  if (labelsFor(output, outputs)) return true;
  const isDistribution = (row) =>
    row.every((each) => each >= 0) && Math.abs(row.reduce((sum, each) => sum + Number(each), 0) - 1) < 0.01;
  return shape[1] > 1 && (SCORE_NAME.test(output.name) || output.value.every(isDistribution));
}

function values({ value }) {
  const [only] = shapeOf(value).every((size) => size === 1) ? [value].flat(Infinity) : [];
  const isShort = only !== undefined && !isBytes(only) && only !== "" && String(only).length <= 40;
  return isShort ? figure(only) : h("pre", { tabindex: 0 }, clipped(pretty(value), MOST_CHARACTERS));
}

function section({ name, dtype, value }, body) {
  return h(
    "div.field.output",
    h("header", h("strong", h("bdi", name)), h("code", typeOf({ dtype, shape: shapeOf(value) }))),
    body,
  );
}
