"""The admin API's requests over each protocol, and its replies as plain values."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import orjson
from google.protobuf import json_format

from salver.client.calls import Request
from salver.errors import InvalidArgument, clip
from salver.wire.proto import admin, messages
from salver.wire.proto.messages import Message


def admin_request(method: str, fields: Mapping[str, Any], over_rest: bool) -> Request[Any]:
    try:
        message, reply_class = admin.request_class(method)(**fields), admin.reply_class(method)
    except (TypeError, ValueError):
        given = clip(", ".join(f"{name}={value!r}" for name, value in fields.items()), 200)
        raise InvalidArgument(
            f"Names and labels are text, versions are integers, and a percent is a number. This call has {given}."
        ) from None
    if any(fields.get(name, "given") in ("", None) for name in ("model_name", "label")):
        raise InvalidArgument("A model's name and a label cannot be empty.")
    verb, template = admin.REST_ROUTES[method]
    if not over_rest:
        return Request(
            admin.GRPC_PREFIX + method,
            message.SerializeToString(),
            lambda data: _result(reply_class.FromString(data)),
            read_only=verb == "GET",
        )
    # Dots are escaped too, or a name such as `..` would be taken for a step in the path.
    path = template.format_map({key: quote(str(value), safe="").replace(".", "%2E") for key, value in fields.items()})
    body = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return Request(
        path,
        orjson.dumps(body) if verb in ("PUT", "POST") else None,
        lambda data: _result(_from_json(data, reply_class())),
        verb,
        read_only=verb == "GET",
    )


def _from_json(data: bytes, message: Message) -> Message:
    try:
        return json_format.Parse(data, message, ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise ValueError(error) from None


def _result(reply: Message) -> Any:
    if isinstance(reply, messages.Config):
        return {
            "models": {model.name: plain(model) for model in reply.model_config_list.config},
            "canaries": {canary.model_name: plain(canary) for canary in reply.canary},
        }
    return list(map(plain, reply.rollouts)) if isinstance(reply, messages.Rollouts) else None


def plain(message: Message) -> dict[str, Any]:
    """As protobuf's JSON, but with integers as integers."""
    values = {}
    for field in message.DESCRIPTOR.fields:
        value, kind = getattr(message, field.name), field.message_type
        if field.has_presence and not message.HasField(field.name):
            continue
        if kind is not None and kind.GetOptions().map_entry:
            value = dict(sorted(value.items()))
        elif field.is_repeated:
            value = list(value if kind is None else map(plain, value))
        elif kind is not None:
            value = plain(value)
        elif field.enum_type is not None and value in field.enum_type.values_by_number:
            value = field.enum_type.values_by_number[value].name
        values[field.name] = value
    return values
