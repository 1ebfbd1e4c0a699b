"""How models are loaded and run."""

from dataclasses import dataclass

from salver.savedmodel.reader import SERVE_TAGS
from salver.system.cpu import usable_cpus
from salver.wire.limits import MAX_FILLED_BYTES
from salver.wire.proto.messages import ConfigProto


@dataclass(frozen=True, slots=True)
class EngineSettings:
    tags: tuple[str, ...] = SERVE_TAGS
    engine: str = "auto"  # one of ENGINE_SETTINGS
    intra_op_threads: int = 0  # 0 for every usable CPU; TensorFlow keeps the first model's counts for all
    inter_op_threads: int = 0
    gpu_memory_fraction: float = 0.0  # 0 to grow on demand
    session_config: bytes = b""  # a serialized ConfigProto; the fields above override it where they are set
    prefer_tflite: bool = False
    tflite_interpreters: int = 0  # 0 for one on each usable CPU
    allow_python: bool = True  # a server, which loads whatever appears in its folders, has it off by default
    op_libraries: tuple[str, ...] = ()  # paths of `.so` files, or names of packages
    max_filled_bytes: int = MAX_FILLED_BYTES  # for one request, whether a caller's or a warm-up file's

    @property
    def threads(self) -> int:
        from_config = ConfigProto.FromString(self.session_config).intra_op_parallelism_threads
        return max(0, self.intra_op_threads) or max(0, from_config) or usable_cpus()

    def config_proto(self) -> bytes:
        config = ConfigProto.FromString(self.session_config)
        config.allow_soft_placement = True  # an op that is pinned to a device which is not here runs on one that is
        config.intra_op_parallelism_threads = self.threads
        config.inter_op_parallelism_threads = (
            self.inter_op_threads or config.inter_op_parallelism_threads or usable_cpus()
        )
        if self.gpu_memory_fraction:
            config.gpu_options.per_process_gpu_memory_fraction = self.gpu_memory_fraction
        elif not config.gpu_options.per_process_gpu_memory_fraction:
            config.gpu_options.allow_growth = True
        return config.SerializeToString()
