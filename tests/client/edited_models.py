"""Copies of the stored models, with other signatures."""

import shutil

from salver.wire.proto.messages import SavedModel, SignatureDef
from tests.support.paths import ASSORTED


def write_edited(folder, edit, source=ASSORTED / "1"):
    """`edit` changes the MetaGraphDef. The version appears whole, as an export's does."""
    staging = folder.with_name(f"staging-{folder.name}")
    shutil.copytree(source, staging)
    model = SavedModel.FromString((staging / "saved_model.pb").read_bytes())
    edit(model.meta_graphs[0])
    (staging / "saved_model.pb").write_bytes(model.SerializeToString(deterministic=True))
    return staging.rename(folder)


def echo_as(dtype, signature="serving_default", input_alias="x", output_alias="y"):
    """An edit that leaves `assorted` with one signature, which gives back its input."""

    def edit(meta_graph):
        signatures = meta_graph.signature_def
        echo = signatures[f"echo_{dtype}"]
        renamed = SignatureDef(inputs={input_alias: echo.inputs["x"]}, outputs={output_alias: echo.outputs["y"]})
        for name in [name for name in signatures if not name.startswith("__")]:
            del signatures[name]
        signatures[signature].CopyFrom(renamed)

    return edit
