"""Writes models/churn_net, a network, and models/churn, the step in front of it. The customers are made up."""

import shutil
from pathlib import Path

import joblib
import keras
import numpy as np
from sklearn.preprocessing import StandardScaler

import salver

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
in_oslo, age = random.integers(2, size=2000), random.uniform(18, 80, 2000)
churned = age + random.normal(0, 5, 2000) < 30 + 10 * in_oslo

scaler = StandardScaler()
x = scaler.fit_transform(np.column_stack([in_oslo, age]))
net = keras.Sequential([keras.Input((2,), name="x"), keras.layers.Dense(1, "sigmoid", name="y")])
net.compile(keras.optimizers.Adam(0.2), "binary_crossentropy")
net.fit(x, churned, batch_size=200, epochs=5, verbose=0)
salver.export(net, "models/churn_net")

step = Path("models/churn/1")
step.mkdir(parents=True)
joblib.dump(scaler, step / "scaler.joblib")
shutil.copy(Path(__file__).with_name("model.py"), step)
