"""Writes a RetinaNet training snapshot, a photo, and what keras-retinanet itself detects in that photo.

It runs in a process of its own, without Salver, so that the expected detections owe nothing to the exporter.
"""

import os
import sys

import numpy as np
from PIL import Image


def use_keras_2() -> None:
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tf_keras  # noqa: F401

    legacy = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "tf_keras"}
    sys.modules.update({name.removeprefix("tf_"): module for name, module in legacy.items()})


def main() -> None:
    use_keras_2()
    import keras
    from keras_retinanet import losses, models
    from keras_retinanet.utils.image import preprocess_image, read_image_bgr

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    blocks = Image.fromarray(random.integers(256, size=(4, 5, 3), dtype=np.uint8))
    blocks.resize((160, 128), Image.Resampling.NEAREST).save("photo.png")
    pixels = preprocess_image(read_image_bgr("photo.png"))[np.newaxis]

    model = models.backbone("resnet50").retinanet(num_classes=3)
    # Untrained, the residual blocks blow up; so damp them. Random statistics also show whether they were restored.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.set_weights([array + random.uniform(0, 0.1, array.shape) for array in layer.get_weights()])
            if layer.name.endswith(("conv1", "branch2c")):
                layer.gamma.assign(layer.gamma * 0.1)
    # A new network scores everything 0.01. Spread its logits, so that a few dozen anchors stand out.
    logits = model.get_layer("classification_submodel").get_layer("pyramid_classification")
    kernel, bias = logits.get_weights()
    scores = model(pixels)[1].numpy().astype(np.float64)
    spread = np.quantile(np.log(scores / (1 - scores)) - bias[0], 0.998)
    logits.set_weights([kernel * -bias[0] / spread, bias])
    model.compile(keras.optimizers.Adam(1e-5), {"regression": losses.smooth_l1(), "classification": losses.focal()})
    model.save("snapshot.h5")

    boxes, scores, labels = models.convert_model(model).predict_on_batch(pixels)
    np.savez("expected.npz", pixels=pixels, boxes=boxes, scores=scores, labels=labels)


if __name__ == "__main__":
    main()
