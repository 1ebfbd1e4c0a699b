"""The ops that a model uses, and the packages that register those which TensorFlow lacks."""

import re
import shlex
from collections.abc import Iterable

from salver.savedmodel.reader import graph_nodes
from salver.wire.proto.messages import MetaGraphDef

# Import name, and a pattern for the start of its ops' names.
_PACKAGES = {
    "tensorflow_text": (
        "TFText|TfText|Sentencepiece|TFSentencepiece|Wordpiece|FastWordpiece|FastBertNormalize|WhitespaceTokenize|"
        "UnicodeScriptTokenize|CaseFoldUTF8|NormalizeUTF8|RegexSplitWithOffsets|SentenceFragments|SplitMergeTokenize|"
        "TokenizerFromLogits|ConstrainedSequence|CoerceToStructurallyValidUTF8|FindSourceOffsets|PhraseTokenize|"
        "PhraseDetokenize|MaxSpanningTree|RougeL"
    ),
    "ydf_tf": "SimpleML",
    "tensorflow_addons": "Addons>",
    "tensorflow_io": "IO>",
    "tensorflow_recommenders_addons": "TFRA>",
    "scann": "Scann>",
}
_EXTRAS = {"tensorflow_text": "salver[tftext]", "ydf_tf": "salver[forests]"}


def ops_used(meta_graph: MetaGraphDef) -> set[str]:
    functions = {function.signature.name for function in meta_graph.graph_def.library.function}
    return {node.op for node in graph_nodes(meta_graph.graph_def)} - functions


def package_for(op: str) -> str | None:
    return next((package for package, pattern in _PACKAGES.items() if re.match(pattern, op)), None)


def installing(packages: Iterable[str]) -> str:
    return shlex.join(["pip", "install", *(_EXTRAS.get(name, name.replace("_", "-")) for name in packages)])
