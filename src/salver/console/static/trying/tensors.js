// Tensors as nested lists, and made-up ones that a signature accepts.

const IMAGE_SIDE = 224;
const SEQUENCE_LENGTH = 8; // networks that pool need room to
const MOST_VARIED = 64;

export const isFloat = (dtype) => dtype.includes("float");
export const sizeOf = (shape) => shape.reduce((size, each) => size * each, 1);

export function shapeOf(value) {
  return Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : [];
}

/** `element` is given each position in turn, in row-major order. */
export function nested(shape, element) {
  let position = 0;
  const build = (axis) =>
    axis === shape.length ? element(position++) : Array.from({ length: shape[axis] }, () => build(axis + 1));
  return build(0);
}

export function sampleShape(shape) {
  const free = shape?.length === 4 ? IMAGE_SIDE : SEQUENCE_LENGTH;
  return shape?.map((size, axis) => (size >= 0 ? size : axis ? free : 1)) ?? [1];
}

export function sample({ name, dtype }, shape) {
  if (isFloat(dtype))
    return nested(shape, (position) => (sizeOf(shape) > MOST_VARIED ? 0 : (((position * 3 + 4) % 9) + 1) / 10));
  // Integers are often indices into a table of unknown length.
  return nested(shape, () => (dtype === "string" ? "text" : dtype === "bool" ? false : /mask/i.test(name) ? 1 : 0));
}

/** Two rows where the batch is free, of which the first is the shorter. */
export function unevenSample(input) {
  const [rows, ...rest] = input.shape ?? [-1, -1];
  const size = (stated, free) => (stated < 0 ? free : input.layout === "sparse" ? Math.min(stated, free) : stated);
  const row = (length) =>
    sample(
      input,
      rest.map((stated) => size(stated, length)),
    );
  return Array.from({ length: rows < 0 ? 2 : rows }, (_, index) => row(1 + (index % 2)));
}

export function toBase64(bytes) {
  let text = "";
  for (let at = 0; at < bytes.length; at += 0x8000) text += String.fromCharCode(...bytes.subarray(at, at + 0x8000));
  return btoa(text);
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
