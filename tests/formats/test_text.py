import asyncio
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salver
from salver.errors import InvalidArgument, SalverError
from salver.formats.text.tokens import runs_of
from salver.wire.dtypes import string_array
from tests.support.onnx_models import MAX_TOKENS, WORDS, vectors_of, write_hub_folder
from tests.support.service import asynchronous, entry, serving

TEXTS = ["good", "the film was not good", "", "bad film"]


def exported(source, **options):
    return salver.load(salver.export(source, source.with_name("m"), **options))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def add_modules(folder, pooling, *kinds):
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in ("Pooling", *kinds)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))
    return folder


@pytest.mark.parametrize(
    ("problem", "head"),
    [(None, softmax), ("multi_label_classification", lambda x: 1 / (1 + np.exp(-x))), ("regression", lambda x: x)],
)
@pytest.mark.parametrize("masks", [True, False])
def test_a_classifier_scores_each_text_as_if_alone(tmp_path, problem, head, masks):
    source = write_hub_folder(tmp_path / "source", classifier=True, masks=masks, problem_type=problem)
    outputs = exported(source).predict([text.upper() for text in TEXTS])
    assert outputs["labels"].tolist() == [[b"no", b"yes"]] * len(TEXTS)
    np.testing.assert_allclose(outputs["scores"], [head(vectors_of(text)[:, :2].sum(0)) for text in TEXTS], atol=1e-6)
    assert json.loads((tmp_path / "m/1/text_model.json").read_text())["pads"] == masks


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda each: each.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda each: each[0]),
        ({"pooling_mode": "max"}, lambda each: each.max(0)),
    ],
)
def test_an_embedding_is_pooled_as_the_folder_says(tmp_path, pooling, pool):
    model = exported(add_modules(write_hub_folder(tmp_path / "source"), pooling, "Normalize"))
    expected = np.array([pool(vectors_of(text)) for text in TEXTS])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict(TEXTS)["embedding"], expected, atol=1e-6)


def test_a_long_text_is_refused_unless_the_user_chose_to_cut_it(tmp_path):
    source, fits = write_hub_folder(tmp_path / "source"), "good " * (MAX_TOKENS - 2)
    refusing, cutting = exported(source), exported(source, long_text="truncate")
    with pytest.raises(InvalidArgument, match=f"Text 1 has 17 tokens, and the model takes {MAX_TOKENS}"):
        refusing.predict([fits, f"{fits} bad"])
    np.testing.assert_array_equal(cutting.predict([f"{fits} bad"])["embedding"], refusing.predict([fits])["embedding"])
    for text, reason in (b"\xff", "not UTF-8"), (b"a" * (2**20 + 1), "over the limit"):
        with pytest.raises(InvalidArgument, match=reason):
            cutting.predict([text])


def test_a_vocabulary_serves_as_the_tokenizer(tmp_path):
    source = write_hub_folder(tmp_path / "source")
    (source / "tokenizer.json").unlink()
    (source / "vocab.txt").write_text("\n".join(WORDS))
    np.testing.assert_allclose(exported(source).predict(["Bad"])["embedding"], [vectors_of("bad").mean(0)], atol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "tokenizer .* cannot be read"),
        (lambda folder: (folder / "config.json").write_text("[]"), "Check its JSON files"),
        (lambda folder: (folder / "onnx/model.onnx").rename(folder / "onnx/q8.onnx"), "q8.onnx, rename it"),
        (lambda folder: add_modules(folder, {"pooling_mode": "mean"}, "Dense"), "has a Dense module"),
        (lambda folder: add_modules(folder, {"pooling_mode_lasttoken": True}), "pools by pooling_mode_lasttoken"),
        (lambda folder: (folder / "config.json").write_text('{"architectures": ["GPT2LMHeadModel"]}'), "holds a GPT2"),
    ],
)
def test_a_folder_that_cannot_be_served_truly_is_refused(tmp_path, spoil, message):
    spoil(source := write_hub_folder(tmp_path / "source"))
    with pytest.raises(SalverError, match=message):
        exported(source)
    assert not (tmp_path / "m").exists()


@asynchronous
async def test_waiting_requests_share_a_run_and_a_bad_one_fails_alone(tmp_path):
    salver.export(write_hub_folder(tmp_path / "source"), tmp_path / "m")
    texts = [*TEXTS * 10, "bad " * 40]
    async with serving(entry("m", tmp_path / "m")) as service:
        for _ in range(2):  # a size is merged only once it has been timed
            calls = (service.predict({"text": string_array([text.encode()])}) for text in texts)
            *answers, failure = await asyncio.gather(*calls, return_exceptions=True)
        assert service.metrics.graph_runs.series[()][0] < 2 * len(answers)
    assert isinstance(failure, InvalidArgument) and "Text 0 has 42 tokens" in str(failure)
    for text, answer in zip(texts, answers, strict=False):
        np.testing.assert_allclose(answer["embedding"], [vectors_of(text).mean(0)], atol=1e-6)


@given(st.lists(st.integers(1, 600), max_size=80))
def test_each_text_is_in_one_run_with_little_padding(lengths):
    runs = list(runs_of(lengths))
    assert sorted(row for run in runs for row in run) == list(range(len(lengths)))
    for sizes in ([lengths[row] for row in run] for run in runs):
        assert max(sizes) - min(sizes) <= 12 and max(sizes) * len(sizes) <= 4096
