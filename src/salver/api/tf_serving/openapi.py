"""`/openapi.json`: each served model's routes, with its real inputs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from typing import Any, TypeAlias
from urllib.parse import quote

import orjson

from salver.api.access import Access
from salver.api.rest.messages import JSON, Reply, RestRequest, cors_headers
from salver.api.settings import ApiSettings
from salver.errors import encodable
from salver.graph.features import FeatureSpec
from salver.model.names import example_method
from salver.savedmodel.signatures import CLASSIFY_METHOD, DEFAULT_SIGNATURE, REGRESS_METHOD, Signature
from salver.savedmodel.specs import TensorSpec
from salver.servables.catalog import Catalog, Selector
from salver.servables.servable import Servable
from salver.system.background import on_own_thread

Schema: TypeAlias = dict[str, Any]


def _object(properties: Mapping[str, Schema], required: Iterable[str] = ()) -> Schema:
    return {"type": "object", "properties": properties} | ({"required": [*required]} if required else {})


def _list(items: Schema, size: int = -1) -> Schema:
    return {"type": "array", "items": items} | ({"minItems": size, "maxItems": size} if size >= 0 else {})


def _any_of(schemas: list[Schema]) -> Schema:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


_SHARED = {
    "Bytes": _object({"b64": {"type": "string"}}, ["b64"]),
    "Error": _object({"error": {"type": "string"}}, ["error"]),
}
_RESULTS = {
    CLASSIFY_METHOD: _list(_list(_list({"anyOf": [{"type": "string"}, {"type": "number"}]}, 2))),
    REGRESS_METHOD: _list({"type": "number"}),
}


class OpenApi:
    def __init__(self, catalog: Catalog, settings: ApiSettings) -> None:
        self._catalog, self._needs_token, self._headers = (
            catalog,
            settings.token is not None,
            JSON + cors_headers(settings),
        )

    def access_to(self, request: RestRequest) -> Access:
        return Access.CALLERS

    async def answer(self, request: RestRequest) -> Reply:
        catalog = self._catalog
        servables = [catalog.find(Selector(name)) for name in catalog.names() if catalog.ready(name)]
        return Reply(200, self._headers, await on_own_thread(self._document, servables))

    def _document(self, servables: list[Servable]) -> bytes:
        paths, taken = dict[str, Schema](), set[str]()
        for servable in servables:
            stem = re.sub(r"[^a-z0-9]+", "_", servable.name.lower()).strip("_")  # generators make names from it
            while stem in taken:
                stem += "_too"
            taken.add(stem)
            paths |= dict(_paths(servable, stem))
        components: dict[str, Any] = {"schemas": _SHARED}
        document: Schema = {
            "openapi": "3.1.0",
            "info": {"title": "Salver", "version": version("salver")},
            "paths": paths,
        }
        if self._needs_token:
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return orjson.dumps(document | {"components": components})


def _paths(servable: Servable, stem: str) -> Iterator[tuple[str, Schema]]:
    model, path = servable.model, f"/v1/models/{quote(encodable(servable.name), safe='')}"
    signatures = {name: signature.whole or signature for name, signature in model.signatures.items()}
    yield path, {"get": _operation(f"status_{stem}", {"type": "object"})}
    yield f"{path}/metadata", {"get": _operation(f"metadata_{stem}", {"type": "object"})}
    requests = [_predict_request(name, each, model.traits[name].features) for name, each in signatures.items()]
    if requests:
        replies = [_object(_forms(each.outputs, "predictions", "outputs")) for each in signatures.values()]
        yield f"{path}:predict", {"post": _operation(f"predict_{stem}", _any_of(replies), _any_of(requests))}
    for method, results in _RESULTS.items():
        if names := [name for name, each in signatures.items() if example_method(each) == method]:
            verb, examples = (
                method.rpartition("/")[2],
                [_examples_request(name, model.traits[name].features) for name in names],
            )
            yield (
                f"{path}:{verb}",
                {"post": _operation(f"{verb}_{stem}", _object({"results": results}), _any_of(examples))},
            )


def _operation(identifier: str, reply: Schema, request: Schema | None = None) -> Schema:
    def content(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    responses = {
        "200": {"description": "The answer", **content(reply)},
        "default": {"description": "What went wrong", **content(_reference("Error"))},
    }
    body = {} if request is None else {"requestBody": {"required": True, **content(request)}}
    return {"operationId": identifier, **body, "responses": responses}


def _request(signature: str, members: Mapping[str, Schema], required: Iterable[str] = ()) -> Schema:
    named = ["signature_name"] * (signature != DEFAULT_SIGNATURE)
    return _object({"signature_name": {"type": "string", "enum": [signature]}, **members}, [*named, *required])


def _predict_request(name: str, signature: Signature, features: Mapping[str, FeatureSpec]) -> Schema:
    forms = _forms(signature.inputs, "instances", "inputs")
    if features and len(signature.inputs) == 1:
        forms["instances"] = _list({"anyOf": [_example(features), _reference("Bytes")]})
    return _request(name, forms)


def _examples_request(name: str, features: Mapping[str, FeatureSpec]) -> Schema:
    example = _object(_example(features)["properties"])  # a required feature may be in either place
    return _request(name, {"examples": _list(example), "context": example}, ["examples"])


def _example(features: Mapping[str, FeatureSpec]) -> Schema:
    values = {name: _any_of([_element(spec.dtype), _list(_element(spec.dtype))]) for name, spec in features.items()}
    return _object(values, [name for name, spec in features.items() if spec.required])


def _forms(specs: Mapping[str, TensorSpec], in_rows: str, in_columns: str) -> dict[str, Schema]:
    """A lone tensor goes without its name. Rows need every tensor to have a first dimension."""

    def tensors(skipped: int) -> Schema:
        schemas = {alias: _tensor(spec, skipped) for alias, spec in specs.items()}
        return _object(schemas, [*schemas]) if len(schemas) != 1 else next(iter(schemas.values()))

    has_rows = specs and all(spec.shape != () for spec in specs.values())
    return ({in_rows: _list(tensors(1))} if has_rows else {}) | {in_columns: tensors(0)}


def _tensor(spec: TensorSpec, skipped: int) -> Schema:
    if spec.shape is None:
        return {"description": f"{spec.dtype} values, in lists of any depth"}
    schema = _element(spec.dtype)
    for axis, size in reversed([*enumerate(spec.shape)][skipped:]):
        schema = _list(schema, -1 if spec.layout and axis <= spec.uneven_levels else size)
    return schema


def _element(dtype: str) -> Schema:
    if dtype == "string":
        return {"anyOf": [{"type": "string"}, _reference("Bytes")]}
    return {"type": "boolean" if dtype == "bool" else "integer" if "int" in dtype else "number"}
