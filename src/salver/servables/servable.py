"""One version of a model, as requests use it. A request borrows it with `with`, and it stays loaded until then."""

from collections.abc import Awaitable, Callable, Sequence, Sized
from time import monotonic
from typing import Literal, NamedTuple, Self, TypeAlias

from salver.engines.plan import Plan, Tensors, missing_inputs
from salver.errors import Internal, InvalidArgument, Unimplemented, clip, listing
from salver.formats.loaded import LoadedModel
from salver.graph.traits import GraphTraits
from salver.model.composites import as_parts, part_aliases
from salver.model.heads import EXAMPLES_INPUT, Classes, classify_outputs, read_classes, read_values, regress_outputs
from salver.savedmodel.signatures import CLASSIFY_METHOD, PREDICT_METHOD, REGRESS_METHOD, Signature
from salver.scheduling.batching_rules import BatchingRules
from salver.scheduling.executor import ThreadBudget
from salver.scheduling.jobs import Outputs
from salver.scheduling.scheduler import SignatureScheduler
from salver.servables.json_inputs import reader_for
from salver.telemetry.metrics import Metrics
from salver.telemetry.trace_context import current_trace
from salver.wire.dtypes import BY_NAME, Array
from salver.wire.json.examples import ExamplesBody
from salver.wire.json.feature_columns import Columns
from salver.wire.json.predict import Expected

Api: TypeAlias = Literal["Predict", "Classify", "Regress"]
_UNKNOWN = GraphTraits()
_MULTI_INFERENCE = "(multi-inference)"  # in place of a signature's name


class Task(NamedTuple):
    """One part of a multi-inference."""

    signature: str
    method_name: str


class Exchange(NamedTuple):
    """A request that the graph answered."""

    api: Api | Literal["MultiInference"]
    signature: str
    inputs: Tensors
    outputs: Outputs
    # A multi-inference has these in place of a signature, and its outputs go by their names in the graph.
    tasks: Sequence[Task] = ()


Observer: TypeAlias = Callable[["Servable", Exchange], None]


