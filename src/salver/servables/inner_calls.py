"""A version's calls to the server's other models. They queue and merge as any request does."""

import asyncio
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from salver.engines.plan import Tensors
from salver.errors import Code, SalverError, Unavailable
from salver.formats.served_models import Callee, Description, enter_call
from salver.servables.catalog import Catalog, Selector
from salver.servables.servable import Servable
from salver.telemetry.metrics import Metrics
from salver.telemetry.trace_context import Timeline, current_trace

_Result = TypeVar("_Result")
_LOAD_SECONDS, _POLL_SECONDS = 60.0, 0.05


class InnerCalls:
    """Make it on the event loop, and call it from any other thread."""

    def __init__(self, catalog: Catalog, metrics: Metrics, name: str, version: int) -> None:
        self._catalog, self._metrics, self._name, self._version = catalog, metrics, name, version
        self._loop = asyncio.get_running_loop()

    def describe(self, callee: Callee, deadline: float | None) -> Description:
        return self._on_the_loop(self._choose(callee, deadline)).model.description()

    def predict(
        self, callee: Callee, signature: str, inputs: Tensors, outputs: Sequence[str], deadline: float | None
    ) -> Tensors:
        return self._on_the_loop(self._predict(callee, signature, inputs, outputs, deadline))

    def _on_the_loop(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """`run_coroutine_threadsafe` takes a further turn of the loop, and several locks."""
        ended: SimpleQueue[asyncio.Task[_Result]] = SimpleQueue()
        try:
            self._loop.call_soon_threadsafe(lambda: self._loop.create_task(work).add_done_callback(ended.put))
        except RuntimeError:
            work.close()
            raise Unavailable("The server is stopping.") from None
        if (task := ended.get()).cancelled():
            raise Unavailable("The server is stopping.")
        return task.result()

    async def _choose(self, callee: Callee, deadline: float | None) -> Servable:
        """While the caller itself loads and warms up, it waits for a model that is loading too."""
        catalog, give_up = self._catalog, monotonic() + _LOAD_SECONDS
        loading = callee.name != self._name and catalog.is_loading(self._name, self._version)
        while loading and catalog.is_awaited(callee.name) and monotonic() < give_up:
            await asyncio.sleep(_POLL_SECONDS)
        if callee.name != self._name:
            await catalog.reach(Selector(*callee), deadline)
        servable = catalog.choose(Selector(*callee))
        enter_call(f"{self._name}/{self._version}", f"{servable.name}/{servable.version}")
        return servable

    async def _predict(
        self, callee: Callee, signature: str, inputs: Tensors, outputs: Sequence[str], deadline: float | None
    ) -> Tensors:
        with await self._choose(callee, deadline) as servable:
            outer, inner, started, code = current_trace.get(), Timeline(), monotonic(), Code.OK
            current_trace.set(outer and inner)
            try:
                return await servable.predict(signature, inputs, outputs, deadline)
            except SalverError as error:
                code = error.code
                raise
            finally:
                answered = (servable.name, servable.version, "Predict", "Step", code.name)
                self._metrics.answered(answered, monotonic() - started)
                if outer is not None:
                    outer.runs += [replace(run, model=run.model or servable.name) for run in inner.runs]
