// Editors for images. Each has a node, `read()` for its value, and `picture()` for what the model is given.
// They call `changed(true)` when there is a new picture that is worth sending at once.

import { button, fill, h, labelled, select } from "../dom.js";
import { dropZone } from "./drop_zone.js";
import { FITS, SCALES, landscape, resized, shrunk, toTensor, withoutExif } from "./pictures.js";
import { centred, sketchPad } from "./sketch.js";
import { isFloat, nested, toBase64 } from "./tensors.js";

const PREVIEW_SIDE = 640;
const LARGEST_SKETCH = 64;
const LIMITS = [224, 512, 800, 1333].map((side) => [side, `${side} px`]);

/** For a string that the graph decodes. The file is sent as it is. */
export function fileEditor(name, shape, changed) {
  let picture = landscape();
  let b64 = picture.toDataURL("image/jpeg").split(",")[1];
  const preview = h("div.preview", shrunk(picture, PREVIEW_SIDE));
  async function take(file) {
    const bytes = new Uint8Array(await file.arrayBuffer());
    picture = await createImageBitmap(withoutExif(bytes));
    b64 = toBase64(bytes);
    fill(preview, shrunk(picture, PREVIEW_SIDE));
    changed(true);
  }
  const node = dropZone(name, preview, "Drop or paste an image here. The file is sent as it is.", take);
  return { node, read: () => nested(shape, () => ({ b64 })), picture: () => picture };
}

function scaleChoice({ dtype, pixels }, preferred, onchange) {
  const fits = ([name, scale]) => (name === "none" || isFloat(dtype)) && (!scale.colour || pixels.channels === 3);
  const choices = Object.entries(SCALES)
    .filter(fits)
    .map(([name, scale]) => [name, scale.text]);
  return select("Pixel values", choices, choices.some(([name]) => name === preferred) ? preferred : "none", onchange);
}

export function pixelsEditor(input, preferredScale, changed) {
  const { width, height, channels } = input.pixels;
  const small = [width, height].every((side) => side > 0 && side <= LARGEST_SKETCH);
  return channels === 1 && small ? sketchEditor(input, changed) : photoEditor(input, preferredScale, changed);
}

function photoEditor(input, preferredScale, changed) {
  const { width, height } = input.pixels;
  const anySize = width < 0 && height < 0;
  const preview = h("div.preview");
  const scale = scaleChoice(input, preferredScale, () => changed(true));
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
    changed(true);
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

function sketchEditor(input, changed) {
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

  function update(event, worthSending = true) {
    fill(thumbnail, picture(), h("small", `${width} × ${height}, as sent`));
    changed(worthSending);
  }
  async function take(file) {
    pad.load(await createImageBitmap(file));
    update();
  }

  update(null, false);
  const buttons = [
    button("Invert", () => (pad.invert(), update())),
    button("Clear", () => (pad.clear(), update(null, false))),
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
