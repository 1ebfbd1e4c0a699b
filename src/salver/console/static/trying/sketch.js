// A pad to draw on, for models of small grey pictures. As in MNIST, the ink is light and the paper dark.

import { canvasOf, penOf, resized, rgbaOf } from "./pictures.js";

const SIDE = 280;
const SEVEN = "M78 72Q140 66 202 68Q160 140 128 222";
const FILLED = 20 / 28; // of the side, by a digit of MNIST
const FAINTEST_INK = 96;

export function sketchPad(onstroke) {
  const canvas = canvasOf(SIDE, SIDE);
  canvas.className = "pad";
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", "Drawing pad");
  const pen = Object.assign(penOf(canvas), { strokeStyle: "#fff", lineWidth: 22, lineCap: "round", lineJoin: "round" });
  let last = null;
  let isExample = true;

  function clear() {
    pen.fillRect(0, 0, SIDE, SIDE);
    isExample = false;
  }

  function drawTo({ offsetX, offsetY }) {
    const point = [offsetX, offsetY].map((offset) => (offset * SIDE) / canvas.clientWidth);
    pen.stroke(new Path2D(`M${last ?? point}L${point[0] + 0.01},${point[1]}`));
    last = point;
  }

  function invert() {
    pen.save();
    Object.assign(pen, { globalCompositeOperation: "difference", fillStyle: "#fff" }).fillRect(0, 0, SIDE, SIDE);
    pen.restore();
  }

  function load(picture) {
    clear();
    invert(); // so that a transparent picture is on white
    const scale = SIDE / Math.min(picture.width, picture.height);
    const [width, height] = [picture.width * scale, picture.height * scale];
    pen.drawImage(picture, (SIDE - width) / 2, (SIDE - height) / 2, width, height);
    const greens = rgbaOf(canvas).filter((_, index) => index % 4 === 1);
    if (greens.reduce((sum, each) => sum + each, 0) > 127 * greens.length) invert();
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || event.ctrlKey) return; // on a Mac, Control and a click opens the menu
    if (isExample) clear();
    canvas.setPointerCapture(event.pointerId);
    drawTo(event);
  });
  canvas.addEventListener("pointermove", (event) => last && drawTo(event));
  canvas.addEventListener("lostpointercapture", () => {
    if (last) onstroke();
    last = null;
  });
  pen.fillRect(0, 0, SIDE, SIDE);
  pen.stroke(new Path2D(SEVEN));
  return { canvas, clear, invert, load };
}

/** The ink, scaled to a standard size and centred on its mass, which is how MNIST was prepared. */
export function centred(canvas) {
  const rgba = rgbaOf(canvas);
  const [low, high, moment] = [
    [SIDE, SIDE],
    [0, 0],
    [0, 0],
  ];
  let mass = 0;
  for (let pixel = 0; pixel < SIDE * SIDE; pixel++) {
    const ink = rgba[4 * pixel + 1];
    if (ink < FAINTEST_INK) continue;
    mass += ink;
    [pixel % SIDE, Math.floor(pixel / SIDE)].forEach((place, axis) => {
      low[axis] = Math.min(low[axis], place);
      high[axis] = Math.max(high[axis], place + 1);
      moment[axis] += ink * place;
    });
  }
  if (!mass) return canvas;
  const scale = (FILLED * SIDE) / Math.max(high[0] - low[0], high[1] - low[1]);
  const result = resized(canvasOf(1, 1), SIDE, SIDE);
  penOf(result).drawImage(
    canvas,
    ...moment.map((each) => SIDE / 2 - (scale * each) / mass),
    SIDE * scale,
    SIDE * scale,
  );
  return result;
}
