// What happened between polls. The server keeps only running totals, so history starts when the page opens.

export const KEPT_MS = 10 * 60_000;
const COUNTS = ["answered", "failed", "runs", "requests_run"];

/** A total falls when a worker forgets an old part of it, which is no new traffic. */
const growth = (now, before = 0) => Math.max(0, now - before);
const keyOf = ({ model, version }) => `${version}/${model}`;

export class History {
  /** Each has a time, its length in seconds, and `flows`: the counts of each version that had any. */
  intervals = [];
  bounds = [];
  batching = false;
  #last = null;

  add(traffic, time) {
    this.bounds = traffic.bounds;
    this.batching = traffic.batching.batches > 0;
    const last = this.#last;
    this.#last = { traffic, time };
    if (!last || time <= last.time) return;
    const [batches, rows] = ["batches", "rows"].map((key) => growth(traffic.batching[key], last.traffic.batching[key]));
    const flows = flowsBetween(last.traffic, traffic);
    this.intervals.push({ time, seconds: (time - last.time) / 1000, flows, batches, rows });
    this.intervals = this.intervals.filter((interval) => interval.time >= time - KEPT_MS);
  }

  /** The server may have restarted, so the next reading is compared with nothing, and the lines break. */
  interrupt() {
    if (this.#last) this.intervals.push({ time: this.#last.time + 1, flows: null });
    this.#last = null;
  }
}

function flowsBetween(before, now) {
  const earlier = new Map(before.versions.map((each) => [keyOf(each), each.totals]));
  const flows = now.versions.map(({ model, version, totals }) => {
    const old = earlier.get(keyOf({ model, version }));
    const counts = Object.fromEntries(COUNTS.map((name) => [name, growth(totals[name], old?.[name])]));
    return { model, version, ...counts, latencies: totals.latencies.map((n, i) => growth(n, old?.latencies[i])) };
  });
  // A request with a bad body, token or label fails before any version has it. An unknown model is null.
  const failures = new Map(before.failures.map(({ model, count }) => [model, count]));
  const strays = now.failures.map(({ model, count }) => {
    const placed = total(flows.filter((flow) => flow.model === model)).failed;
    return { ...total([]), model, version: null, failed: Math.max(0, growth(count, failures.get(model)) - placed) };
  });
  return [...flows, ...strays].filter((flow) => flow.answered || flow.failed);
}

export function total(flows) {
  const sum = { answered: 0, failed: 0, runs: 0, requests_run: 0, latencies: [] };
  for (const flow of flows) {
    for (const name of COUNTS) sum[name] += flow[name];
    flow.latencies.forEach((count, index) => (sum.latencies[index] = (sum.latencies[index] ?? 0) + count));
  }
  return sum;
}

/** Estimated within its bucket, as Prometheus does. Null if there were no requests. */
export function quantile(counts, bounds, share) {
  let rank = share * counts.reduce((sum, count) => sum + count, 0);
  for (const [index, count] of counts.entries()) {
    if (count && rank <= count) {
      const low = bounds[index - 1] ?? 0;
      return low + ((bounds[index] ?? low) - low) * (rank / count);
    }
    rank -= count;
  }
  return null;
}
