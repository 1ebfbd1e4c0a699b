// Scores as bars.

import { h } from "../dom.js";
import { plural, precise } from "../format.js";

const MOST_BARS = 10;

function softmax(logits) {
  const highest = logits.reduce((a, b) => Math.max(a, b));
  const powers = logits.map((logit) => Math.exp(logit - highest));
  const sum = powers.reduce((a, b) => a + b);
  return powers.map((power) => power / sum);
}

const areShares = (scores) => scores.every((score) => score >= 0 && score <= 1.0001);
const asPercent = (share) => `${(share * 100).toFixed(1)}%`;

/** A few classes keep the model's order, so that bars stay put between calls. Of many, the best are shown. */
export function scoreBars(scores, labels, areLogits = false) {
  const squashed = areLogits && scores.every(Number.isFinite);
  const shares = squashed ? softmax(scores) : areShares(scores) ? scores : null;
  const largest = scores.filter(Number.isFinite).reduce((most, score) => Math.max(most, Math.abs(score)), 0) || 1;
  const classes = scores.map((score, index) => ({
    label: labels?.[index] || String(index),
    score,
    length: shares ? shares[index] : Number.isFinite(score) ? Math.abs(score) / largest : 0,
    text: shares ? asPercent(shares[index]) : precise(score),
  }));
  const ranked = classes.filter((each) => !Number.isNaN(each.score)).sort((a, b) => b.score - a.score);
  const [best] = ranked;
  const many = classes.length > MOST_BARS && best;
  const bars = (many ? ranked : classes)
    .slice(0, MOST_BARS)
    .map((each) =>
      h(
        `li.${each === best ? "best" : ""}.${!shares && each.score < 0 ? "negative" : ""}`,
        h("bdi", { title: each.label }, each.label),
        h("span.meter", { style: { "--filled": `${each.length * 100}%` } }),
        h("b", each.text),
        squashed && h("small", each.score.toFixed(2)),
      ),
    );
  const notes = [
    many && `The best ${MOST_BARS} of ${plural(classes.length, "score")}.`,
    squashed && "Softmax of the logits at the right.",
  ];
  return h(
    "div.scores",
    best && h("p.figure", h("strong", h("bdi", best.label)), h("span", best.text)),
    h(`ol.bars.${squashed ? "logits" : ""}`, bars),
    notes.some(Boolean) && h("small", notes.filter(Boolean).join(" ")),
  );
}
