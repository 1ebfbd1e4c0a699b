// Detections as boxes over the picture.

import { fill, h, labelled, select } from "../dom.js";
import { plural } from "../format.js";
import { shrunk } from "./pictures.js";
import { isFloat, shapeOf } from "./tensors.js";

const FORMATS = [
  ["yxyx", "y, x, y, x from 0 to 1"], // TensorFlow's Object Detection API
  ["xyxy-pixels", "x, y, x, y in pixels"], // keras-retinanet
  ["xyxy", "x, y, x, y from 0 to 1"],
  ["yxyx-pixels", "y, x, y, x in pixels"],
];
const OBJECT_DETECTION_API = "detection_boxes";
const MOST_BOXES = 100;
const SHOWN_SIDE = 1280;

/** Whether the outputs are like keras-retinanet's, which is trained on caffe's scale. */
export function givesPixelBoxes({ outputs }) {
  const boxes = outputs.some(({ shape }) => shape?.length === 3 && shape[2] === 4);
  return boxes && outputs.length === 3 && !outputs.some(({ name }) => name === OBJECT_DETECTION_API);
}

/** The first picture's detections, and the outputs that they came from. Null if these are not a detector's. */
export function findDetections(outputs) {
  const named = (candidates, ...patterns) =>
    patterns.map((pattern) => candidates.find(({ name }) => pattern.test(name))).find(Boolean);
  const likeBoxes = outputs.filter(({ dtype, value }) => {
    const shape = shapeOf(value);
    return isFloat(dtype) && [2, 3].includes(shape.length) && shape.at(-1) === 4;
  });
  const boxes =
    named(likeBoxes, /^detection_boxes$/, /box/i) ?? likeBoxes.find(({ value }) => shapeOf(value).length === 3);
  if (!boxes) return null;
  const shape = shapeOf(boxes.value).slice(0, -1);
  const lists = outputs.filter(({ value }) => String(shapeOf(value)) === String(shape));
  const scores = named(
    lists.filter(({ dtype }) => isFloat(dtype)),
    /^detection_scores$/,
    /score|conf/i,
    /^(?!.*(class|label))/is,
  );
  if (!scores) return null;
  const others = lists.filter((each) => each !== scores);
  const texts = others.filter(({ dtype }) => dtype === "string");
  const classes = named(texts, /entities|text/, /^/) ?? named(others, /^detection_classes$/, /class|label/i, /^/);
  const first = (output) => (shape.length === 2 ? output?.value[0] : output?.value);
  const count = outputs.find(({ name }) => name === "num_detections");
  const found = first(boxes)
    .slice(0, count && Number([count.value].flat()[0]))
    .map((box, index) => ({ box, score: first(scores)[index], label: first(classes)?.[index] }))
    .filter(({ box, score }) => score >= 0 && box.every(Number.isFinite)) // unused rows hold -1
    .sort((a, b) => b.score - a.score);
  const inPixels = boxes.name !== OBJECT_DETECTION_API && found.some(({ box }) => Math.max(...box) > 2);
  return { found, format: inPixels ? "xyxy-pixels" : "yxyx", used: [boxes, scores, classes, count] };
}

/** Left, top, right and bottom, as shares of the picture. */
function edges(box, format, picture) {
  const [x1, y1, x2, y2] = format.startsWith("yx") ? [box[1], box[0], box[3], box[2]] : box;
  const [width, height] = format.endsWith("pixels") ? [picture.width, picture.height] : [1, 1];
  const shares = [
    Math.min(x1, x2) / width,
    Math.min(y1, y2) / height,
    Math.max(x1, x2) / width,
    Math.max(y1, y2) / height,
  ];
  return shares.map((share) => Math.min(1, Math.max(0, share)));
}

/** `choices` holds the user's threshold and format from one call to the next. */
export function detectionView({ found, format }, picture, choices) {
  const [overlay, summary] = [h("div.boxes"), h("p.muted", { role: "status" })];
  const threshold = h("input", { type: "range", min: 0, max: 1, step: 0.01, value: choices.threshold ?? 0.5 });
  const layout = select(
    "Box format",
    FORMATS,
    choices.format ?? format,
    () => ((choices.format = layout.value), draw()),
  );
  const nameOf = ({ label }) =>
    typeof label === "string" ? label : ["number", "bigint"].includes(typeof label) ? `class ${label}` : "";
  const names = [...new Set(found.map(nameOf))];

  function draw() {
    const shown = found.filter(({ score }) => score >= threshold.value);
    const boxes = shown
      .slice(0, MOST_BOXES)
      .reverse()
      .map((each) => {
        const [left, top, right, bottom] = edges(each.box, layout.value, picture);
        const inset = [top, 1 - right, 1 - bottom, left].map((share) => `${share * 100}%`).join(" ");
        const style = { inset, "--hue": (names.indexOf(nameOf(each)) * 137 + 20) % 360 };
        return h(
          "div.box",
          { style },
          h("span", h("bdi", nameOf(each)), nameOf(each) && " · ", `${Math.round(each.score * 100)}%`),
        );
      });
    fill(overlay, boxes);
    const capped = shown.length > MOST_BOXES ? ` The best ${MOST_BOXES} are drawn.` : "";
    fill(
      summary,
      `${shown.length} of ${plural(found.length, "detection")} at ${Math.round(threshold.value * 100)}% or more.${capped}`,
    );
  }

  threshold.addEventListener("input", () => ((choices.threshold = threshold.value), draw()));
  draw();
  const scene = h(
    "div.scene",
    { style: { "--aspect": picture.width / picture.height } },
    shrunk(picture, SHOWN_SIDE),
    overlay,
  );
  return h(
    "div.editor",
    scene,
    summary,
    h("div.controls", labelled("Lowest score", threshold), labelled("Box format", layout)),
  );
}
