"""Triton's extensions that Salver lacks, and what to do instead."""

from typing import NamedTuple

from salver.wire.open_inference.request import NO_SHARED_MEMORY


class Extension(NamedTuple):
    methods: tuple[str, ...]  # over gRPC
    paths: str  # over REST: a pattern for what follows /v2/
    advice: str


_SHARED_MEMORY = tuple(
    f"{place}SharedMemory{verb}" for place in ("System", "Cuda") for verb in ("Status", "Register", "Unregister")
)
UNSUPPORTED = (
    Extension(_SHARED_MEMORY, r"(system|cuda)sharedmemory/.*", NO_SHARED_MEMORY),
    Extension(
        ("RepositoryModelLoad", "RepositoryModelUnload"),
        r"repository/models/.*/(un)?load",
        "Loading and unloading by name is not supported. Add or remove a version's folder, or change the model config.",
    ),
    Extension(
        ("ModelStatistics",),
        r"models/(.*/)?stats",
        "Statistics are not supported. Scrape the Prometheus metrics on the REST port.",
    ),
    Extension(
        ("TraceSetting",),
        r"(models/.*/)?trace/setting",
        "Trace settings are not supported. Start the server with --trace_endpoint.",
    ),
    Extension(("LogSettings",), r"logging", "Log settings are not supported. Start the server with --access_log."),
    Extension((), r"models/.*/generate(_stream)?", "The generate extension is not supported. Use /infer."),
)
