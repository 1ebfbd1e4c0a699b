"""The errors by which TensorFlow says that the model is at fault, and not its input, each with its fix."""

import re
from typing import NamedTuple

from salver.errors import clip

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


class Defect(NamedTuple):
    reason: str  # the cause and the fix
    cpu_only: bool = False


def defect_in(message: str) -> Defect | None:
    """None for an error that other input might not meet."""
    for pattern, reason, cpu_only in _KNOWN:
        if found := re.search(pattern, message):
            return Defect(reason.format(clip(found[1], 200)), cpu_only)
    return None
