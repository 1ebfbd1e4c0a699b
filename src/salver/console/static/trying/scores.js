// Scores as bars.

import { h } from "../dom.js";
import { plural } from "../format.js";

const MOST_BARS = 10;

function softmax(logits) {
  const highest = logits.reduce((a, b) => Math.max(a, b));
  const powers = logits.map((logit) => Math.exp(logit - highest));
  const total = sum(powers);
  return powers.map((power) => power / total);
}

const sum = (scores) => scores.reduce((total, each) => total + Number(each), 0);
const areShares = (scores) => scores.every((score) => score >= 0 && score <= 1.0001);
export const isDistribution = (scores) => scores.length > 1 && areShares(scores) && Math.abs(sum(scores) - 1) < 0.002;
const asPercent = (share) => (share > 0.9995 && share < 1 ? ">99.9%" : `${(share * 100).toFixed(1)}%`);

/**
 * A few classes keep the model's order, so that bars stay put between calls. Of many, the best are shown. Scores are
 * percentages only if they sum to 1, or the output's `name` says that they are probabilities or logits.
 */
export function scoreBars(scores, labels, name = "") {
  const squashed = /logit/i.test(name) && scores.length > 1 && scores.every(Number.isFinite);
  const areProbabilities = isDistribution(scores) || (/prob|softmax|sigmoid/i.test(name) && areShares(scores));
  const shares = squashed ? softmax(scores) : areProbabilities ? scores : null;
  const largest = scores.filter(Number.isFinite).reduce((most, score) => Math.max(most, Math.abs(score)), 0) || 1;
  const classes = scores.map((score, index) => ({
    label: String(labels?.[index] ?? "") || String(index),
    score,
    length: shares ? shares[index] : Number.isFinite(score) ? Math.abs(score) / largest : 0,
    text: shares ? asPercent(shares[index]) : String(score),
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
