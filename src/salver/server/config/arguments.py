"""A command line, read by TensorFlow's rules: `--name=value`, bare booleans, and the last use of a flag wins."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from salver.errors import InvalidArgument, clip
from salver.server.config.flags import FLAGS, REMOVED, Flag, Program, Value

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_NOT_A_MODELS_VERSION = "It prints Salver's version. To serve one version of a model, give its folder as the path."


@dataclass(slots=True)
class Arguments:
    program: Program
    given: dict[str, Value] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)  # whatever is not a known flag, in order
    after_dashes: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name, FLAGS[name].default_for(self.program))


def parse_arguments(argv: Sequence[str], program: Program) -> Arguments:
    """Raises InvalidArgument for a bad value. What to do about unknown words is the caller's choice."""
    arguments, words = Arguments(program), deque(argv)
    while words:
        word = words.popleft()
        name, equals, text = word.partition("=")
        flag = FLAGS.get(name[2:]) if name.startswith("--") else None
        if word == "--":
            arguments.after_dashes = list(words)
            break
        if flag is None:
            arguments.others.append(word)
        elif equals:
            _set(arguments.given, flag, text)
        elif isinstance(flag.default, bool):
            arguments.given[flag.name] = True
        elif words and not words[0].startswith("--"):
            _set(arguments.given, flag, words.popleft())
        else:
            arguments.others.append(word)
    return arguments


def read_keywords(keywords: Mapping[str, Any], refused: Mapping[str, str], where: str) -> tuple[Arguments, str | None]:
    """The flags of `salver serve` and its `path`, given by name. `refused` says why a flag does not apply `where`."""
    words, refused = [], {"version": _NOT_A_MODELS_VERSION, **refused}
    for name, value in keywords.items():
        if name in refused:
            raise InvalidArgument(f"`{name}` does not apply {where}. {refused[name]}")
        if name != "path":
            words.append(_word(str(name), value))
    path = keywords.get("path")
    if path is not None and not isinstance(path, str | os.PathLike):
        raise InvalidArgument("`path` is one folder or URI. To serve several models, give the folder that holds them.")
    return parse_arguments(words, Program.SALVER), None if path is None else os.fsdecode(path)


def _word(name: str, value: Any) -> str:
    if name not in FLAGS:
        advice = advice_for(name).replace("--", "") or " Use `path`, or a flag that `salver serve --helpfull` lists."
        raise InvalidArgument(f"The application has no argument `{clip(name)}`.{advice}")
    if value is None or isinstance(value, Mapping):
        raise InvalidArgument(f"`{name}` needs a value: text, a number, true or false.")
    return f"--{name}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def advice_for(word: str) -> str:
    """What was probably meant by a word that is not a flag. Empty, or a sentence after a space."""
    name = word.partition("=")[0].lstrip("-").replace("-", "_")
    if name in REMOVED:
        return f" {REMOVED[name]}"
    if word == f"--{name}" and name in FLAGS:
        return f" It needs a value: --{name}=VALUE."
    negated = FLAGS.get(name.removeprefix("no").lstrip("_"))
    if name.startswith("no") and negated and isinstance(negated.default, bool):
        return f" Did you mean --{negated.name}=false?"
    return "".join(f" Did you mean --{match}?" for match in get_close_matches(name, FLAGS, n=1))


def _set(given: dict[str, Value], flag: Flag, text: str) -> None:
    value = _value(flag, text)
    if value is None:
        raise InvalidArgument(f"Couldn't interpret value '{clip(text)}' for flag --{flag.name}: {_expected(flag)}.")
    given[flag.name] = f"{given[flag.name]},{value}" if flag.repeats and flag.name in given else value


def _value(flag: Flag, text: str) -> Value | None:
    if isinstance(flag.default, bool):
        return _BOOLEANS.get(text.lower())
    if isinstance(flag.default, str):
        return text if text in flag.choices or not flag.choices else None
    if text.lower() in flag.words:
        return text.lower()
    try:
        number = type(flag.default)(text)
    except ValueError:
        return None
    return number if flag.limits[0] <= number <= flag.limits[1] else None


def _expected(flag: Flag) -> str:
    if flag.choices or isinstance(flag.default, bool):
        return f"give {' or '.join(flag.choices or ('true', 'false'))}"
    kind, (least, most) = "a whole number" if isinstance(flag.default, int) else "a number", flag.limits
    return " or ".join([f"give {kind}" if most >= 2**32 else f"give {kind} from {least} to {most}", *flag.words])
