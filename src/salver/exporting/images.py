"""Making an image model take encoded files."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from salver.errors import InvalidArgument
from salver.exporting.endpoints import Endpoint, Tensors, describe
from salver.exporting.options import PIXEL_SCALES, ImageOptions, PixelScale

log = logging.getLogger(__name__)
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True, slots=True)
class _Layout:
    size: tuple[int, int] | None  # None if the model takes any
    channels: int
    channels_first: bool = False


def taking_image_bytes(
    endpoint: Endpoint, options: ImageOptions, chosen_names: Collection[str]
) -> tuple[Endpoint, str]:
    """The wrapped endpoint and the name of its encoded input: `image_bytes`, unless the user chose one."""
    name = _image_input(endpoint)
    spec, alias = endpoint.inputs[name], name if name in chosen_names else "image_bytes"
    layout, scale = _layout(name, spec, options.size), _scale(options.scale or "none", spec)
    if len(scale.mean) not in (1, layout.channels):
        raise InvalidArgument(
            f"--image_scale {options.scale} is for RGB, and the model takes {describe({name: spec})}."
        )
    if options.scale is None:
        log.info("The model is given pixels from 0 to 255. If it was trained on others, pass --image_scale.")

    def decode(data: Any) -> Any:
        image = tf.cast(tf.io.decode_image(data, layout.channels, expand_animations=False), tf.float32)
        image.set_shape([None, None, layout.channels])
        return image if layout.size is None else _resized(image, layout.size, options.resize or "stretch")

    def call(tensors: Tensors) -> Tensors:
        one_image = tf.TensorSpec([*(layout.size or (None, None)), layout.channels])
        images = tf.map_fn(decode, tensors[alias], fn_output_signature=one_image)
        images = ((tf.reverse(images, [-1]) if scale.bgr else images) - scale.mean) / scale.spread
        others = {key: tensor for key, tensor in tensors.items() if key != alias}
        return endpoint.call(others | {name: _as_input(images, layout, spec)})

    others = {key: other for key, other in endpoint.inputs.items() if key != name}
    if alias in others:
        raise InvalidArgument(f"The model already has an input named {alias}. Rename it with --inputs.")
    return replace(endpoint, inputs={alias: tf.TensorSpec([None], tf.string)} | others, call=call), alias


def _image_input(endpoint: Endpoint) -> str:
    numeric = [name for name, spec in endpoint.inputs.items() if spec.dtype.is_floating or spec.dtype.is_integer]
    images = [name for name in numeric if endpoint.inputs[name].shape.rank == 4] or numeric
    if len(images) != 1:
        raise InvalidArgument(
            f"--image_bytes needs one input of pixels, and the model takes {describe(endpoint.inputs)}."
        )
    return images[0]


def _layout(name: str, spec: Any, wanted: tuple[int, int] | None) -> _Layout:
    takes = f"the model takes {describe({name: spec})}"
    match None if spec.shape.rank is None else list(spec.shape)[1:]:
        case None:
            return _Layout(wanted, 3)
        case [height, width, channels] if channels in _CHANNELS:
            layout = _Layout(wanted, channels)
        case [channels, height, width] if channels in _CHANNELS:
            layout = _Layout(wanted, channels, channels_first=True)
        case [height, width]:
            layout = _Layout(wanted, 1)
        case [int(length)] if wanted and length / (wanted[0] * wanted[1]) in _CHANNELS:
            return _Layout(wanted, length // (wanted[0] * wanted[1]))
        case [int()]:
            raise InvalidArgument(
                f"If {takes} as flattened pixels, pass the --image_size HEIGHT,WIDTH that makes them."
            )
        case _:
            raise InvalidArgument(f"--image_bytes needs a batch of images with 1, 3 or 4 channels, and {takes}.")
    if wanted and not tf.TensorShape([height, width]).is_compatible_with(wanted):
        raise InvalidArgument(
            f"--image_size is {wanted[0]},{wanted[1]}, but {takes}. Leave it out, or make them agree."
        )
    if not wanted and (height is None) != (width is None):
        raise InvalidArgument(f"Pass --image_size HEIGHT,WIDTH: {takes}, which fixes only one of them.")
    return replace(layout, size=(height, width)) if height and width else layout


def _scale(name: str, spec: Any) -> PixelScale:
    if name != "none" and not spec.dtype.is_floating:
        raise InvalidArgument(f"--image_scale {name} makes fractions, and the model takes {spec.dtype.name} pixels.")
    return PIXEL_SCALES[name]


def _resized(image: Any, size: tuple[int, int], mode: str) -> Any:
    if mode == "stretch":
        return tf.image.resize(image, size)
    have = tf.cast(tf.shape(image)[:2], tf.float32)
    ratios = tf.constant(size, tf.float32) / have
    if mode == "crop":
        # Cropping first keeps a very thin image from growing huge on its way to the crop.
        kept = _whole(tf.constant(size, tf.float32) / tf.reduce_max(ratios))
        return tf.image.resize(tf.image.resize_with_crop_or_pad(image, kept[0], kept[1]), size)
    return tf.image.resize_with_crop_or_pad(tf.image.resize(image, _whole(have * tf.reduce_min(ratios))), *size)


def _whole(size: Any) -> Any:
    return tf.maximum(tf.cast(tf.round(size), tf.int32), 1)


def _as_input(images: Any, layout: _Layout, spec: Any) -> Any:
    if layout.channels_first:
        images = tf.transpose(images, [0, 3, 1, 2])
    elif spec.shape.rank == 3:
        images = tf.squeeze(images, -1)
    elif spec.shape.rank == 2:
        images = tf.reshape(images, [-1, spec.shape[1]])
    return tf.cast(images if spec.dtype.is_floating else tf.round(images), spec.dtype)
