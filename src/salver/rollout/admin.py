"""What an operator can ask of a running server: the methods of `admin.proto`, whichever port they come by."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from salver.errors import FailedPrecondition, InvalidArgument, NotFound, SalverError, clip, listing
from salver.rollout.config_edits import ConfigEditor, Models
from salver.rollout.rollouts import Rollouts
from salver.serving.service import Service
from salver.system.background import to_the_end
from salver.wire.proto import messages
from salver.wire.proto.messages import Message

_Edit = TypeVar("_Edit", bound=messages.AddModelRequest | messages.ModelName | messages.Label | messages.Canary)


class Admin:
    def __init__(self, service: Service, rollouts: Rollouts) -> None:
        self._service, self._rollouts = service, rollouts
        self._editor = ConfigEditor(service, rollouts.settings)
        # Each takes the request that `admin.proto` gives its method.
        self._methods: dict[str, Callable[..., Awaitable[Message | None]]] = {
            "GetConfig": self._config,
            "ListRollouts": self._reports,
            "Promote": self._promote,
            "AddModel": partial(self._edit, self._add_model),
            "RemoveModel": partial(self._edit, self._remove_model),
            "SetLabel": partial(self._edit, self._set_label),
            "RemoveLabel": partial(self._edit, self._remove_label),
            "SetCanary": partial(self._edit, rollouts.set_canary),
            "RemoveCanary": partial(self._edit, self._remove_canary),
        }

    async def call(self, method: str, request: Message) -> Message:
        """A caller that gives up does not leave a change half made."""
        reply = await to_the_end(self._methods[method](request))
        return messages.Nothing() if reply is None else reply

    async def _edit(self, edit: Callable[[_Edit], Awaitable[None]], request: _Edit) -> None:
        await edit(request)
        await self._editor.keep(request.model_name)

    async def _config(self, _: Message) -> messages.Config:
        models = self._editor.current().model_config_list
        for model in models.config:
            if model.logging_config.HasField("custom_logging_config"):  # it has no effect, and may have no JSON form
                model.logging_config.ClearField("custom_logging_config")
        return messages.Config(model_config_list=models, canary=self._rollouts.canaries())

    async def _reports(self, _: Message) -> messages.Rollouts:
        return messages.Rollouts(rollouts=self._rollouts.reports())

    async def _promote(self, request: messages.Version) -> None:
        await self._rollouts.promote(request.model_name, request.version)

    async def _add_model(self, request: messages.AddModelRequest) -> None:
        """Returns once a new model serves. One that cannot is taken out again."""
        name, is_new = request.model_name, False

        def change(models: Models) -> None:
            nonlocal is_new
            is_new = all(model.name != name for model in models)
            model = models.add(name=name, model_platform="tensorflow") if is_new else _named(models, name)
            model.base_path = request.base_path or model.base_path
            model.version_labels.update(request.version_labels)
            if request.HasField("model_version_policy"):
                model.model_version_policy.CopyFrom(request.model_version_policy)

        config = await self._editor.adopt(change)
        try:
            await self._service.peers.ask("loaded", config)
        except SalverError as error:
            if is_new:
                with suppress(NotFound):
                    await self._editor.adopt(partial(_remove, name))
            raise FailedPrecondition(f"{error} It has not been added.") from None

    async def _remove_model(self, request: messages.ModelName) -> None:
        await self._editor.adopt(partial(_remove, request.model_name))
        await self._rollouts.remove_canary(request.model_name)

    async def _set_label(self, request: messages.Label) -> None:
        if not (request.label and request.HasField("version")):
            raise InvalidArgument('A label needs a name and a version. Over REST, send {"version": 3}.')
        labels = {request.label: request.version}
        await self._editor.adopt(lambda models: _named(models, request.model_name).version_labels.update(labels))

    async def _remove_label(self, request: messages.Label) -> None:
        name, label = request.model_name, request.label

        def change(models: Models) -> None:
            labels, canary = _named(models, name).version_labels, self._service.catalog.canaries.get(name)
            if label not in labels:
                known = listing(labels) or "none"
                raise NotFound(f"Model {clip(name)} has no label '{clip(label)}'. Its labels are: {known}.")
            if canary is not None and label in (canary.label, canary.baseline_label):
                raise FailedPrecondition(f"The canary of {clip(name)} uses '{clip(label)}'. Remove the canary first.")
            del labels[label]

        await self._editor.adopt(change)

    async def _remove_canary(self, request: messages.ModelName) -> None:
        canaries = self._service.catalog.canaries
        if request.model_name not in canaries:
            name = clip(request.model_name)
            raise NotFound(f"Model {name} has no canary. Those that have one: {listing(canaries) or 'none'}.")
        await self._rollouts.remove_canary(request.model_name)


def _named(models: Models, name: str) -> messages.ModelConfig:
    for model in models:
        if model.name == name:
            return model
    raise NotFound(f"There is no model '{clip(name)}'. The config has: {listing(m.name for m in models) or 'none'}.")


def _remove(name: str, models: Models) -> None:
    models.remove(_named(models, name))
