"""Send a photo to a served RetinaNet over gRPC, and draw the boxes that come back."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import salver

# What keras-retinanet trains with, unless told otherwise.
BGR_MEAN = np.array([103.939, 116.779, 123.68], np.float32)
MIN_SIDE, MAX_SIDE = 800, 1333

Detection = tuple[np.ndarray, float, int]  # left, top, right and bottom; the score; the class


def detect(model, photo: Image.Image, min_side: int, threshold: float) -> list[Detection]:
    """Best first, in the photo's own pixels."""
    scale = min(min_side / min(photo.size), MAX_SIDE / max(photo.size))
    resized = photo.resize([max(1, round(side * scale)) for side in photo.size], Image.Resampling.BILINEAR)
    pixels = np.asarray(resized, np.float32)[..., ::-1] - BGR_MEAN
    answer = model.predict({"images": pixels[np.newaxis]}, signature="predict")
    rows = zip(answer["output1"][0], answer["output2"][0], answer["output3"][0], strict=True)
    # The model always answers 300 rows, and fills the unused ones with -1.
    return [(box / scale, float(score), int(label)) for box, score, label in rows if label >= 0 and score >= threshold]


def draw(photo: Image.Image, box: np.ndarray, caption: str, label: int) -> None:
    pen, colour = ImageDraw.Draw(photo), f"hsl({label * 137 % 360}, 90%, 50%)"
    left, top, right, bottom = box.tolist()
    pen.rectangle([min(left, right), min(top, bottom), max(left, right), max(top, bottom)], outline=colour, width=3)
    pen.text((left + 5, top + 4), caption, fill="white", stroke_width=2, stroke_fill="black")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("result", type=Path, help="where to write the photo with its boxes")
    parser.add_argument("--address", default="localhost:8500")
    parser.add_argument("--model", default="retinanet")
    parser.add_argument("--labels", type=Path, help="class names, one a line")
    parser.add_argument("--threshold", type=float, default=0.5, help="the lowest score to draw")
    parser.add_argument("--min_side", type=int, default=MIN_SIDE, help="the shorter side that the model is given")
    args = parser.parse_args()

    names = dict(enumerate(args.labels.read_text("utf-8-sig").splitlines())) if args.labels else {}
    photo = ImageOps.exif_transpose(Image.open(args.photo)).convert("RGB")
    model = salver.Client(args.address).model(args.model)
    for box, score, label in detect(model, photo, args.min_side, args.threshold):
        name = names.get(label, label)
        print(name, f"{score:.3f}", *box.round().astype(int))
        draw(photo, box, f"{name}: {score:.0%}", label)
    photo.save(args.result)


if __name__ == "__main__":
    try:
        main()
    except (salver.SalverError, OSError) as error:
        sys.exit(f"detect.py: {error}")
