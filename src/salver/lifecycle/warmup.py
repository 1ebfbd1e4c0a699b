"""Running a version before any caller does, since TensorFlow prepares a graph on its first run."""

import asyncio
from contextlib import suppress
from pathlib import Path
from time import monotonic

from salver.errors import Code, SalverError, Unimplemented
from salver.formats.loaded import LoadedModel
from salver.formats.samples import made_up_inputs
from salver.formats.trials.probing import LONGEST_RUN
from salver.log import log
from salver.savedmodel.signatures import DEFAULT_SIGNATURE
from salver.savedmodel.warmup import WARMUP_FILE, warmup_logs
from salver.servables.calls import CALLS, CallKind
from salver.servables.servable import Servable
from salver.system.background import on_own_thread
from salver.telemetry.metrics import Metrics
from salver.wire.proto.messages import Message

_KINDS = {kind.log_field: kind for kind in CALLS.values()}
# Limits on warming from made-up input, in seconds.
_GIVE_UP_AFTER = 10.0
_WAIT_FOR_OTHERS = 0.1
_running: set[asyncio.Task[None]] = set()  # the loop keeps only weak references


async def warm_from_file(servable: Servable, address: str, iterations: int, metrics: Metrics) -> int:
    """Run the version's warm-up file, and say how many requests it has. A failure fails the load."""
    started, code, requests = monotonic(), Code.OK, []
    try:
        requests = await on_own_thread(_recorded_requests, servable.model.folder)
        for number, (kind, request) in enumerate(requests, 1):
            for _ in range(iterations):
                await _replay(servable, kind, request, number)
    except SalverError as error:
        code = error.code
        raise
    finally:
        if requests or code is not Code.OK:
            metrics.warmup_time.observe((address, code.name), (monotonic() - started) * 1e6)
            metrics.warmup_records.add((address, code.name), len(requests))
    if requests:
        log.info(
            "Finished reading warmup data for model at %s/%s. Number of warmup records read: %d. "
            "Elapsed time (microseconds): %d.",
            *(address, WARMUP_FILE, len(requests), (monotonic() - started) * 1e6),
        )
    return len(requests)


def _recorded_requests(folder: Path) -> list[tuple[CallKind, Message]]:
    requests: list[tuple[CallKind, Message]] = []
    for record in warmup_logs(folder):
        field = record.WhichOneof("log_type")
        if field is None:
            continue
        if field not in _KINDS:
            raise Unimplemented(f"Unsupported log_type for warmup: {field}, in {folder / WARMUP_FILE}. Leave it out.")
        kind = _KINDS[field]
        requests.append((kind, kind.request_class.FromString(getattr(record, field).request.SerializeToString())))
    return requests


async def _replay(servable: Servable, kind: CallKind, request: Message, number: int) -> None:
    try:
        await kind.run(servable, request, None)
    except SalverError as error:
        where = servable.model.folder / WARMUP_FILE
        raise type(error)(f"Request {number} of the warm-up file {where} failed: {error}") from None
    await asyncio.sleep(0)  # a quick run never leaves the loop, and live requests are waiting for it


async def warm_from_made_up_input(servable: Servable) -> None:
    """Wait for the default signature. The others go on being warmed while the version serves."""
    model = servable.model
    names = sorted(
        (name for name, traits in model.traits.items() if traits.pure and not traits.calls_models),
        key=DEFAULT_SIGNATURE.__ne__,
    )
    for group, patience in ((names[:1], None), (names[1:], _WAIT_FOR_OTHERS)):
        task = asyncio.create_task(_warm(servable, group))
        _running.add(task)
        task.add_done_callback(_running.discard)
        await asyncio.wait([task], timeout=patience)


async def _warm(servable: Servable, names: list[str]) -> None:
    """A run that cannot be stopped is left behind, so that it does not keep the version from unloading."""
    with servable, suppress(TimeoutError):
        async with asyncio.timeout(_GIVE_UP_AFTER):
            for name in names:
                if not servable.retired:
                    await on_own_thread(_run_once, servable.model, name)


def _run_once(model: LoadedModel, name: str) -> None:
    """Straight to the engine, where no metric or request log sees it."""
    try:
        inputs = made_up_inputs(model.signatures[name], model.traits[name])
        if inputs is not None:
            model.plan(name, inputs).run(inputs, timeout=LONGEST_RUN)
    except Exception as error:  # a graph may refuse what we guess, and has been prepared all the same
        log.debug("Signature %r did not take made-up input: %s", name, error)