class Servable:
    def __init__(
        self, name: str, version: int, model: LoadedModel, thread_budget: ThreadBudget, metrics: Metrics,
        check_method_names: bool = False,
    ) -> None:  # fmt: skip
        self.name, self.version, self.model = name, version, model
        self.borrowers = self.memory_bytes = 0
        self.retired = False  # it is only waiting for its borrowers
        self.observers: Sequence[Observer] = ()
        self._thread_budget, self._metrics, self._check_method_names = thread_budget, metrics, check_method_names
        self._schedulers: dict[tuple[str, bool], SignatureScheduler] = {}
        self._rules: BatchingRules | None = None
        self._expected: dict[str, Expected] = {}

    def __enter__(self) -> Self:
        self.borrowers += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self.borrowers -= 1

    async def predict(
        self, signature: str, inputs: Tensors, outputs: Sequence[str] = (), deadline: float | None = None,
        api: Api = "Predict",
    ) -> Outputs:  # fmt: skip
        started = monotonic()
        if self._check_method_names and api == "Predict":
            _check_predict_method(self.model.signature(signature))
        if (whole := self.model.wholes.get(signature)) is not None:
            inputs, outputs = as_parts(whole, inputs), part_aliases(whole.outputs, outputs)
        plan = self.model.plan(signature, inputs, outputs)
        answer = await self._run(signature, plan, inputs, deadline)
        self._metrics.runtime.observe((self.name, api, "TF1"), (monotonic() - started) * 1e6)
        for observer in self.observers:
            observer(self, Exchange(api, signature, inputs, answer))
        return answer

    async def classify(self, signature: str, examples: Array | Columns, deadline: float | None = None) -> Classes:
        aliases = classify_outputs(self._head(signature), self._check_method_names)
        return read_classes(await self._run_head(signature, examples, aliases, deadline, "Classify"), len(examples))

    async def regress(self, signature: str, examples: Array | Columns, deadline: float | None = None) -> Array:
        aliases = regress_outputs(self._head(signature), self._check_method_names)
        return read_values(await self._run_head(signature, examples, aliases, deadline, "Regress"), len(examples))

    async def multi_inference(
        self, tasks: Sequence[Task], examples: Array, deadline: float | None = None
    ) -> list[Classes | Array]:
        names = [task.signature for task in tasks]
        heads = [self._task_head(task, names[:position]) for position, task in enumerate(tasks)]
        _require_examples(examples)
        self._metrics.examples.add((self.name,), len(examples))
        self._metrics.example_counts.observe((self.name,), len(examples))
        plan = self.model.joint_plan(names)
        outputs = await self._run(_MULTI_INFERENCE, plan, dict.fromkeys(plan.inputs, examples), deadline)
        for observer in self.observers:
            observer(self, Exchange("MultiInference", "", {EXAMPLES_INPUT: examples}, outputs, tasks))
        return [
            (read_classes if task.method_name == CLASSIFY_METHOD else read_values)(
                {alias: outputs[tensor] for alias, tensor in head.items()}, len(examples)
            )
            for task, head in zip(tasks, heads, strict=True)
        ]

    def expected_inputs(self, name: str) -> Expected:
        """What a JSON request for this signature may hold."""
        if name not in self._expected:
            if name not in self.model.signatures:
                raise InvalidArgument(
                    f'Serving signature name: "{clip(name)}" not found in signature def. '
                    + self.model.signature_advice()
                )
            signature = self.model.signatures[name]
            if any(spec.dtype not in BY_NAME or not spec.name for spec in signature.inputs.values()):
                self.model.plan(name, signature.inputs)  # which says why it cannot be called
            dtypes = {alias: BY_NAME.get(spec.dtype, BY_NAME["float32"]) for alias, spec in signature.inputs.items()}
            traits = self.model.traits[name]
            required = missing_inputs(signature, traits, (), signature.outputs)
            self._expected[name] = Expected(dtypes, required, reader_for(signature, traits))
        return self._expected[name]

    def read_examples(self, name: str, body: ExamplesBody) -> Array | Columns:
        """Safe on any thread. They are serialized only if the graph, an observer or another engine needs that."""
        traits, choice = self.model.traits.get(name, _UNKNOWN), self.model.choices.get(name)
        features = traits.parser_outputs
        if features and choice and not (self.observers or choice.accelerator or choice.racing or choice.on_run):
            columns = body.columns({key: feature.dtype for key, feature in features.items()})
            widths = {key: array.shape[1] for key, array in columns.arrays.items()} if columns else {}
            if columns and all(feature.takes(widths.get(key, 0)) for key, feature in features.items()):
                return columns
        return body.examples({key for key, spec in traits.features.items() if spec.dtype == "float32"})

    def batch_by(self, rules: BatchingRules | None) -> None:
        """While no request is running."""
        self._rules, self._schedulers = rules, {}

    def _run(self, signature: str, plan: Plan, inputs: Tensors, deadline: float | None) -> Awaitable[Outputs]:
        bounded = plan.traits.bounded  # only multi-inferences can differ in this under one name
        if (scheduler := self._schedulers.get((signature, bounded))) is None:
            # Runs that may wait (for a GPU, a queue or the end of a loop) leave the cores free for more.
            slots = self._thread_budget.cpus * (1 if bounded and not self.model.on_gpu else 4)
            slots = plan.traits.runs_at_once or slots
            labels = (self.name, str(self.version), signature)
            scheduler = self._schedulers[signature, bounded] = SignatureScheduler(
                self._thread_budget, self._rules, self._metrics, labels, slots, bounded
            )
        answering, trace = scheduler.run(plan, inputs, deadline), current_trace.get()
        return answering if trace is None else trace.follow(signature, answering)

    def _head(self, name: str) -> Signature:
        if name not in self.model.signatures:
            raise InvalidArgument(
                f"No signature was found with the name: {clip(name)}. {self.model.signature_advice()}"
            )
        return self.model.signatures[name]

    async def _run_head(
        self, name: str, examples: Array | Columns, aliases: list[str], deadline: float | None, api: Api
    ) -> Outputs:
        _require_examples(examples)
        try:
            if not isinstance(examples, Columns):
                return await self.predict(name, {EXAMPLES_INPUT: examples}, aliases, deadline, api)
            started, plan = monotonic(), self.model.column_plan(name, examples.arrays, aliases)
            answer = await self._run(name, plan, examples.arrays, deadline)
            self._metrics.runtime.observe((self.name, api, "TF1"), (monotonic() - started) * 1e6)
            return answer
        except InvalidArgument as error:
            features = self.model.traits[name].features
            described = listing(f"{key} ({spec.dtype}{', required' * spec.required})" for key, spec in features.items())
            raise InvalidArgument(
                f"{error} The model's features are: {described}." if features else str(error)
            ) from None

    def _task_head(self, task: Task, earlier: Sequence[str]) -> dict[str, str]:
        """The tensors that the task needs, by alias."""
        name = clip(task.signature)
        if task.signature in earlier:
            raise InvalidArgument(f"Duplicate evaluation of signature: {name}. Name each signature in one task only.")
        signature = self.model.signatures.get(task.signature)
        if signature is None:
            raise InvalidArgument(
                f"Requested signature not found in model graph: {name}. {self.model.signature_advice()}"
            )
        if task.method_name not in (CLASSIFY_METHOD, REGRESS_METHOD):
            raise Unimplemented(
                f"Unsupported signature method_name: {clip(task.method_name)}. "
                f"Use {CLASSIFY_METHOD} or {REGRESS_METHOD}."
            )
        outputs = classify_outputs if task.method_name == CLASSIFY_METHOD else regress_outputs
        return {alias: signature.outputs[alias].name for alias in outputs(signature, self._check_method_names)}


def _require_examples(examples: Sized) -> None:
    if len(examples) == 0:
        raise InvalidArgument("Input is empty. Send at least one example in example_list or example_list_with_context.")


def _check_predict_method(signature: Signature) -> None:
    if signature.method_name not in (PREDICT_METHOD, CLASSIFY_METHOD, REGRESS_METHOD):
        raise Internal(
            f"Expected prediction signature method_name to be one of {PREDICT_METHOD}, {CLASSIFY_METHOD}, "
            f"{REGRESS_METHOD}. Was: {clip(signature.method_name)}. Or drop --enable_signature_method_name_check."
        )
