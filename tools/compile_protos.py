"""Compile `src/salver/wire/protos/*.proto` to the descriptor set that ships in the package. Run by `make protos`."""

import sys
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).parent.parent / "src/salver/wire/protos"


def compile_protos(target: Path) -> int:
    sources = sorted(path.name for path in PROTOS.glob("*.proto"))
    includes = [f"-I{PROTOS}", f"-I{files('grpc_tools') / '_proto'}"]
    return protoc.main(["protoc", *includes, "--include_imports", f"--descriptor_set_out={target}", *sources])


if __name__ == "__main__":
    sys.exit(compile_protos(PROTOS / "descriptors.binpb"))
