"""The errors by which TensorFlow says that the model is at fault, and not its input, each with its fix."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from salver.engines.tensorflow.session import registered_ops
from salver.errors import SalverError, clip
from salver.formats.format import Defect
from salver.graph.branches import always_runs
from salver.graph.flat import FlatGraph, GraphIndex
from salver.savedmodel.reader import read_meta_graph
from salver.savedmodel.signatures import Signature

CALLS_PYTHON = (
    "it calls Python, through tf.py_function or tf.numpy_function, and a SavedModel holds no Python. "
    "Write that step with TensorFlow's ops, or move it to the client, and export again"
)
_OTHER_DEVICE = "Serve it on the device that it was built for, or export it again"
# A pattern, what to say of its group, and whether a GPU might run it all the same.
_KNOWN = (
    (r"support Op '(\w*PyFunc\w*)'", CALLS_PYTHON, False),
    (
        r"(?:No OpKernel was registered to support Op|No registered) '([^']+)'",
        f"TensorFlow has no kernel for its op {{}} on this device, with these dtypes. {_OTHER_DEVICE} "
        "with other dtypes or ops, and without jit_compile",
        True,
    ),
    (
        r"^([^\n]*(?:only supports?|only supported for) (?:the )?ND?HWC[^\n.]*)",
        f"it has channels first ({{}}). {_OTHER_DEVICE} with channels last",
        True,
    ),
    (
        r"not among the platforms required by the module: (\[[^]]*])",
        f"its XLA module is only for {{}}. {_OTHER_DEVICE} for this one",
        True,
    ),
    (
        r"was explicitly assigned to (\S+)",
        "it is pinned to {}, which is not here. Export it again without devices",
        True,
    ),
    (
        r"(Table not initialized)",
        "a lookup table is never initialized. Export it again with the table as an attribute of the saved object "
        "or, in TF1, with main_op=tf.tables_initializer()",
        False,
    ),
    (
        r"(?:use uninitialized value|Could not find variable|Could not find resource:|Resource) "
        r"(\S+?)(?:\.? This could|\)|\n| does not exist)",
        "its variable or resource {} is never initialized. Export it again with that as an attribute of the saved "
        "object or, in TF1, with its initializer in main_op",
        False,
    ),
    (
        r"must feed a value for placeholder tensor '([^']+)'",
        "it needs the placeholder {}, which is not among the signature's inputs. Add it to them, or give it a "
        "default, and export again",
        False,
    ),
)
_FAILED_NODE = re.compile(r"\{\{node ([^}]+)\}\}")
# TensorFlow inlines most branches under such names, and then wants a kernel for every node before it runs any.
_INLINED_WITHOUT_KERNEL = re.compile(r"No OpKernel .* used by \{\{node \S*/(then|else|body|cond|branch\d+)/_\d+/")


def defect_in(message: str) -> Defect | None:
    """None for an error that other input might not meet."""
    for pattern, reason, cpu_only in _KNOWN:
        if found := re.search(pattern, message):
            return Defect(reason.format(clip(found[1], 200)), cpu_only)
    return None


class DefectFinder:
    def __init__(self, folder: Path, tags: Collection[str]) -> None:
        self._folder, self._tags = folder, tags

    def find(self, signature: Signature, message: str) -> Defect | None:
        """None, too, where other input might take another branch."""
        defect, node = defect_in(message), _FAILED_NODE.search(message)
        if defect is None or _INLINED_WITHOUT_KERNEL.search(message):
            return defect
        try:
            return defect if always_runs(FlatGraph(self._index, signature), node[1] if node else "") else None
        except (SalverError, LookupError, ValueError):  # a malformed branch
            return None

    @cached_property
    def _index(self) -> GraphIndex:
        return GraphIndex(read_meta_graph(self._folder, self._tags), registered_ops())
