"""The one service behind every protocol."""

from time import monotonic

from salver.errors import Code
from salver.serving.catalog import Catalog, Selector
from salver.serving.manager import Manager
from salver.serving.metrics import Metrics
from salver.serving.prometheus import Family
from salver.serving.settings import ServingSettings
from salver.wire.messages import GetModelStatusResponse, Message


class Service:
    def __init__(self, settings: ServingSettings) -> None:
        self.settings, self.catalog, self.metrics = settings, Catalog(), Metrics()
        self.manager = Manager(settings, self.catalog, self.metrics)
        self.accepting = True  # false once the process has been told to stop

    def count(self, name: str, api: str, entrypoint: str, started: float, code: Code) -> None:
        """Record a request that began at `started`, on the clock of `time.monotonic`."""
        name = self.catalog.full_name(name)
        label = name if self.catalog.knows(name) else self.metrics.label_for_unknown(name)
        self.metrics.requests.add((label, code._name_))
        if code is Code.OK:
            self.metrics.request_time.observe((label, api, entrypoint), (monotonic() - started) * 1e6)

    def status(self, selector: Selector) -> Message:
        response = GetModelStatusResponse()
        for version, (state, error) in self.catalog.statuses(selector).items():
            reason = {} if error is None else {"error_code": error.code.name, "error_message": _printable(str(error))}
            response.model_version_status.add(version=version, state=state.name, status=reason)
        return response

    def current_metrics(self) -> list[Family]:
        """Every family, with those that are derived from other state brought up to date."""
        metrics = self.metrics
        routes = [
            ((servable.name, str(servable.version), signature), route)
            for servable in self.catalog.servables()
            for signature, route in servable.model.routes.items()
        ]
        metrics.engines.set_all(((*labels, route.engine), 1) for labels, route in routes)
        metrics.demotions.set_all((labels, 1) for labels, route in routes if route.demoted)
        return metrics.families


def _printable(text: str) -> str:
    """A path can hold bytes that are not UTF-8, which a protobuf string cannot."""
    return text.encode(errors="backslashreplace").decode()
