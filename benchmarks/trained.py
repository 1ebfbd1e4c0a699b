"""The benchmark's trained models. Two are downloaded from Hugging Face, and one is trained here."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks import samples

_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def distilbert(folder: Path) -> None:
    """As `save_pretrained` exports it: token ids and a mask of any length, under two signatures."""
    from transformers import TFAutoModelForSequenceClassification

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    draft = folder.with_name("draft")
    TFAutoModelForSequenceClassification.from_pretrained(name).save_pretrained(draft, saved_model=True)
    (draft / "saved_model" / "1").rename(folder)
    tf.io.gfile.rmtree(draft)


def photos(folder: Path) -> None:
    """Microsoft's ResNet-50 for ImageNet, on JPEG bytes."""
    from transformers import TFAutoModelForImageClassification

    model = TFAutoModelForImageClassification.from_pretrained("microsoft/resnet-50")

    def decode(data: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(tf.io.decode_jpeg(data, channels=3), (224, 224))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="x")])
    def classify(batch: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = (tf.map_fn(decode, batch, fn_output_signature=tf.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_SPREAD
        return {"scores": tf.nn.softmax(model(tf.transpose(pixels, (0, 3, 1, 2)), training=False).logits)}

    tf.saved_model.save(model, str(folder), signatures=classify)


def recommender(folder: Path) -> None:
    """Ranks items for a user, by their names. It is trained on ratings drawn from hidden tastes."""
    sizes = {"user": samples.USERS, "item": samples.ITEMS, "genre": samples.GENRES}
    names = {kind: keras.Input((), dtype="string", name=kind) for kind in sizes}
    vectors = [
        layers.Embedding(size + 1, 32)(layers.StringLookup(vocabulary=samples.names(kind, range(size)))(names[kind]))
        for kind, size in sizes.items()
    ]
    hidden = layers.Concatenate()(vectors)
    for width in 256, 64:
        hidden = layers.Dense(width, activation="relu")(hidden)
    model = keras.Model(names, {"rating": layers.Dense(1)(hidden)})

    random = np.random.default_rng(0)
    users, items = random.integers(samples.USERS, size=200_000), random.integers(samples.ITEMS, size=200_000)
    tastes, traits = random.normal(size=(samples.USERS, 2)), random.normal(size=(samples.GENRES, 2))
    ratings = 3 + (tastes[users] * traits[items % samples.GENRES]).sum(axis=1)
    rows = {kind: tf.constant(values) for kind, values in samples.candidates(users, items).items()}
    model.compile("adam", "mse")
    model.fit(rows, {"rating": ratings}, batch_size=1024, epochs=3, verbose=0)
    model.export(folder, verbose=False)


TRAINED: dict[str, Callable[[Path], None]] = {"distilbert": distilbert, "photos": photos, "recommender": recommender}
