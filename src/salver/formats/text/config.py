"""What `salver export` decided for a text version."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from salver.errors import DataLoss, Unimplemented
from salver.formats.format import Incomplete
from salver.formats.onnx.outline import whole_outline
from salver.formats.text.format import CONFIG_FILE, NETWORK_FILE, TOKENIZER_FILE
from salver.savedmodel.signatures import DEFAULT_SIGNATURE, Signature
from salver.savedmodel.specs import TensorSpec

_FORMAT = 1
SCORINGS, POOLINGS = ("softmax", "sigmoid", "raw"), ("mean", "cls", "max")


@dataclass(frozen=True, slots=True)
class TextConfig:
    output: str  # of the network
    head: str  # what is done to it: one of SCORINGS or POOLINGS
    width: int  # of a row of scores, or of an embedding
    max_tokens: int
    truncates: bool = False  # or it refuses a longer text
    pad_id: int = 0
    labels: Sequence[str] = ()  # none for an embedding
    normalizes: bool = False
    pads: bool = True  # False for a network in which one text's answer depends on the others, or on padding
    signature: str = DEFAULT_SIGNATURE

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            fields = json.loads((folder / CONFIG_FILE).read_bytes())
            if fields.pop("format") != _FORMAT:
                raise Unimplemented(f"{folder} was exported by a later Salver. Upgrade this one.")
            config = cls(**fields)
            if config.head not in SCORINGS + POOLINGS or len(config.labels) not in (0, config.width):
                raise ValueError
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise DataLoss(f"{folder / CONFIG_FILE} is damaged. Copy or export the version again.") from None
        return config

    def write(self, folder: Path) -> None:
        (folder / CONFIG_FILE).write_text(json.dumps({"format": _FORMAT, **asdict(self)}, indent=1))

    def signatures(self) -> dict[str, Signature]:
        dtypes = {"labels": "string", "scores": "float32"} if self.labels else {"embedding": "float32"}
        outputs = {name: TensorSpec(name, dtype, (-1, self.width)) for name, dtype in dtypes.items()}
        return {self.signature: Signature({"text": TensorSpec("text", "string", (-1,))}, outputs)}


def require_whole(folder: Path) -> None:
    for name in CONFIG_FILE, TOKENIZER_FILE, NETWORK_FILE:
        path = folder / name
        if not path.is_file() or (path.suffix == ".json" and not path.read_bytes().rstrip().endswith(b"}")):
            raise Incomplete(f"{path} is missing or cut short. Copy the whole version.")
    whole_outline(folder / NETWORK_FILE)
