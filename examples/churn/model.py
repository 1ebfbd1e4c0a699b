"""Scales a customer's features as training did, and asks the network that is served beside it."""

import joblib
import numpy as np


class Model:
    inputs = {"city": "string[-1]", "age": "float32[-1]"}
    outputs = {"churn": "float32[-1]"}

    def __init__(self, folder, models):
        self.scaler = joblib.load(folder / "scaler.joblib")
        self.net = models["churn_net"]

    def predict(self, inputs):
        x = self.scaler.transform(np.column_stack([inputs["city"] == b"Oslo", inputs["age"]]))
        return {"churn": self.net.predict({"x": x})["y"][:, 0]}
