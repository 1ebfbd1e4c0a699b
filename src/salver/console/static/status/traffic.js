// The four charts: for one model by version, or for the whole server by model.

import { h, switcher } from "../dom.js";
import { duration } from "../format.js";
import { chart } from "./chart.js";
import { quantile, total } from "./history.js";

const COLOURS = [1, 2, 3, 4, 5].map((number) => `var(--series-${number})`);
const NEUTRAL = "var(--faint)";
const PERCENTILES = { p50: [0.5, "median"], p99: [0.99, "at p99"] };

/** The busiest few keys, or `idle` ones if nothing has been sent. */
function busiest(flows, keyOf, idle) {
  const counts = new Map();
  for (const flow of flows) counts.set(keyOf(flow), (counts.get(keyOf(flow)) ?? 0) + flow.answered + flow.failed);
  counts.delete(null);
  const keys = counts.size ? [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)) : idle;
  return keys.slice(0, COLOURS.length).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
}

/** A line keeps its colour while others come and go. */
function keepColours(colours, keys) {
  for (const key of colours.keys()) if (!keys.includes(key)) colours.delete(key);
  for (const key of keys) {
    const taken = [...colours.values()];
    if (!colours.has(key))
      colours.set(
        key,
        COLOURS.find((colour) => !taken.includes(colour)),
      );
  }
}

export function trafficCharts(model = null) {
  const rate = chart("Requests", { shaded: true });
  const errors = chart("Errors", { shaded: true });
  const percentile = switcher("Percentile", Object.keys(PERCENTILES), () => show(...shown));
  const latency = chart("Latency", { format: duration, least: 0.1, control: percentile.node });
  const batch = chart("Batch size", { least: 2 });
  const keyOf = (flow) => (model === null ? flow.model : flow.version);
  const ours = (flow) => model === null || flow.model === model;
  const colours = new Map();
  let shown;

  function show(history, idleKeys) {
    shown = [history, idleKeys];
    const { intervals, bounds, batching } = history;
    const flows = intervals.flatMap((interval) => interval.flows ?? []).filter(ours);
    const keys = busiest(flows, keyOf, idleKeys);
    keepColours(colours, keys);
    const sums = (wanted) => intervals.map((each) => each.flows && total(each.flows.filter(ours).filter(wanted)));
    const groups = keys.map((key) => ({
      name: model === null ? key : `v${key}`,
      colour: colours.get(key),
      sums: sums((flow) => keyOf(flow) === key),
    }));
    const isOther = (flow) => keyOf(flow) !== null && !keys.includes(keyOf(flow));
    const isStray = (flow) => keyOf(flow) === null;
    if (flows.some(isOther)) groups.push({ name: "others", colour: NEUTRAL, sums: sums(isOther) });
    if (flows.some(isStray)) {
      const name = model === null ? "no known model" : "no version";
      groups.push({ name, colour: NEUTRAL, dashed: true, sums: sums(isStray) });
    }

    const everything = sums(() => true);
    const times = intervals.map((interval) => interval.time);
    const over = (list, measure) => list.map((sum, index) => sum && measure(sum, intervals[index].seconds));
    const lines = (measure) => groups.map((group) => ({ ...group, values: over(group.sums, measure) }));
    const measured = (measure) => lines(measure).filter((line) => line.values.some((value) => value !== null));
    const draw = (target, unit, measure, more = []) =>
      target.show({ times, unit, overall: over(everything, measure), lines: [...measured(measure), ...more] });

    draw(rate, "per second", (sum, seconds) => (sum.answered + sum.failed) / seconds);
    draw(errors, "per second", (sum, seconds) => sum.failed / seconds);

    const [share, name] = PERCENTILES[percentile.value];
    draw(latency, name, (sum) => quantile(sum.latencies, bounds, share));

    // With --enable_batching, a batch reaches the engine as one request, and its rows are counted for no one model.
    const rows = intervals.map((interval) => (interval.batches ? interval.rows / interval.batches : null));
    const rowLine = { name: "rows, all models", colour: NEUTRAL, dashed: true, values: rows };
    const perRun = (sum) => (sum.runs ? (batching ? sum.answered : sum.requests_run) / sum.runs : null);
    draw(batch, "per run", perRun, batching ? [rowLine] : []);
  }

  return { node: h("div.charts", rate.node, errors.node, latency.node, batch.node), show };
}
