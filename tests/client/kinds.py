"""Every kind of client behind one blocking interface, so that one test holds for all."""

import asyncio
import inspect
from contextlib import contextmanager

import salver

KINDS = ["grpc", "rest", "async grpc", "async rest"]


class Awaited:
    """An object whose coroutines are run to their end."""

    def __init__(self, wrapped, runner):
        self._wrapped, self._runner = wrapped, runner

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._wrapped, name)(*arguments, **options)
            return self._runner.run(result) if inspect.iscoroutine(result) else Awaited(result, self._runner)

        return call() if name == "signatures" else call


def address_of(server, kind):
    return server.url if "rest" in kind else server.grpc_address


@contextmanager
def client_of(kind, address, **options):
    if not kind.startswith("async"):
        with salver.Client(address, **options) as client:
            yield client
        return
    with asyncio.Runner() as runner:
        client = Awaited(salver.AsyncClient(address, **options), runner)
        try:
            yield client
        finally:
            client.close()
