"""Configs in protobuf's text format, and errors that say where one is wrong and how to put it right."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeVar, cast

from google.protobuf import text_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pool import DescriptorPool

from salver.errors import InvalidArgument, clip, listing
from salver.wire.proto.messages import Message

_Config = TypeVar("_Config", bound=Message)
_UNKNOWN_FIELD = re.compile(r'Message type "([\w.]+)" has no field named "(\w+)"')
_UNKNOWN_VALUE = re.compile(r'Enum type "([\w.]+)" has no value named')
_WRAPPED_VALUE = re.compile(r"(\w+)\s*:\s*(-?\d+|true|false)\b")
_STRINGS_AND_COMMENTS = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*""")
_PEM_ADVICE = r"Each PEM text is one string in double quotes, on one line, with \n where its lines break."
# What the parser says, and what usually lies behind it.
_FIXES = {
    "Expected string": "Put the text in straight double quotes.",
    "missing ending quote": "Close the quotes on the same line.",
    "should not have multiple": "Keep one of them.",
    "another member of oneof": "Keep one of them.",
    "integer": "Write a whole number, with no quotes or unit.",
    'Expected ":"': "Write a field as `name: value`.",
    "codec can't": "Save the file as UTF-8, and write each backslash twice.",
}


def parse_config(text: str, message_class: type[_Config], source: str) -> _Config:
    """`source` opens the error. Bytes that were not UTF-8 are surrogates, which do no harm in a comment."""
    root, text = cast(Descriptor, message_class.DESCRIPTOR), re.sub(r"\r\n?", "\n", text)
    try:
        return text_format.Parse(text, message_class(), descriptor_pool=root.file.pool)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        lines = text.split("\n")
        number = min((isinstance(error, text_format.ParseError) and error.GetLine()) or 1, len(lines))
        # The parser quotes the whole line, and then the token that it stopped at.
        reason = re.sub(r"^\d+(:\d+)? : ", "", str(error)).replace(f"'{lines[number - 1]}': ", "")
        problem = _problem(reason, lines[number - 1], text, root)
        raise InvalidArgument(f"{source}, line {number}: {problem}") from None


def _problem(reason: str, line: str, text: str, root: Descriptor) -> str:
    code = _STRINGS_AND_COMMENTS.sub("", text).strip()
    unknown = _UNKNOWN_FIELD.search(reason)
    if "\0" in text:
        return "it is not UTF-8 text. Save it as UTF-8, in protobuf's text format."
    if root.name == "SSLConfig" or "PRIVATE KEY" in text:  # so quote nothing from the file
        guess = _guess(unknown[2], root.fields_by_name) if unknown else ""
        return f"it is not a {root.name}.{guess} The fields are: {listing(root.fields_by_name)}. {_PEM_ADVICE}"
    if code.startswith(("{", "[")):
        return f"it looks like JSON. Write protobuf's text format, as in `{root.fields[0].name} {{ ... }}`."
    if unknown:
        return _unknown_field(root.file.pool.FindMessageTypeByName(unknown[1]), unknown[2])
    return f"{clip(reason, 160).rstrip('.')}. {_fix(reason, line, code, root.file.pool)}".strip()


def _unknown_field(message: Descriptor, name: str) -> str:
    problem = f"{message.name} has no field `{clip(name)}`."
    for field in message.fields:
        if field.message_type and name in field.message_type.fields_by_name:
            return f"{problem} It belongs inside `{field.name} {{ ... }}`."
    fields = f" Its fields are: {listing(message.fields_by_name) or 'none'}. Check the braces above this line, too."
    return problem + (_guess(name, message.fields_by_name) or fields)


def _guess(name: str, names: Iterable[str]) -> str:
    return "".join(f" Did you mean `{match}`?" for match in get_close_matches(name, list(names), n=1, cutoff=0.75))


def _fix(reason: str, line: str, code: str, pool: DescriptorPool) -> str:
    if enum := _UNKNOWN_VALUE.search(reason):
        return f"The values are: {listing(pool.FindEnumTypeByName(enum[1]).values_by_name)}."
    if 'Expected "{"' in reason and (wrapped := _WRAPPED_VALUE.search(line)):
        return f"Write `{wrapped[1]} {{ value: {clip(wrapped[2])} }}`."
    if "${" in line:
        return "Environment variables are not expanded: write the value itself."
    if line.lstrip().startswith(("//", "/*")):
        return "A comment starts with #."
    if fix := next((fix for phrase, fix in _FIXES.items() if phrase in reason), None):
        return fix
    if unclosed := code.count("{") - code.count("}"):
        return "A `{` is never closed." if unclosed > 0 else "There is a `}` too many."
    return "Write a field as `name: value`, and a section as `name { ... }`."
