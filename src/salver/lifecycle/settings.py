"""How the service loads and serves its models, whichever protocol a request comes by."""

from dataclasses import dataclass, field

from salver.engines.settings import EngineSettings
from salver.scheduling.admission import QueueLimits


@dataclass(frozen=True, slots=True)
class ServingSettings:
    engines: EngineSettings = field(default_factory=EngineSettings)
    check_method_names: bool = False
    merge_requests: bool = True
    max_request_bytes: int = 2**31 - 1  # what is decoded side by side stays within this, too
    max_waiting_requests: int = 1024
    max_waiting_bytes: int = 1 << 30
    max_waiting_seconds: float = 30.0  # 0 for no limit; the default is that of REST's timeout

    poll_seconds: float = 1.0  # between scans for versions; 0 to scan only when a config is applied
    load_on_demand: bool = False
    max_model_bytes: int = 0  # for this process; 0 for no limit
    pinned_models: frozenset[str] = frozenset()
    load_retries: int = 5
    load_retry_seconds: float = 60.0
    reload_patience_seconds: float = 5.0  # how long the reload call waits for a new model to have any version
    labels_may_be_unavailable: bool = False
    warm_up: bool = True
    warm_up_iterations: int = 1

    batching: bytes | None = None  # a serialized BatchingParameters; None with batching off
    per_model_batching: bool = False

    @property
    def queue_limits(self) -> QueueLimits:
        return QueueLimits(self.max_waiting_requests, self.max_waiting_bytes, self.max_waiting_seconds)
