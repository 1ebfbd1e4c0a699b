"""The server's series. Those that start with a colon are TF Serving's, to the letter. Times are microseconds."""

from collections import OrderedDict
from typing import TypeAlias

from salver.errors import Code, clip
from salver.telemetry.prometheus import Counter, Family, Gauge, Histogram, Recent, Snapshot, combined

Answered: TypeAlias = tuple[str, int | None, str, str, str]  # model, version, API, entrypoint and status
_SERVING, _TENSORFLOW = ":tensorflow:serving:", ":tensorflow:"
_BATCHING, _LOADER = f"{_SERVING}batching_session:", f"{_TENSORFLOW}cc:saved_model:"
_TIMES, _SIZES = (10, 1.8, 33), (1, 2, 14)
_MAX_UNKNOWN_NAMES, _MAX_ENDED = 20, 256
ENDED = " (ended)"  # after a family's name, in a snapshot


class Metrics:
    def __init__(self) -> None:
        self.requests = Counter(f"{_SERVING}request_count", "model_name", "status")
        self.request_time = Histogram(f"{_SERVING}request_latency", "model_name", "API", "entrypoint", buckets=_TIMES)
        self.runtime = Histogram(f"{_SERVING}runtime_latency", "model_name", "API", "runtime", buckets=_TIMES)
        self.example_counts = Histogram(f"{_SERVING}request_example_counts", "model", buckets=(1, 2, 15))
        self.examples = Counter(f"{_SERVING}request_example_count_total", "model")
        self.warmup_time = Histogram(f"{_SERVING}model_warmup_latency", "model_path", "status", buckets=_TIMES)
        self.warmup_records = Counter(f"{_SERVING}model_warmup_records_read", "model_path", "status")
        self.logged_requests = Counter(f"{_SERVING}request_log_count", "model_name", "status_code")
        self.mlmd_map = Gauge(f"{_SERVING}mlmd_map")

        self.batch_wait = Histogram(f"{_BATCHING}queuing_latency", "thread_pool_name", buckets=(100, 1.2, 52))
        self.batches = Counter(f"{_BATCHING}wrapped_run_count")
        self.batch_inputs = Histogram(f"{_BATCHING}input_batch_size", buckets=_SIZES)
        self.batch_sizes = Histogram(f"{_BATCHING}processed_batch_size", buckets=_SIZES)
        self.batch_padding = Histogram(f"{_BATCHING}padding_size", "execution_batch_size", buckets=_SIZES)

        self.load_attempts = Counter(f"{_LOADER}load_attempt_count", "model_path", "status")
        self.load_time = Counter(f"{_LOADER}load_latency", "model_path")
        self.graph_runs = Counter(f"{_TENSORFLOW}core:graph_runs")
        self.graph_time = Counter(f"{_TENSORFLOW}core:graph_run_time_usecs")

        self.version_requests = Counter("salver_requests", "model_name", "version", "status")
        self.shed_requests = Counter("salver_shed_requests")
        self.version_time = Histogram("salver_request_microseconds", "model_name", "version", buckets=_TIMES)

        version = ("model_name", "version", "signature")
        self.queue_time = Histogram("salver_queue_microseconds", *version, buckets=_TIMES)
        self.run_time = Histogram("salver_run_microseconds", *version, "engine", buckets=_TIMES)
        self.run_requests = Histogram("salver_requests_per_run", *version, buckets=(1, 2, 10))
        self.engines = Gauge("salver_engine", *version, "engine")
        self.precisions = Gauge("salver_precision", *version, "precision")
        self.output_changes = Gauge("salver_precision_output_change", *version)
        self.pending_races = Gauge("salver_engine_race_pending", *version)
        self.demotions = Gauge("salver_engine_demoted", *version)

        # The last totals of versions that have ended, so that the console's sums never fall. No scrape shows them.
        self._ended: OrderedDict[tuple[str, str], Snapshot] = OrderedDict()
        self._unknown_names: set[str] = set()
        self._answered = Recent[Answered](self._count_answered)
        self.answered = self._answered.note  # takes the seconds that it took

    def _count_answered(self, key: Answered, seconds: list[float]) -> None:
        name, version, api, entrypoint, status = key
        microseconds = [each * 1e6 for each in seconds] if status == Code.OK.name else []
        self.requests.add((name, status), len(seconds))
        if microseconds:
            self.request_time.observe_all((name, api, entrypoint), microseconds)
        if version is not None:
            self.version_requests.add((name, str(version), status), len(seconds))
            if microseconds:
                self.version_time.observe_all((name, str(version)), microseconds)

    @property
    def families(self) -> list[Family]:
        self._answered.settle()
        return [value for value in vars(self).values() if isinstance(value, Family)]

    def label_for_unknown(self, name: str) -> str:
        """Callers choose these names, so only the first few get series of their own."""
        name = clip(name)
        if len(self._unknown_names) < _MAX_UNKNOWN_NAMES:
            self._unknown_names.add(name)
        return name if name in self._unknown_names else "(other)"

    def snapshot(self) -> Snapshot:
        return combined(self._ended.values()) | {(family.name, family.kind): family.series for family in self.families}

    def forget_version(self, name: str, version: int) -> None:
        dropped = {family: family.forget(model_name=name, version=str(version)) for family in self.families}
        last = {
            (each.name + ENDED, each.kind): dropped[each]
            for each in (self.version_requests, self.version_time, self.run_requests)
        }
        self._ended[name, str(version)] = combined([self._ended.pop((name, str(version)), {}), last])
        if len(self._ended) > _MAX_ENDED:
            self._ended.popitem(last=False)

    def forget_model(self, name: str, base_path: str) -> None:
        """For one that stays in the config, and is no longer loaded."""
        for family in self.families:
            family.forget(model_name=name)
            family.forget(model=name)
            if "model_path" in family.labels:
                for labels in [each for each in family.series if base_path in (each[0], each[0].rpartition("/")[0])]:
                    del family.series[labels]
