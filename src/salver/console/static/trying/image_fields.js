// Editors for images. Each has a node, `read()` for its value, and `picture()` for what the model is given.

import { button, fill, h, labelled, select } from "../dom.js";
import { dropZone } from "./drop_zone.js";
import { FITS, SCALES, landscape, resized, shrunk, toTensor, withoutExif } from "./pictures.js";
import { centred, sketchPad } from "./sketch.js";
import { isFloat, nested, toBase64 } from "./tensors.js";

const PREVIEW_SIDE = 640;
const LARGEST_SKETCH = 64;
const LIMITS = [224, 512, 800, 1333].map((side) => [side, `${side} px`]);

/** For a string that the graph decodes. The file is sent as it is, or as the URL-safe base64 that the graph reads. */
export function fileEditor(name, shape, asBase64, edits) {
  let picture = landscape();
  let b64 = picture.toDataURL("image/jpeg").split(",")[1];
  const preview = h("div.preview", shrunk(picture, PREVIEW_SIDE));
  async function take(file) {
    const bytes = new Uint8Array(await file.arrayBuffer());
    picture = await createImageBitmap(withoutExif(bytes));
    b64 = toBase64(bytes);
    fill(preview, shrunk(picture, PREVIEW_SIDE));
    edits.worthSending();
  }
  const node = dropZone(name, preview, "Drop or paste an image here. The file is sent as it is.", take);
  const element = () => (asBase64 ? b64.replaceAll("+", "-").replaceAll("/", "_") : { b64 });
  return { node, read: () => nested(shape, element), picture: () => picture };
}

function scaleChoice({ dtype, pixels }, preferred, onchange) {
  const fits = ([name, scale]) => (name === "none" || isFloat(dtype)) && (!scale.colour || pixels.channels === 3);
  const choices = Object.entries(SCALES)
    .filter(fits)
    .map(([name, scale]) => [name, scale.text]);
  return select("Pixel values", choices, choices.some(([name]) => name === preferred) ? preferred : "none", onchange);
}

export function pixelsEditor(input, preferredScale, edits) {
  const { width, height, channels } = input.pixels;
  const small = [width, height].every((side) => side > 0 && side <= LARGEST_SKETCH);
  return channels === 1 && small ? sketchEditor(input, edits) : photoEditor(input, preferredScale, edits);
}

function photoEditor(input, preferredScale, edits) {
  const { width, height } = input.pixels;
  const anySize = width < 0 && height < 0;
  const preview = h("div.preview");
  const scale = scaleChoice(input, preferredScale, () => edits.worthSending());
  const size = anySize ? select("Longest side", LIMITS, 512, update) : select("Resize", FITS, "stretch", update);
  let source = landscape();

  function picture() {
    if (anySize) return shrunk(source, Number(size.value));
    const aspect = source.width / source.height;
    const free = (side) => Math.max(1, Math.round(side));
    return resized(
      source,
      width > 0 ? width : free(height * aspect),
      height > 0 ? height : free(width / aspect),
      size.value,
    );
  }
  function update() {
    fill(preview, picture());
    edits.worthSending();
  }
  async function take(file) {
    source = await createImageBitmap(file);
    update();
  }

  fill(preview, picture());
  const settings = h("div.controls", labelled("Pixel values", scale), labelled(size.getAttribute("aria-label"), size));
  const node = h("div.editor", dropZone(input.name, preview, "Drop or paste an image here.", take), settings);
  return { node, read: () => toTensor(picture(), input, scale.value), picture };
}

function sketchEditor(input, edits) {
  const { width, height } = input.pixels;
  const pad = sketchPad(update);
  const thumbnail = h("div.thumbnail");
  const scale = scaleChoice(input, "none", update);
  const placing = select(
    "Placing",
    [
      ["centred", "Centred, like MNIST"],
      ["drawn", "As drawn"],
    ],
    "centred",
    update,
  );
  const picture = () => resized(placing.value === "centred" ? centred(pad.canvas) : pad.canvas, width, height);

  const redraw = () => fill(thumbnail, picture(), h("small", `${width} × ${height}, as sent`));
  function update() {
    redraw();
    edits.worthSending();
  }
  async function take(file) {
    pad.load(await createImageBitmap(file));
    update();
  }

  redraw();
  const buttons = [
    button("Invert", () => (pad.invert(), update())),
    button("Clear", () => (pad.clear(), redraw(), edits.cleared())),
  ];
  const zone = dropZone(
    input.name,
    h("div.sketch", pad.canvas, thumbnail),
    "Draw on the pad, or drop an image.",
    take,
    buttons,
  );
  const node = h("div.editor", zone, h("div.controls", labelled("Pixel values", scale), labelled("Placing", placing)));
  return { node, read: () => toTensor(picture(), input, scale.value), picture };
}
