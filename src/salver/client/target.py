"""Which model, and which of its versions, a call is for."""

from dataclasses import dataclass
from urllib.parse import quote

from salver.errors import InvalidArgument, clip


@dataclass(frozen=True, slots=True)
class Target:
    """With neither a version nor a label, it is the latest version."""

    name: str
    version: int | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text.isprintable() for text in (self.name, self.label or "")):
            raise InvalidArgument(f"A model's name and label are printable text, unlike {clip(repr(self))}.")
        if self.version is not None and self.label is not None:
            raise InvalidArgument("Pass a version or a label, not both.")
        if self.version is not None and not (hasattr(self.version, "__index__") and 0 <= self.version < 2**63):
            raise InvalidArgument(f"A version is a whole number from 0, not {self.version!r}. Names go in `label`.")

    @property
    def rest_path(self) -> str:
        if not self.name:
            raise InvalidArgument("Name the model: over REST its name is part of the URL.")
        path = f"/v1/models/{_segment(self.name)}"
        if self.version is not None:
            return f"{path}/versions/{self.version}"
        return path if self.label is None else f"{path}/labels/{_segment(self.label)}"


def _segment(name: str) -> str:
    # HTTP clients resolve a bare "." or "..".
    return quote(name, safe="") if name.strip(".") else name.replace(".", "%2E")
