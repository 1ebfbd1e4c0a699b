"""Tiny ONNX networks, and Hugging Face folders around them."""

import json

import numpy as np
import onnx
import tokenizers
from onnx import numpy_helper, parser

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "the", "was", "not", "word", "."]
VECTORS = np.random.default_rng(0).standard_normal((len(WORDS), 4), np.float32)
MAX_TOKENS = 16
_TOKENS = "int64[N,T] input_ids, int64[N,T] attention_mask"


def write_onnx(path, graph, external=False, **weights):
    """`graph` is in ONNX's own text syntax."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 3]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return path


def write_onnx_scaler(folder, factor, external=False):
    graph = "scale (float[N] x) => (float[N] y) { y = Mul(x, factor) }"
    return write_onnx(folder / "model.onnx", graph, external, factor=np.array(factor, np.float32)).parent


def write_hub_folder(folder, classifier=False, masks=True, factor=1, **config):
    """Each token's vector is its word's. A classifier's logits are the sum of their first two numbers."""
    folder.mkdir(parents=True)
    tokenizer = tokenizers.BertWordPieceTokenizer({word: index for index, word in enumerate(WORDS)})
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"architectures": ["BertModel"], "max_position_embeddings": MAX_TOKENS} | config
    if classifier:
        config |= {"architectures": ["BertForSequenceClassification"], "id2label": {"1": "yes", "0": "no"}}
        graph = f"""net ({_TOKENS}) => (float[N,2] logits) {{
            all = Gather(vectors, input_ids)  mask = Cast<to=1>(attention_mask)  column = Unsqueeze(mask, last)
            kept = Mul(all, column)  logits = ReduceSum<keepdims=0>({"kept" if masks else "all"}, tokens) }}"""
        weights = {"vectors": factor * VECTORS[:, :2], "last": np.int64([2]), "tokens": np.int64([1])}
    else:
        graph = f"""net ({_TOKENS}) => (float[N,T,4] last_hidden_state) {{
            last_hidden_state = Gather(vectors, input_ids) }}"""
        weights = {"vectors": factor * VECTORS}
    write_onnx(folder / "onnx/model.onnx", graph, **weights)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def vectors_of(text):
    return VECTORS[[WORDS.index(word) for word in ("[CLS]", *text.split(), "[SEP]")]]
