"""Users' bytes as text. It is UTF-8, with or without the byte-order mark that Windows puts first."""

from salver.errors import InvalidArgument

ENCODING = "utf-8-sig"


def as_text(content: bytes, errors: str = "surrogateescape") -> str:
    """By default a stray byte is kept as a surrogate, so that one in a comment does no harm."""
    return content.decode(ENCODING, errors)


def checked_text(content: bytes, source: object) -> str:
    """For a file that is all data, such as labels. `source` opens the error."""
    text = as_text(content, "replace")
    if "\ufffd" in text or "\0" in text:
        raise InvalidArgument(f"{source} is not UTF-8 text. Save it as UTF-8.")
    return text
