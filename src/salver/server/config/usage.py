"""The flag table as `--help` and as docs/flags.md."""

from salver.server.config.flags import FLAGS, GROUPS, Flag, Program, Value

_SERVE_HELP = """\
usage: salver serve [PATH] [--flag=value ...]

Serve models over TF Serving's gRPC and REST APIs. PATH is a SavedModel, a base
path of numbered versions, or a folder of those. New versions go live by themselves.

{flags}

TF Serving's flags work too: `salver serve --helpfull` lists them all.

Example:
  salver serve models/digits
  curl localhost:8501/v1/models/digits/metadata"""
_UPSTREAM_HELP = """\
usage: tensorflow_model_server [--flag=value ...]

Salver's server, with TF Serving's flags and defaults.

{flags}

`tensorflow_model_server --helpfull` lists every flag.

Example:
  tensorflow_model_server --model_name=digits --model_base_path=/models/digits --rest_api_port=8501"""
_SHORT_HELP = {
    Program.SALVER: (
        _SERVE_HELP,
        ("model_name", "host", "port", "rest_api_port", "model_config_file", "engine", "workers", "auth_token_file"),
    ),
    Program.UPSTREAM: (
        _UPSTREAM_HELP,
        ("model_name", "model_base_path", "model_config_file", "host", "port", "rest_api_port", "enable_batching"),
    ),
}
_PAGE_HEAD = """\
# Flags

<!-- Generated from src/salver/server/config/flags.py by `python -m salver.server.config.usage > docs/flags.md`. -->

`salver serve` and `tensorflow_model_server` take the same flags. Write `--name=value` or `--name value`. A boolean is
`--name`, `--name=true` or `--name=false`. When a flag is repeated, the last one wins.

`salver serve` refuses an unknown flag. `tensorflow_model_server` prints it and starts, as TF Serving does.

If neither a PATH nor a flag gives a model's location, and `MODEL_NAME` or `MODEL_BASE_PATH` is set, the model is
`$MODEL_BASE_PATH/$MODEL_NAME`. They default to `/models` and `model`, as in TF Serving's image.

A flag marked † is Salver's own.
"""


def short_help(program: Program) -> str:
    text, common = _SHORT_HELP[program]
    return text.format(flags="\n".join(_help_line(FLAGS[name], program) for name in common))


def full_help(program: Program) -> str:
    lines = [f"usage: {program.value}{' [PATH]' if program is Program.SALVER else ''} [--flag=value ...]"]
    for title, flags in GROUPS.items():
        lines += ["", f"{title}:", *(_help_line(flag, program) for flag in flags)]
    example = "--model_name=digits --model_base_path=/models/digits --rest_api_port=8501"
    return "\n".join([*lines, "", "Example:", f"  {program.value} {example}"])


def flags_page() -> str:
    lines = [_PAGE_HEAD]
    for title, flags in GROUPS.items():
        lines += [f"## {title}", "", "| Flag | Default | Meaning |", "|---|---|---|", *map(_table_row, flags), ""]
    return "\n".join(lines)


def _help_line(flag: Flag, program: Program) -> str:
    note = " The default is lower where memory is short." if flag.memory_parts else ""
    return f"  {f'--{flag.name}={_written(flag.default_for(program))}':24}  {flag.help}{note}"


def _table_row(flag: Flag) -> str:
    default = "" if flag.default == "" else f"`{_written(flag.default)}`"
    if flag.serve_default is not None:
        default += f"; `{_written(flag.serve_default)}` in `salver serve`"
    if flag.memory_parts:
        default = f"[From memory](reliability.md#limits-that-follow-memory), up to {default}"
    return f"| `--{flag.name}`{' †' if flag.ours else ''} | {default} | {flag.help} |"


def _written(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value) or '""'


if __name__ == "__main__":
    print(flags_page(), end="")
