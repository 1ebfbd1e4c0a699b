"""The defaults of the size limits, from the memory that the process has. One request takes at most about half of it."""

import resource
from dataclasses import replace

from salver.server.config.arguments import Arguments
from salver.server.config.flags import FLAGS
from salver.system.cpu import usable_cpus
from salver.system.memory import system_memory

_OWN_BYTES = 512 << 20  # Python and TensorFlow, before any model
_OWN_ADDRESSES, _ADDRESSES_A_CPU = 1280 << 20, 96 << 20  # the libraries; a malloc arena and the threads' stacks
_LEAST_SPARE_BYTES = 256 << 20
_GRPC_REQUEST_PARTS = 12  # protobuf takes up to 6 times its size, besides what --max_filled_bytes counts


def spare_memory(workers: int) -> int:
    """What each worker has for its models and requests. Workers share a container, and each has its own rlimits.

    It is for start-up, before the server begins to move its soft RLIMIT_DATA.
    """
    spare = [system_memory().total // workers - _OWN_BYTES]
    own_addresses = _OWN_ADDRESSES + _ADDRESSES_A_CPU * usable_cpus()
    for kind, own in (resource.RLIMIT_DATA, _OWN_BYTES), (resource.RLIMIT_AS, own_addresses):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            spare.append(limit - own)
    return max(_LEAST_SPARE_BYTES, min(spare))


def with_size_limits(arguments: Arguments, spare: int) -> Arguments:
    """A limit that the operator gave stands."""
    derived = {name: _share(name, spare // flag.memory_parts) for name, flag in FLAGS.items() if flag.memory_parts}
    return replace(arguments, given={**derived, **arguments.given})


def grpc_request_bytes(arguments: Arguments, spare: int) -> int:
    return int(arguments.given.get("max_request_bytes", _share("max_request_bytes", spare // _GRPC_REQUEST_PARTS)))


def _share(name: str, size: int) -> int:
    """In whole mebibytes, and never over the flag's own default."""
    return min(int(FLAGS[name].default), size >> 20 << 20)
