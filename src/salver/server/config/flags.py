"""Every flag, in one table. It drives the parser, `--help` and docs/flags.md."""

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from salver.engines.table import ENGINE_SETTINGS
from salver.transport import ALL_INTERFACES

Value: TypeAlias = bool | int | float | str


class Program(Enum):
    SALVER = "salver serve"
    UPSTREAM = "tensorflow_model_server"


@dataclass(frozen=True, slots=True)
class Flag:
    name: str
    default: Value  # its type is the flag's type
    help: str
    serve_default: Value | None = None  # where `salver serve` departs from upstream
    ours: bool = False  # TF Serving has no such flag
    choices: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # what may stand in place of a number
    limits: tuple[float, float] = (-(2**63), 2**63 - 1)
    repeats: bool = False  # each use adds to a comma-separated list
    memory_parts: int = 0  # if set, the default is no more than the spare memory divided by this

    def default_for(self, program: Program) -> Value:
        return self.serve_default if program is Program.SALVER and self.serve_default is not None else self.default


_PORT, _COUNT, _BYTES = (0, 65535), (1, 2**31 - 1), (1, 2**31 - 1)
_ONE_LOOP = "Requests are read on an event loop; --max_waiting_requests bounds the queue."
NO_EFFECT = "Accepted with a warning, and ignored"
CONNECTION_LIMITS = ("max_connections", "max_buffered_bytes", "max_stall_seconds")  # the listeners apply these

