"""One server under test: its requests, its answers, and the steps that it has been through."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from salver.bench.load import at_a_set_rate, back_to_back
from salver.bench.senders import Sender
from salver.bench.sweep import Step
from salver.client.base import protocol_for
from salver.client.calls import Send
from salver.client.endpoint import Endpoint
from salver.client.protocols.base import Target
from salver.engines.plan import Tensors
from salver.errors import InvalidArgument, clip
from salver.formats.samples import made_up_inputs
from salver.graph.traits import GraphTraits
from salver.model.names import choose_signature
from salver.savedmodel.signatures import Signature
from salver.scoring.sample import Request, Sample
from salver.wire.dtypes import bytes_in

MOST_REQUESTS, _MAX_BYTES = 200, 128 << 20
_MADE_UP = 8
_CALLERS, _FEWEST_IN_A_STEP = 8, 20


def requests_for(signatures: Mapping[str, Signature], sample: Sample | None, signature: str | None) -> list[Request]:
    if sample is not None:
        return list(_within_memory(islice(sample.requests(signatures, {}), MOST_REQUESTS)))
    name = choose_signature(signatures, signature)
    made_up: list[Tensors | None] = [made_up_inputs(signatures[name], GraphTraits(), 3 * n) for n in range(_MADE_UP)]
    if made_up[0] is None:
        raise InvalidArgument(f"No input can be made up for signature {clip(name)}. Give real ones with --sample.")
    return [Request(name, inputs, "made-up input") for inputs in made_up if inputs is not None]


def _within_memory(requests: Iterable[Request]) -> Iterable[Request]:
    size = 0
    for request in requests:
        yield request
        if (size := size + sum(map(bytes_in, request.inputs.values()))) > _MAX_BYTES:
            return


@dataclass(slots=True)
class Server:
    address: str
    send: Sender
    requests: Sequence[Send]
    capacity: float = 0.0
    steps: list[Step] = field(default_factory=list)

    async def estimate_capacity(self, seconds: float) -> None:
        """This warms the server up too."""
        count = 2 * _CALLERS
        while (outcome := await back_to_back(self.send, self.requests, _CALLERS, count)).seconds < seconds / 2:
            count *= 2
        if not outcome.latencies:
            raise InvalidArgument(
                f"{self.address} fails every request from {_CALLERS} callers: {outcome.first_failure}"
            )
        self.capacity = outcome.rate

    async def try_rate(self, rate: float, seconds: float) -> None:
        count = max(_FEWEST_IN_A_STEP, math.ceil(rate * seconds))
        self.steps.append(Step.of(rate, await at_a_set_rate(self.send, self.requests, rate, count)))


def encoded(endpoint: Endpoint, target: Target, requests: Iterable[Request], timeout: float | None) -> list[Send]:
    protocol = protocol_for(endpoint)
    calls = (protocol.predict(target, name, inputs, ()) for name, inputs, _ in requests)
    return [Send(call.path, call.body, timeout) for call in calls]
