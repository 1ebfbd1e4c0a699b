// Pictures: resizing them, and turning them into tensors.

import { h } from "../dom.js";
import { nested } from "./tensors.js";

const TORCH = { mean: [0.485, 0.456, 0.406], deviation: [0.229, 0.224, 0.225] };
const CAFFE_MEAN = [103.939, 116.779, 123.68];
/** The names are those of `salver export --image_scale`. */
export const SCALES = {
  none: { text: "0 to 255", apply: (value) => value },
  unit: { text: "0 to 1", apply: (value) => value / 255 },
  tf: { text: "−1 to 1", apply: (value) => value / 127.5 - 1 },
  torch: {
    text: "ImageNet (torch)",
    colour: true,
    apply: (value, c) => (value / 255 - TORCH.mean[c]) / TORCH.deviation[c],
  },
  caffe: { text: "BGR less mean (caffe)", colour: true, bgr: true, apply: (value, c) => value - CAFFE_MEAN[c] },
};
export const FITS = [
  ["stretch", "Stretch"],
  ["crop", "Crop"],
  ["pad", "Pad"],
];

export const canvasOf = (width, height) => h("canvas", { width, height });
export const penOf = (canvas) => canvas.getContext("2d", { willReadFrequently: true });
export const rgbaOf = (canvas) => penOf(canvas).getImageData(0, 0, canvas.width, canvas.height).data;

/** On black. */
export function resized(picture, width, height, fit = "stretch") {
  const canvas = canvasOf(width, height);
  const pen = penOf(canvas);
  const scale = (fit === "crop" ? Math.max : Math.min)(width / picture.width, height / picture.height);
  const [across, down] = fit === "stretch" ? [width, height] : [picture.width * scale, picture.height * scale];
  pen.fillRect(0, 0, width, height);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(picture, (width - across) / 2, (height - down) / 2, across, down);
  return canvas;
}

export function shrunk(picture, longestSide) {
  const scale = Math.min(1, longestSide / Math.max(picture.width, picture.height));
  return resized(picture, ...[picture.width, picture.height].map((side) => Math.max(1, Math.round(side * scale))));
}

/** A batch of a fixed size gets the picture in every row. */
export function toTensor(canvas, { shape, pixels: { axes, channels } }, scaleName) {
  const [rgba, scale, area] = [rgbaOf(canvas), SCALES[scaleName], canvas.width * canvas.height];
  const sizes = { N: Math.max(shape[0], 1), H: canvas.height, W: canvas.width, C: channels, P: area };
  const grey = (at) => Math.round(0.299 * rgba[at] + 0.587 * rgba[at + 1] + 0.114 * rgba[at + 2]);
  return nested(
    [...axes].map((axis) => sizes[axis]),
    (position) => {
      const at = position % (area * channels);
      const [pixel, channel] =
        axes === "NCHW" ? [at % area, Math.floor(at / area)] : [Math.floor(at / channels), at % channels];
      const value = channels === 1 ? grey(4 * pixel) : rgba[4 * pixel + (scale.bgr ? 2 - channel : channel)];
      return Math.round(scale.apply(value, channel) * 1e4) / 1e4;
    },
  );
}

/** Stands in until the user has chosen a picture. */
export function landscape() {
  const canvas = canvasOf(320, 240);
  const pen = penOf(canvas);
  const shapes = [
    ["#bfe0f7", "M0 0h320v240H0z"],
    ["#ffd257", "M222 62a26 26 0 1 0 52 0a26 26 0 1 0-52 0"],
    ["#7f9cc0", "M0 190 92 72l70 84 40-42 118 90v36H0z"],
    ["#4f9d69", "M0 200q90-44 180-10t140-8v58H0z"],
  ];
  for (const [colour, outline] of shapes) {
    pen.fillStyle = colour;
    pen.fill(new Path2D(outline));
  }
  return canvas;
}

/** TensorFlow ignores a JPEG's EXIF rotation and a browser applies it, which would misplace the boxes. */
export function withoutExif(bytes) {
  const kept = [bytes.subarray(0, 2)];
  let at = 2;
  while (bytes[0] === 0xff && bytes[at] === 0xff && bytes[at + 1] >= 0xe0) {
    const end = at + 2 + bytes[at + 2] * 256 + bytes[at + 3];
    if (bytes[at + 1] !== 0xe1) kept.push(bytes.subarray(at, end));
    at = end;
  }
  return new Blob([...kept, bytes.subarray(at)]);
}
