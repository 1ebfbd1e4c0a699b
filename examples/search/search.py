"""Finds the answer nearest in meaning to a question: python search.py BASE_PATH QUESTION"""

import sys

import salver

ANSWERS = [
    "Parcels arrive within three working days.",
    "You can send an item back within a month, for a full refund.",
    "To choose a new password, follow the link on the sign-in page.",
]

base_path, question = sys.argv[1:]
with salver.load(base_path) as model:
    asked, *answers = model.predict({"text": [question, *ANSWERS]})["embedding"]
print(max(zip((asked @ answer for answer in answers), ANSWERS, strict=True))[1])
