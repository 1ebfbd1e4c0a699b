"""The builder that turns a keras-retinanet training snapshot into a detector."""

# Keras 2 wrote the snapshot, so under `salver export` this is Keras 2, here and inside keras-retinanet.
import keras
from keras_retinanet import models


def detector(path: str) -> keras.Model:
    """Images to boxes, scores and labels, after non-maximum suppression."""
    # The network must come from the file: building a new one and loading the weights gives other detections.
    layers = models.backbone("resnet50").custom_objects  # the same for every depth of ResNet
    trained = keras.models.load_model(path, custom_objects=layers, compile=False)
    return models.convert_model(trained)
