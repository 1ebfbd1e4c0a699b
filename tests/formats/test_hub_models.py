"""Trained models from Hugging Face, against what their own libraries answer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import salver
from tests.support.manual import run_page
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow
PACKAGES = ROOT / "build/huggingface"
TEXTS = ["A wonderful, moving film.", "Dull.", "I would not call it a good film, nor a short one.", "Naïve 😀 text"]
ORIGINAL = """
import json, os, sys
os.environ["USE_HUB_KERNELS"] = "0"
import transformers
print(json.dumps(transformers.pipeline(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))(sys.argv[4:])))
"""


@pytest.fixture(autouse=True)
def packages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")


def converted(name, task, *files, **options):
    """Salver's answers to the texts, and those of transformers' pipeline."""
    for file in "config.json", "tokenizer_config.json", "model.safetensors", *files:  # a mirror may not list folders
        subprocess.run(["hf", "download", name, file, "--local-dir=source"], check=True)
    subprocess.run([sys.executable, "-m", "salver", "export", "source", "m"], check=True)
    printed = subprocess.check_output([sys.executable, "-c", ORIGINAL, task, "source", json.dumps(options), *TEXTS])
    return salver.load("m").predict(TEXTS), json.loads(printed)


def test_distilbert_from_safetensors():
    ours, theirs = converted(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification", "vocab.txt", top_k=None
    )
    for labels, scores, classes in zip(ours["labels"], ours["scores"], theirs, strict=True):
        expected = {each["label"].encode(): each["score"] for each in classes}
        assert dict(zip(labels, scores, strict=True)) == pytest.approx(expected, abs=1e-5)


def test_minilm_from_safetensors():
    files = "tokenizer.json", "modules.json", "sentence_bert_config.json", "1_Pooling/config.json"
    ours, theirs = converted("sentence-transformers/all-MiniLM-L6-v2", "feature-extraction", *files)
    means = np.array([np.mean(tokens, axis=0) for [tokens] in theirs])
    np.testing.assert_allclose(ours["embedding"], means / np.linalg.norm(means, axis=1, keepdims=True), atol=1e-5)


def test_the_manual_on_minilm_in_onnx():
    *_, found, _, reply = run_page("text.md")
    assert "refund" in found
    assert np.linalg.norm(json.loads(reply)["predictions"]) == pytest.approx(1)