# fmt: off
GROUPS: dict[str, tuple[Flag, ...]] = {
    "Models": (
        Flag("model_name", "default", "Name of the single model. With a PATH, the default is the folder's name."),
        Flag("model_base_path", "", "Folder or URI that holds the model's version folders."),
        Flag("model_config_file", "", "A ModelServerConfig that lists the models, in place of a single model."),
        Flag("model_config_file_poll_wait_seconds", 0, "Above 0: read and apply that file again at this interval."),
        Flag("allow_version_labels_for_unavailable_models", False, "Let a new label name a version not yet loaded."),
        Flag("file_system_poll_wait_seconds", 1, "Interval between scans for versions. 0 or less scans once."),
        Flag("load_on_demand", False, "Load each model at its first request.", ours=True),
        Flag("max_model_bytes", 0, "Unload the least recently used models to stay within this. Implies the flag above.",
             ours=True, limits=(0, 2**63 - 1)),
        Flag("pinned_models", "", "Models that load at the start and stay, comma-separated or repeated.",
             ours=True, repeats=True),
        Flag("max_num_load_retries", 5, "Further attempts after a failed load."),
        Flag("load_retry_interval_micros", 60_000_000, "Pause between those attempts."),
        Flag("saved_model_tags", "serve", "Comma-separated tags that pick the MetaGraph."),
        Flag("enable_signature_method_name_check", False, "Refuse a call whose signature has another method_name."),
        Flag("enable_model_warmup", True, "Warm each version up before it takes requests."),
        Flag("num_request_iterations_for_warmup", 0, "Runs of each warm-up record. 0 means one."),
        Flag("load_ops", "", "Custom ops: .so files or packages such as tensorflow_text, comma-separated or repeated.",
             ours=True, repeats=True),
        Flag("allow_python", False, "Run the model.py of any version that has one.", ours=True),
        Flag("prefer_tflite_model", False, "Serve model.tflite where a version has one."),
    ),
    "Rollouts": (
        Flag("guard_rollouts", False, "Replay recent requests on a new version, and hold it back if it breaks them.",
             ours=True),
        Flag("guard_max_output_change", 0.0, "Also hold it if an output moves by more than this share. 0 is no limit.",
             ours=True, limits=(0, 1e9)),
        Flag("guard_max_slowdown", 0.0, "Also hold it if it takes more than this many times as long. 0 is no limit.",
             ours=True, limits=(0, 1e9)),
        Flag("canary_config_file", "", "Canaries: shares of unversioned traffic for labelled versions.", ours=True),
    ),
    "Network": (
        Flag("host", ALL_INTERFACES, "Address to listen on. * is every interface, over IPv4 and IPv6.",
             serve_default="127.0.0.1", ours=True),
        Flag("port", 8500, "gRPC port. 0 turns it off.", limits=_PORT),
        Flag("rest_api_port", 0, "REST port. 0 turns it off.", serve_default=8501, limits=_PORT),
        Flag("grpc_socket_path", "", "Also serve gRPC on this Unix socket."),
        Flag("grpc_channel_arguments", "", "gRPC's message sizes, keepalive and connection limits, as key=value,..."),
        Flag("enable_serialization_as_tensor_content", False, "Write gRPC Predict replies as tensor_content."),
        Flag("rest_api_timeout_in_ms", 30_000, "Limit on a REST call's wait and run. 0 or less means none."),
        Flag("rest_api_enable_cors_support", False, "Add CORS headers that let any web page call the REST API."),
    ),
    "Limits": (
        # Reading and answering JSON takes up to 31 times its size.
        Flag("max_request_bytes", 2**31 - 1, "Largest request.", ours=True, limits=_BYTES, memory_parts=64),
        Flag("max_inflated_bytes", 100 << 20, "Largest compressed request, once inflated.",
             ours=True, limits=_BYTES, memory_parts=64),
        Flag("max_connections", 10_000, "Open connections. One more replaces an idle one, or else gets UNAVAILABLE.",
             ours=True, limits=_COUNT),
        Flag("max_buffered_bytes", 1 << 30, "Half-sent requests and unread replies, in all. Past it, the largest fail.",
             ours=True, limits=(1 << 20, 2**63 - 1), memory_parts=8),
        Flag("max_stall_seconds", 60, "Longest that a caller may stall while it sends a request or reads a reply.",
             ours=True, limits=_COUNT),
        Flag("max_filled_bytes", 256 << 20, "What a request may grow by: repeated values, and 64 a string or list.",
             ours=True, limits=(1 << 20, 2**40), memory_parts=8),
        Flag("max_waiting_requests", 1024, "Requests that may wait for one signature; more get UNAVAILABLE.",
             ours=True, limits=_COUNT),
        Flag("max_waiting_bytes", 1 << 30, "Size of the inputs that may wait for one signature; more get UNAVAILABLE.",
             ours=True, limits=(1, 2**63 - 1), memory_parts=8),
        Flag("max_waiting_seconds", 30.0, "Longest expected wait for a run; a longer one gets UNAVAILABLE. 0 is none.",
             ours=True, limits=(0, 1e9)),
    ),
    "Security": (
        Flag("ssl_config_file", "", "An SSLConfig, for TLS or mutual TLS on gRPC."),
        Flag("rest_api_tls", False, "Apply --ssl_config_file to REST too.", ours=True),
        Flag("auth_token_file", "", "File with a bearer token that callers must send. Or set SALVER_AUTH_TOKEN.",
             ours=True),
        Flag("admin_token_file", "", "File with the token for the admin API and reloads. Or set SALVER_ADMIN_TOKEN.",
             ours=True),
        Flag("use_alts_credentials", False, "Refused: Salver has no ALTS, and will not serve in the clear instead."),
    ),
    "Monitoring": (
        Flag("monitoring_config_file", "", "A MonitoringConfig. Without one, only `salver serve` serves metrics."),
        Flag("enable_grpc_healthcheck_service", False, "Serve grpc.health.v1.Health.", serve_default=True),
        Flag("console", False, "Serve the web console at / on the REST port.", serve_default=True, ours=True),
        Flag("trace_endpoint", "", "Send OpenTelemetry spans to this OTLP/HTTP collector.", ours=True),
        Flag("access_log", False, "Write a line of JSON to stdout for each request.", ours=True),
        Flag("version", False, "Print the versions of Salver and TensorFlow, and exit."),
    ),
    "Speed": (
        Flag("engine", "auto", "What runs the models: auto races tensorflow against openvino.",
             ours=True, choices=ENGINE_SETTINGS),
        Flag("workers", 1, "Processes that share the ports, or auto. Each loads every model.", ours=True,
             words=("auto",), limits=(1, 1024)),
        Flag("merge_requests", True, "Run waiting requests as one, where that cannot change an answer.", ours=True),
        Flag("enable_batching", False, "Batch requests as TF Serving does."),
        Flag("batching_parameters_file", "", "BatchingParameters for --enable_batching."),
        Flag("enable_per_model_batching_parameters", False, "Take them from each version's batching_params.pbtxt."),
        Flag("tensorflow_intra_op_parallelism", 0, "Threads inside one op. 0 means the usable CPUs.",
             limits=(-1, 4096)),
        Flag("tensorflow_inter_op_parallelism", 0, "Ops run at once. 0 means the usable CPUs.", limits=(-1, 4096)),
        Flag("tensorflow_session_parallelism", 0, "Sets both of those, if neither is set.", limits=(-1, 4096)),
        Flag("tensorflow_session_config_file", "", "A tensorflow.ConfigProto. Flags that are set override it."),
        Flag("per_process_gpu_memory_fraction", 0.0, "Share of each GPU's memory. 0 grows on demand.", limits=(0, 100)),
        Flag("num_tflite_pools", 0, "TFLite interpreters for each version. 0 means the usable CPUs."),
        Flag("platform_config_file", "", "A PlatformConfigMap. It replaces the session, batching and warm-up flags."),
    ),
    NO_EFFECT: (
        Flag("grpc_max_threads", 0, _ONE_LOOP),
        Flag("rest_api_num_threads", 0, _ONE_LOOP),
        Flag("num_load_threads", 0, "Each model loads by itself, and stalls no other."),
        Flag("num_unload_threads", 0, "Each model unloads by itself, and stalls no other."),
        Flag("flush_filesystem_caches", True, "TensorFlow reads only local files here, and caches none."),
        Flag("num_tflite_interpreters_per_pool", 1, "A TFLite request runs on one interpreter."),
        Flag("xla_cpu_compilation_enabled", False, "XLA is left as the model and TensorFlow set it."),
        Flag("xla_gpu_compilation_enabled", False, "XLA is left as the model and TensorFlow set it."),
        Flag("mixed_precision", "", "Models run at the precision they were exported with."),
        Flag("remove_unused_fields_from_bundle_metagraph", True, "Salver decides what it keeps of a graph."),
        Flag("enable_profiler", True, "TensorFlow's profiler service is not served."),
        Flag("thread_pool_factory_config_file", "", "There are no thread pool plug-ins."),
        Flag("skip_initialize_tpu", False, "TPUs are not supported."),
    ),
}
# fmt: on
FLAGS = {flag.name: flag for group in GROUPS.values() for flag in group}
REMOVED = {"grpc_transport": "Leave it out: there is one gRPC server now, and it honours --grpc_channel_arguments."}
