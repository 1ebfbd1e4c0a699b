"""The threads that run graphs, shared by every model in the process."""

from concurrent.futures import ThreadPoolExecutor

from salver.serving.admission import QueueLimits

_UNLIMITED = QueueLimits()


class Workforce:
    def __init__(self, cpus: int, merge_requests: bool = True, limits: QueueLimits = _UNLIMITED) -> None:
        self.cpus, self.merge_requests = cpus, merge_requests
        self.limits = limits  # for each signature
        # Each lane limits itself, so this never fills, and a slow model cannot take the threads of another.
        self.threads = ThreadPoolExecutor(max_workers=max(256, 16 * cpus), thread_name_prefix="salver-run")
        self.demand = 0  # requests handed to the threads and not yet answered; only the event loop changes it

    @property
    def crowded(self) -> bool:
        """One caller gets all the cores. Once there is a caller for each core, each gets one."""
        return self.demand >= max(2, self.cpus)
