// A line chart over time. Pointing at it, or the arrow keys, read off an earlier moment.

import { fill, h } from "../dom.js";
import { amount } from "../format.js";

const SPANS_MS = [1, 2, 5, 10].map((minutes) => minutes * 60_000);
const SIZE = 100; // of the SVG's own square, which is stretched to fit

/** The least round number that is no less than `value`, and that halves well. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

/** Stretches of points with no gap in them. */
function stretches(points) {
  const found = [[]];
  for (const point of points) {
    if (point) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((stretch) => stretch.length);
}

function paths({ values, colour, dashed }, xs, top, shaded) {
  const points = values.map((value, i) => value !== null && [xs[i].toFixed(2), (SIZE * (1 - value / top)).toFixed(2)]);
  const style = { "--colour": colour };
  return stretches(points).map((stretch) => {
    const d = `M${stretch.join("L")}`;
    if (stretch.length === 1) return h("path.point", { d: `${d}h0`, style });
    const area = shaded && h("path.area", { d: `${d}V${SIZE}H${stretch[0][0]}Z`, style });
    return [area, h(`path.line.${dashed ? "dashed" : ""}`, { d, style })];
  });
}

export function chart(title, { format = amount, least = 1, shaded = false, control = null }) {
  const [figure, unit, legend] = [h("strong"), h("span"), h("ul.legend")];
  const [scale, axis, cursor, blank] = [h("div.scale"), h("div.axis"), h("div.cursor"), h("p.blank")];
  const svg = h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" });
  const label = `${title} over time. The arrow keys read earlier values.`;
  const plot = h("div.plot", { tabindex: 0, role: "img", "aria-label": label }, svg, cursor, blank);
  const moment = h("span");
  let data = { times: [], lines: [], overall: [] };
  let [xs, span] = [[], SPANS_MS[0]];
  let pointed = null; // a time, so that the cursor stays with its reading as the chart moves

  function nearest() {
    const distances = data.times.map((time) => Math.abs(time - (pointed ?? data.times.at(-1))));
    return distances.indexOf(Math.min(...distances));
  }

  function readOff(time) {
    pointed = xs.length ? time : null;
    const index = nearest();
    const text = (values) => (values[index] == null ? "–" : format(values[index]));
    fill(figure, text(data.overall));
    fill(moment, pointed === null ? "now" : new Date(data.times[index]).toLocaleTimeString());
    cursor.hidden = pointed === null;
    cursor.style.left = `${xs[index] ?? 0}%`;
    const entries = data.lines.map(({ name, values, colour, dashed }) =>
      h(
        "li",
        h(`i.key.${dashed ? "dashed" : ""}`, { style: { "--colour": colour } }),
        h("bdi", name),
        h("b", text(values)),
      ),
    );
    fill(legend, entries);
  }

  plot.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    readOff(data.times.at(-1) - span * (1 - (clientX - left) / width));
  });
  plot.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) readOff(data.times[nearest() + step] ?? pointed);
  });
  for (const name of ["pointerleave", "blur"]) plot.addEventListener(name, () => readOff(null));

  const heading = [h("header", h("h2", title), control), h("p.figure", figure, unit)];
  return {
    node: h("section.card.chart", { "aria-label": title }, heading, h("div.frame", scale, plot, axis), legend),
    /** Each line, and `overall`, has a value or null for each of `times`. */
    show(next) {
      data = next;
      const { times, lines } = data;
      span = SPANS_MS.find((each) => each >= (times.at(-1) - times[0] || 0)) ?? SPANS_MS.at(-1);
      const values = lines.flatMap((line) => line.values).filter((value) => value !== null);
      const top = ceiling(Math.max(least, ...values));
      xs = times.map((time) => SIZE * (1 - (times.at(-1) - time) / span));
      fill(unit, data.unit);
      fill(
        svg,
        lines.map((line) => paths(line, xs, top, shaded)),
      );
      fill(
        scale,
        [top, top / 2].map((tick) => h("span", format(tick))),
        h("span", "0"),
      );
      fill(axis, h("span", `${span / 60_000} min ago`), moment);
      fill(blank, !values.length && (times.length ? "No requests" : "Measuring…"));
      readOff(pointed);
    },
  };
}
