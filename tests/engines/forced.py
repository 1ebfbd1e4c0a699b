"""A function on OpenVINO in this process, as a server would run it after a race, but with no race to win."""

from salver.autotune.accelerated.signature import AcceleratedSignature
from salver.autotune.conversion import convert_signature
from salver.autotune.verdict import Verdict
from salver.engines.backend import Threads
from salver.engines.openvino.engine import OpenVino
from salver.engines.settings import EngineSettings
from salver.formats.loaded import open_model
from tests.engines.differential import Traced


class Forced:
    def __init__(self, folder, function, shape, sample, threads=Threads.ONE):
        self.traced, self.mismatches = Traced(function, [shape]), []
        self.model = open_model(self.traced.save(folder), EngineSettings())
        self.plan, session = self.model.plan("serving_default", ["0"]), self.model.session
        self.layout = convert_signature(
            OpenVino(), session, self.traced.graph, self.plan, {"0": sample}, folder / "core"
        )
        self.core = OpenVino().load(folder / self.layout.core, cpus=2)
        self.accelerator = AcceleratedSignature(
            "openvino", session, self.core, Verdict(layout=self.layout), {False: threads}
        )
        self.plan.choice.accelerator = self.accelerator

    def run(self, x, timeout=None):
        """The engine that answered, and the outputs in order."""
        outputs = self.plan.run({"0": x}, timeout=timeout)
        return self.plan.choice.engine_of(outputs), [outputs[alias] for alias in sorted(outputs, key=int)]

    def on_tensorflow(self, x):
        return list(self.plan.run_reference({"0": x}, Threads.POOL).values())

    def examine(self, x):
        """Raises Mismatch."""
        return self.accelerator.examine(self.plan, {"0": x}, self.plan.run_reference({"0": x}, Threads.POOL))
