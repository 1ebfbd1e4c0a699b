// How each signature runs: its engine and precision, why, and how much faster that is.

import { h } from "../dom.js";
import { sentence } from "../format.js";

const ENGINES = {
  tensorflow: "TensorFlow",
  openvino: "OpenVINO",
  tflite: "TFLite",
  onnxruntime: "ONNX Runtime",
  python: "Python",
};
const MOST_LISTED = 3;

export const engineName = (engine) => ENGINES[engine] ?? engine;

/** The server says "float32" of any model whose precision it has not lowered. */
export const precision = (route) =>
  route.precision === "float32" ? h("span.muted", "original precision") : h("span.lead.warn", route.precision);

export function engines(all, workers) {
  const ordered = all.toSorted((a, b) => wasTimed(b) - wasTimed(a));
  const lines = ordered.map((each) => engineLine(each, workers));
  const rest = lines.slice(MOST_LISTED);
  return h(
    "div.engines",
    lines.slice(0, MOST_LISTED),
    rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest),
  );
}

/** The speed-up is OpenVINO's over TensorFlow. It is 1 before any race, and 0 if OpenVINO could not take part. */
const wasTimed = ({ engine, speedup }) => engine === "openvino" || (speedup !== 0 && speedup !== 1);

/** How the engine in use compares with the other, if they were timed. */
export function margin(route) {
  if (route.demoted || !wasTimed(route)) return null;
  const [ratio, other] = route.engine === "openvino" ? [route.speedup, "TensorFlow"] : [1 / route.speedup, "OpenVINO"];
  return `${ratio.toFixed(ratio > 1.15 ? 1 : 2)}× ${other}'s speed`;
}

/** TensorFlow answers what OpenVINO leaves to it, which can be every request. */
export const answeredShare = ({ engine, answered }) =>
  engine === "openvino" && answered !== null && h("span.muted", `answered ${answered}% of runs`);

function engineLine(route, workers) {
  const lead = margin(route);
  const reason = route.note || (lead && "chosen by timing both engines on this machine");
  return h(
    "div.engine",
    h("strong", engineName(route.engine)),
    precision(route),
    lead && h(`span.lead.${route.engine === "openvino" ? "good" : "idle"}`, lead),
    answeredShare(route),
    route.demoted && h("span.lead.warn", "OpenVINO demoted"),
    route.racing && h("span.lead.idle", "race pending"),
    route.workers < workers && h("span.muted", `in ${route.workers} of ${workers} workers`),
    h("code", h("bdi", route.signature)),
    reason && h("small", sentence(reason)),
    route.precision_note && h("small", sentence(`it runs in float32: ${route.precision_note}`)),
  );
}
