"""How models are loaded and run: from flags, or from the platform config file that replaces those flags."""

from dataclasses import replace
from pathlib import Path

from salver.engines.settings import EngineSettings
from salver.errors import InvalidArgument, listing
from salver.lifecycle.config_files import read_config
from salver.lifecycle.settings import ServingSettings
from salver.log import log
from salver.savedmodel.reader import SERVE_TAGS
from salver.server.config.arguments import Arguments
from salver.server.config.tensorflow_protos import whole
from salver.system.cpu import usable_cpus
from salver.wire.proto.messages import (
    BatchingParameters,
    ConfigProto,
    PlatformConfigMap,
    SavedModelBundleSourceAdapterConfig,
    SessionBundleConfig,
)

_PARALLELISM = tuple(f"tensorflow_{kind}_parallelism" for kind in ("intra_op", "inter_op", "session"))
_REPLACED_BY_PLATFORM = {
    *_PARALLELISM, "tensorflow_session_config_file", "per_process_gpu_memory_fraction", "saved_model_tags",
    "enable_batching", "batching_parameters_file", "enable_per_model_batching_parameters",
    "enable_model_warmup", "num_request_iterations_for_warmup", "prefer_tflite_model", "num_tflite_pools",
}  # fmt: skip
_HONOURED_FIELDS = {
    "session_config", "batching_parameters", "saved_model_tags", "enable_model_warmup", "model_warmup_options",
    "prefer_tflite_model", "enable_per_model_batching_params", "num_tflite_pools",
}  # fmt: skip


def serving_settings(arguments: Arguments) -> ServingSettings:
    settings = ServingSettings(
        engines=EngineSettings(
            engine=arguments["engine"],
            allow_python=arguments["allow_python"],
            op_libraries=_words(arguments["load_ops"]),
            max_filled_bytes=arguments["max_filled_bytes"],
        ),
        check_method_names=arguments["enable_signature_method_name_check"],
        merge_requests=arguments["merge_requests"],
        max_request_bytes=arguments["max_request_bytes"],
        max_waiting_requests=arguments["max_waiting_requests"],
        max_waiting_bytes=arguments["max_waiting_bytes"],
        max_waiting_seconds=arguments["max_waiting_seconds"],
        poll_seconds=max(0, arguments["file_system_poll_wait_seconds"]),
        load_on_demand=arguments["load_on_demand"] or bool(arguments["max_model_bytes"]),
        max_model_bytes=-(-arguments["max_model_bytes"] // arguments["workers"]),
        pinned_models=frozenset(_words(arguments["pinned_models"])),
        load_retries=max(0, arguments["max_num_load_retries"]),
        load_retry_seconds=max(0, arguments["load_retry_interval_micros"]) / 1e6,
        labels_may_be_unavailable=arguments["allow_version_labels_for_unavailable_models"],
    )
    settings = (_with_platform if arguments["platform_config_file"] else _with_flags)(settings, arguments)
    return replace(settings, engines=_shared_out(settings.engines, arguments["workers"]))


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _with_flags(settings: ServingSettings, arguments: Arguments) -> ServingSettings:
    intra, inter, both = (max(0, arguments[name]) for name in _PARALLELISM)
    if intra and inter and both:
        raise InvalidArgument(f"Set either --{_PARALLELISM[2]}, or --{_PARALLELISM[0]} and --{_PARALLELISM[1]}.")
    if not (intra or inter):
        intra = inter = both
    engines = replace(
        settings.engines,
        tags=_words(arguments["saved_model_tags"]) or SERVE_TAGS,
        intra_op_threads=intra,
        inter_op_threads=inter,
        gpu_memory_fraction=arguments["per_process_gpu_memory_fraction"],
        session_config=_session_config(arguments["tensorflow_session_config_file"]),
        prefer_tflite=arguments["prefer_tflite_model"],
        tflite_interpreters=max(0, arguments["num_tflite_pools"]),
    )
    return replace(
        settings,
        engines=engines,
        warm_up=arguments["enable_model_warmup"],
        warm_up_iterations=max(1, arguments["num_request_iterations_for_warmup"]),
        batching=_batching(arguments["enable_batching"], arguments["batching_parameters_file"]),
        per_model_batching=arguments["enable_per_model_batching_parameters"],
    )


def _session_config(path: str) -> bytes:
    return read_config(Path(path), whole(ConfigProto)).SerializeToString() if path else b""


def _batching(enabled: bool, path: str) -> bytes | None:
    if path and not enabled:
        raise InvalidArgument("--batching_parameters_file is set without --enable_batching. Add that flag.")
    if not enabled:
        return None
    return read_config(Path(path), BatchingParameters).SerializeToString() if path else b""


def _with_platform(settings: ServingSettings, arguments: Arguments) -> ServingSettings:
    path = Path(arguments["platform_config_file"])
    bundle = _session_bundle(path)
    ignored = [f"--{name}" for name in arguments.given.keys() & _REPLACED_BY_PLATFORM]
    ignored += [field.name for field, _ in bundle.ListFields() if field.name not in _HONOURED_FIELDS]
    if ignored:
        log.warning("With the platform config %s, these are ignored: %s.", path, listing(ignored))
    engines = replace(
        settings.engines,
        tags=tuple(bundle.saved_model_tags) or SERVE_TAGS,
        session_config=bundle.session_config.SerializeToString(),
        prefer_tflite=bundle.prefer_tflite_model,
        tflite_interpreters=max(0, bundle.num_tflite_pools),
    )
    return replace(
        settings,
        engines=engines,
        warm_up=bundle.enable_model_warmup,
        warm_up_iterations=max(1, bundle.model_warmup_options.num_request_iterations.value),
        batching=bundle.batching_parameters.SerializeToString() if bundle.HasField("batching_parameters") else None,
        per_model_batching=bundle.enable_per_model_batching_params,
    )


def _session_bundle(path: Path) -> SessionBundleConfig:
    platforms = read_config(path, whole(PlatformConfigMap)).platform_configs
    adapter = whole(SavedModelBundleSourceAdapterConfig)()
    if "tensorflow" not in platforms or not platforms["tensorflow"].source_adapter_config.Unpack(adapter):
        raise InvalidArgument(
            f'{path} needs a platform_configs entry with the key "tensorflow", '
            f"whose source_adapter_config is a {adapter.DESCRIPTOR.full_name}."
        )
    return adapter.legacy_config


def _shared_out(engines: EngineSettings, workers: int) -> EngineSettings:
    """Each worker gets its share of the cores. A count that the operator set is each worker's own."""
    if workers == 1:
        return engines
    share, config = max(1, usable_cpus() // workers), ConfigProto.FromString(engines.session_config)
    return replace(
        engines,
        intra_op_threads=engines.intra_op_threads or config.intra_op_parallelism_threads or share,
        inter_op_threads=engines.inter_op_threads or config.inter_op_parallelism_threads or share,
        tflite_interpreters=engines.tflite_interpreters or share,
    )
