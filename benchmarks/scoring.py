"""`salver score` beside tf.data and Keras, on a folder of JPEGs through MobileNetV2: `python -m benchmarks.scoring`.

Each side is timed as a whole command. It prints a table of docs/performance.md.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np
import psutil

import salver
from benchmarks import networks, samples

_FEW, _MANY, _KINDS = 1000, 10_000, 200
_PIPELINE = """
import glob, sys
import keras, numpy as np, tensorflow as tf

def pixels(path):
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), channels=3), (224, 224)) / 127.5 - 1

files = tf.data.Dataset.from_tensor_slices(sorted(glob.glob(sys.argv[2] + "/*")))
batches = files.map(pixels, tf.data.AUTOTUNE).batch(32).prefetch(tf.data.AUTOTUNE)
np.save(sys.argv[3], keras.models.load_model(sys.argv[1]).predict(batches, verbose=0))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (model := networks.mobilenet().model).save(folder / "net.keras")
        salver.export(model, folder / "net", image_bytes=True, image_scale="tf")
        keras.backend.clear_session()
        photos = [samples.jpeg(seed)[0] for seed in range(_KINDS)]
        print(
            "| Photos | tf.data and Keras, s | Salver untuned, s | Salver again, s | Ratios | Salver MB |\n"
            + "|---" * 6
            + "|"
        )
        for count in _FEW, _MANY:
            (source := folder / f"photos{count}").mkdir()
            for number in range(count):
                (source / f"{number:06}.jpg").write_bytes(photos[number % _KINDS])
            print(_row(folder, source, count), flush=True)


def _row(folder: Path, source: Path, count: int) -> str:
    import pyarrow.parquet as pq

    theirs, _ = _timed(["-c", _PIPELINE, folder / "net.keras", source, folder / "theirs.npy"], folder)
    score = ["-m", "salver", "score", folder / "net", source, folder / "ours.parquet", "--overwrite"]
    (first, _), (again, megabytes) = (_timed(score, folder / f"cache{count}") for _ in range(2))
    ours = np.array(pq.read_table(folder / "ours.parquet").column(1).to_pylist())
    agreement = np.mean(ours.argmax(1) == np.load(folder / "theirs.npy").argmax(1))
    ratios = f"{theirs / first:.2f} and {theirs / again:.2f} (top class agrees on {agreement:.1%})"
    return f"| {count:,} | {theirs:.1f} | {first:.1f} | {again:.1f} | {ratios} | {megabytes:.0f} |"


def _timed(arguments: list[str | Path], cache: Path) -> tuple[float, float]:
    """Its seconds, and the most megabytes that it had resident."""
    started, peak = time.monotonic(), 0
    environment = os.environ | {"SALVER_CACHE_DIR": str(cache), "TF_CPP_MIN_LOG_LEVEL": "3"}
    with psutil.Popen([sys.executable, *arguments], env=environment, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return time.monotonic() - started, peak / 1e6


if __name__ == "__main__":
    main()
