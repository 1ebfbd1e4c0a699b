"""Object stores, played by moto's server on loopback."""

import json
import logging
import os
import subprocess
import sys
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer

from salver.errors import InvalidArgument, Unknown
from salver.serving.cloud import path_inside
from salver.serving.scratch import scratch_folder
from tests.support.server import Server, eventually, free_port
from tests.support.service import asynchronous, entry, serving, soon
from tests.support.tiny_models import write_scaler

DATA = "variables/variables.data-00000-of-00001"


@pytest.fixture(scope="module")
def endpoint():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def bucket(endpoint, cache, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    account = {
        "gcs_base_url": endpoint,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
    }.items():
        monkeypatch.setenv(name, value)
    return boto3.resource("s3", endpoint_url=endpoint).create_bucket(Bucket=uuid.uuid4().hex, ACL="public-read")


def upload(bucket, folder, prefix, wanted=lambda name: True):
    for name in (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()):
        if wanted(name):
            bucket.put_object(Key=f"{prefix}/{name}", Body=(folder / name).read_bytes(), ACL="public-read")


def copies(cache):
    return list(cache.glob("models/*/*/saved_model.pb"))


def test_a_half_uploaded_version_waits_and_old_copies_are_removed(bucket, cache, tmp_path):
    base = "мои модели/m"
    upload(bucket, write_scaler(tmp_path / "1", 2, assets={"a word+list.txt": "one"}), f"{base}/1")
    for folder in ("", "/1", "/1/variables"):  # as a console makes them
        bucket.put_object(Key=f"{base}{folder}/", Body=b"")
    with Server(f"s3://{bucket.name}/{base}/", "--max_num_load_retries=0") as server:
        upload(bucket, write_scaler(tmp_path / "2", 3), f"{base}/2", lambda name: name != DATA)
        awaited = f"s3://{bucket.name}/{base}/2 is missing variables/variables.data"
        eventually(lambda: awaited in json.dumps(server.http.get("/v1/models/m").json(), ensure_ascii=False))
        assert server.predict("m", instances=[1.0]).json() == {"predictions": [2.0]}
        upload(bucket, tmp_path / "2", f"{base}/2", lambda name: name == DATA)
        eventually(lambda: server.predict("m", instances=[1.0]).json() == {"predictions": [3.0]})
        eventually(lambda: len(copies(cache)) == 1)
    assert not copies(cache)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@asynchronous
async def test_a_base_path_of_versions_and_a_bare_model_both_load(bucket, tmp_path, scheme):
    upload(bucket, write_scaler(tmp_path / "1", 2), "7")
    root = f"{scheme}://{bucket.name}"
    async with serving(entry("m", root), entry("bare", f"{root}/7"), poll_seconds=0) as service:
        assert await service.y(version=7) == await service.y(name="bare", version=1) == 2


@asynchronous
async def test_tensorflow_s_endpoint_variables_are_honoured(bucket, endpoint, tmp_path, monkeypatch):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("S3_ENDPOINT", endpoint.removeprefix("http://"))
    monkeypatch.setenv("S3_USE_HTTPS", "0")
    async with serving() as service:
        await service.reload(entry("m", f"s3://{bucket.name}/m"))
        assert await service.y() == 2


@asynchronous
async def test_a_store_that_goes_away_leaves_the_model_serving(bucket, tmp_path, caplog):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    async with serving(entry("m", f"s3://{bucket.name}/m"), poll_seconds=0.1) as service:
        bucket.objects.delete()
        bucket.delete()
        await soon(lambda: "Could not find base path" in caplog.text)
        assert await service.y() == 2


@asynchronous
async def test_a_cache_that_cannot_be_written_is_named(bucket, cache, tmp_path):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    cache.touch()
    async with serving(load_retries=0, poll_seconds=0) as service:
        with pytest.raises(Unknown, match="SALVER_CACHE_DIR"):
            await service.read_file(entry("m", f"s3://{bucket.name}/m"))


@asynchronous
async def test_a_key_that_leads_out_of_its_folder_fails_the_version(bucket, tmp_path):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    bucket.put_object(Key="m/1/assets/../../../../../outside", Body=b"text")
    async with serving(load_retries=0, poll_seconds=0) as service:
        with pytest.raises(Unknown, match="outside"):
            await service.read_file(entry("m", f"s3://{bucket.name}/m"))
    assert not list(tmp_path.rglob("outside"))


@pytest.mark.parametrize("key", ["../a", "assets/../../a", "/a", "assets//a", "assets/a\0"])
def test_no_key_names_a_file_outside_the_copy(tmp_path, key):
    with pytest.raises(InvalidArgument):
        path_inside(tmp_path, key)


def test_copies_left_by_a_dead_process_are_swept_and_a_live_one_s_are_not(cache):
    mine = scratch_folder()
    code = "import os, salver.serving.scratch as s; print(s.scratch_folder(), flush=True); os._exit(0)"
    first, second = (subprocess.check_output([sys.executable, "-c", code], text=True).strip() for _ in range(2))
    assert sorted(map(str, cache.glob("models/*/*"))) == sorted([str(mine), second]) and first != second
