"""Salver's admin API, written once for both protocols and for both clients. It needs the admin token."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any, Generic, Literal, TypeVar, cast

from salver.errors import InvalidArgument

# What a method gives: the value itself in the blocking client, and an awaitable of it in the asyncio one.
Done = TypeVar("Done")
Config = TypeVar("Config")
Reports = TypeVar("Reports")


class AdminCalls(ABC, Generic[Done, Config, Reports]):
    @abstractmethod
    def _administer(self, method: str, fields: Mapping[str, Any], timeout: float | None) -> object: ...

    def config(self, *, timeout: float | None = None) -> Config:
        """Return `{"models": {NAME: {...}}, "canaries": {NAME: {...}}}`, with the fields of the config files."""
        return cast(Config, self._administer("GetConfig", {}, timeout))

    def add_model(
        self,
        name: str,
        base_path: str | PathLike[str] = "",
        *,
        versions: Iterable[int] | Literal["all"] | None = None,
        latest: int | None = None,
        timeout: float | None = None,
    ) -> Done:
        """Add a model, and return once it serves. One that cannot load is taken out again.

        For a model that is there already, this changes only what is given, and does not wait for versions to load.

        Args:
            base_path: The path as the server sees it.
            versions: The versions to serve.
            latest: In place of `versions`, how many of the highest to serve. A new model has 1.
        """
        policy = _policy(versions, latest)
        return self._change("AddModel", name, timeout, base_path=fspath(base_path), model_version_policy=policy)

    def remove_model(self, name: str, *, timeout: float | None = None) -> Done:
        """Unload a model."""
        return self._change("RemoveModel", name, timeout)

    def set_label(self, name: str, label: str, version: int, *, timeout: float | None = None) -> Done:
        """Point a new or existing label at a version."""
        return self._change("SetLabel", name, timeout, label=label, version=version)

    def remove_label(self, name: str, label: str, *, timeout: float | None = None) -> Done:
        return self._change("RemoveLabel", name, timeout, label=label)

    def set_canary(
        self, name: str, label: str, percent: float, *, baseline_label: str = "", timeout: float | None = None
    ) -> Done:
        """Send `percent` of the requests that name no version to `label`, and the rest to `baseline_label`."""
        return self._change("SetCanary", name, timeout, label=label, percent=percent, baseline_label=baseline_label)

    def remove_canary(self, name: str, *, timeout: float | None = None) -> Done:
        return self._change("RemoveCanary", name, timeout)

    def rollouts(self, *, timeout: float | None = None) -> Reports:
        """Return the reports of `--guard_rollouts`, newest first."""
        return cast(Reports, self._administer("ListRollouts", {}, timeout))

    def promote(self, name: str, version: int, *, timeout: float | None = None) -> Done:
        """Let a held version take traffic. Returns once it serves."""
        return self._change("Promote", name, timeout, version=version)

    def _change(self, method: str, name: str, timeout: float | None, **fields: Any) -> Done:
        return cast(Done, self._administer(method, {"model_name": name, **fields}, timeout))


def _policy(versions: Iterable[int] | str | None, latest: int | None) -> dict[str, Any] | None:
    if versions is None:
        return None if latest is None else {"latest": {"num_versions": latest}}
    if latest is not None or not isinstance(versions, Iterable) or (isinstance(versions, str) and versions != "all"):
        raise InvalidArgument('Pass one of versions=[1, 2], versions="all" and latest=2.')
    return {"all": {}} if isinstance(versions, str) else {"specific": {"versions": list(versions)}}
