"""The three ways in which a signature can state a ragged or a sparse tensor, each read as one spec with parts.

TensorFlow states an output, or a TF1 input, by its tensors. `salver export` writes plain tensors named NAME.values and
so on, which TF Serving can serve too. TF2's inputs are plain tensors that only `groups.py` can put together.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice, takewhile

from salver.savedmodel.specs import RAGGED, SPARSE, Part, TensorSpec, shape_of
from salver.wire.proto.messages import TensorInfo, TensorShapeProto, TypeSpecProto

SPARSE_ROLES = ("indices", "values", "dense_shape")
_CLASSES = {RAGGED: TypeSpecProto.RAGGED_TENSOR_SPEC, SPARSE: TypeSpecProto.SPARSE_TENSOR_SPEC}
_LAYOUTS = {number: layout for layout, number in _CLASSES.items()}


def roles(layout: str) -> Iterator[str]:
    """In TensorFlow's order. A ragged tensor has as many as it needs."""
    if layout != RAGGED:
        yield from SPARSE_ROLES if layout else [""]
        return
    yield from ("values", "row_splits")
    yield from (f"row_splits_{level}" for level in count(1))


def layout_of(type_spec: TypeSpecProto) -> tuple[str, tuple[int, ...] | None, int]:
    """Its layout, its shape and how many parts it has. Raises LookupError for any other kind of type."""
    layout, state = _LAYOUTS[type_spec.type_spec_class], type_spec.type_state.tuple_value.values
    return layout, shape_of(state[0].tensor_shape_value), 3 if layout == SPARSE else 1 + state[2].int64_value


def grouped_info(layout: str, aliases: Sequence[str], shape: tuple[int, ...] | None) -> TensorInfo:
    if not layout:
        return TensorInfo(name=aliases[0])
    composite = {"type_spec": {"type_spec_class": _CLASSES[layout]}, "components": [{"name": each} for each in aliases]}
    stated = TensorShapeProto(unknown_rank=shape is None, dim=[{"size": size} for size in shape or ()])
    return TensorInfo(composite_tensor=composite, tensor_shape=stated)


def specs_of(infos: Mapping[str, TensorInfo], groups: Mapping[str, TensorInfo]) -> dict[str, TensorSpec]:
    specs = {alias: _stated(alias, info) for alias, info in infos.items()}
    wholes = {}
    for name, info in groups.items():
        aliases = [each.name for each in info.composite_tensor.components] or [info.name]
        layout = _LAYOUTS.get(info.composite_tensor.type_spec.type_spec_class, "")
        if aliases != [name] and specs.keys() >= {*aliases}:
            wholes[name] = _whole(layout, {alias: specs.pop(alias) for alias in aliases}, shape_of(info.tensor_shape))
    return by_their_names(specs | wholes)


def by_their_names(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """Puts together the parts that are named NAME.values and so on."""
    grouped = dict(specs)
    for name in [alias.removesuffix(".values") for alias in specs if alias.endswith(".values")]:
        for layout, least in (RAGGED, 2), (SPARSE, 3):
            aliases = [*takewhile(grouped.__contains__, (f"{name}.{role}" for role in roles(layout)))]
            if len(aliases) >= least and name not in grouped:
                grouped[name] = _whole(layout, {alias: grouped.pop(alias) for alias in aliases}, None)
    return dict(sorted(grouped.items()))


def _stated(name: str, info: TensorInfo) -> TensorSpec:
    spec, composite = TensorSpec.from_proto(info), info.composite_tensor
    if info.HasField("coo_sparse"):
        sparse, rank = info.coo_sparse, -1 if spec.shape is None else len(spec.shape)
        layout, shape, parts = SPARSE, spec.shape, [
            TensorSpec(sparse.indices_tensor_name, "int64", (-1, rank)),
            replace(spec, name=sparse.values_tensor_name, shape=(-1,)),
            TensorSpec(sparse.dense_shape_tensor_name, "int64", (rank,)),
        ]  # fmt: skip
    else:
        try:
            layout, shape, expected = layout_of(composite.type_spec)
        except LookupError:
            return spec
        if len(parts := [*map(TensorSpec.from_proto, composite.components)]) != expected:
            return spec
    aliases = (f"{name}.{role}" for role in islice(roles(layout), len(parts)))
    return _whole(layout, dict(zip(aliases, parts, strict=True)), shape)


def _whole(layout: str, specs: Mapping[str, TensorSpec], shape: tuple[int, ...] | None) -> TensorSpec:
    parts = tuple(Part(role, *each) for role, each in zip(roles(layout), specs.items(), strict=False))
    values = parts[layout == SPARSE].spec
    if not layout:
        return replace(values, parts=parts)
    if shape is None and layout == SPARSE:
        [rank, *_] = parts[2].spec.shape or [-1]
        shape = (-1,) * rank if 0 < rank <= 32 else None
    elif shape is None and values.shape:
        shape = (-1,) * len(parts) + values.shape[1:]
    return TensorSpec("", values.dtype, shape, layout, parts)
