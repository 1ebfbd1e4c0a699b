"""TF2 models made from plain functions."""

import numpy as np
import tensorflow as tf


def save_functions(folder, functions, **tracked):
    """`functions` maps each signature's name to its function and the TensorSpec of each argument."""
    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    signatures = {
        name: tf.function(function, autograph=False).get_concrete_function(*specs)
        for name, (function, *specs) in functions.items()
    }
    tf.saved_model.save(module, str(folder), signatures)
    return folder


def floats(*shape, name="x"):
    return tf.TensorSpec(shape, tf.float32, name)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
