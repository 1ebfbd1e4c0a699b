import logging

import pytest
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.protobuf import config_pb2

from salver.errors import InvalidArgument
from salver.lifecycle.config_files import read_config
from salver.wire.proto.messages import BatchingParameters, ModelServerConfig, MonitoringConfig
from tests.server.support import Identity, settings_for, write_ssl_config
from tests.support.paths import UPSTREAM, needs_upstream

MODELS = """\
model_config_list: {  # comment
  config {
    name: "цифры",
    base_path: "/my models/digits"
    model_platform: "tensorflow"
    version_labels { key: "stable" value: 1 }
  }
}
"""
PLATFORM = """
platform_configs { key: "tensorflow" value { source_adapter_config {
  [type.googleapis.com/tensorflow.serving.SavedModelBundleSourceAdapterConfig] { legacy_config {
    session_config { graph_options { rewrite_options { remapping: OFF } } gpu_options { visible_device_list: "1" } }
    batching_parameters { max_batch_size { value: 8 } }
    in_graph_batching_parameters { max_batch_size: 4 }
    saved_model_tags: "serve" saved_model_tags: "gpu"
  } }
} } }
"""


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "my.config").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "my.config"

    return write


def test_line_ends_a_byte_order_mark_and_a_legacy_comment_change_nothing(file):
    plain = read_config(file(MODELS), ModelServerConfig)
    assert plain.model_config_list.config[0].name == "цифры"
    assert read_config(file("\ufeff" + MODELS.replace("\n", "\r\n")), ModelServerConfig) == plain
    assert read_config(file(b"# caf\xe9\n" + MODELS.encode()), ModelServerConfig) == plain


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("base_path", "basepath", "line 4: .*Did you mean `base_path`"),
        ('"tensorflow"', "tensorflow", "line 5: .*double quotes"),
        ('"tensorflow"', "“tensorflow”", "line 5: .*double quotes"),
        ('digits"', "digits", "line 4: .*quotes"),
        ('model_platform: "tensorflow"', "model_type: TF", "line 5: .*OTHER, TENSORFLOW"),
        ('model_platform: "tensorflow"', 'name: "again"', "line 5: .*Keep one"),
        ('model_platform: "tensorflow"', "// platform", "line 5: .*comment starts with #"),
        ('model_platform: "tensorflow"', "all {}", "line 5: .*inside `model_version_policy"),
        ("value: 1", "value: ${VERSION}", "line 6: .*not expanded"),
        ("value: 1", "value: 1.5", "line 6: .*whole number"),
        ("  }\n}", "  }", "line 7: .*never closed"),
        ("  }\n}", "  }\n}}", "line 8: .*too many"),
        ("model_config_list:", '{"model_config_list":', "line 1: .*JSON"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_fix(file, old, new, expected):
    with pytest.raises(InvalidArgument, match=rf"Invalid protobuf file: .*my\.config, {expected}"):
        read_config(file(MODELS.replace(old, new)), ModelServerConfig)


def test_a_bare_number_for_a_wrapper(file):
    with pytest.raises(InvalidArgument, match=r"Write `max_batch_size \{ value: 128 \}`"):
        read_config(file("max_batch_size: 128"), BatchingParameters)


@pytest.mark.parametrize("content", [MODELS.encode("utf-16"), MODELS.encode("cp1251")], ids=["utf-16", "cp1251"])
def test_another_encoding_is_named_as_the_cause(file, content):
    with pytest.raises(InvalidArgument, match="as UTF-8"):
        read_config(file(content), ModelServerConfig)


@given(st.integers(0, len(MODELS)), st.integers(0, 12), st.binary(max_size=6))
def test_a_damaged_file_parses_or_is_refused(tmp_path_factory, start, length, junk):
    path, data = tmp_path_factory.getbasetemp() / "damaged.config", MODELS.encode()
    path.write_bytes(data[:start] + junk + data[start + length :])
    try:
        assert read_config(path, ModelServerConfig).DESCRIPTOR.name == "ModelServerConfig"
    except InvalidArgument as error:
        assert str(error).startswith("Invalid protobuf file") and str(error).isprintable()


@needs_upstream
def test_tf_servings_own_samples():
    assert len(read_config(UPSTREAM / "configs/good_model_config.txt", ModelServerConfig).model_config_list.config) == 2
    assert read_config(UPSTREAM / "configs/batching_config.txt", BatchingParameters).max_batch_size.value == 128
    assert read_config(UPSTREAM / "configs/monitoring_config.txt", MonitoringConfig).prometheus_config.enable
    with pytest.raises(InvalidArgument, match="Invalid protobuf file"):
        read_config(UPSTREAM / "configs/bad_model_config.txt", ModelServerConfig)


@pytest.mark.parametrize(
    ("text", "path"),
    [("enable: true", "/monitoring/prometheus/metrics"), ('enable: true path: "/m"', "/m"), ("", None)],
)
def test_monitoring(file, text, path):
    flag = f"--monitoring_config_file={file(f'prometheus_config {{ {text} }}')}"
    assert settings_for(flag, "--rest_api_port=8501").api.metrics_path == path


def test_a_session_config_reaches_tensorflow_whole(file):
    text = """intra_op_parallelism_threads: 3 device_count { key: "GPU" value: 1 }
        experimental { use_numa_affinity: true }
        gpu_options { per_process_gpu_memory_fraction: 0.5 experimental { virtual_devices { memory_limit_mb: 64 } } }"""
    engines = settings_for(f"--tensorflow_session_config_file={file(text)}").serving.engines
    config = config_pb2.ConfigProto.FromString(engines.config_proto())
    assert (config.intra_op_parallelism_threads, config.gpu_options.per_process_gpu_memory_fraction) == (3, 0.5)
    assert config.gpu_options.experimental.virtual_devices[0].memory_limit_mb == [64]
    assert config.experimental.use_numa_affinity and config.device_count == {"GPU": 1}


def test_a_platform_config_replaces_the_flags(file, caplog):
    with caplog.at_level(logging.WARNING, "salver"):
        serving = settings_for(f"--platform_config_file={file(PLATFORM)}", "--prefer_tflite_model").serving
    assert (serving.engines.tags, serving.engines.prefer_tflite, serving.warm_up) == (("serve", "gpu"), False, False)
    assert BatchingParameters.FromString(serving.batching).max_batch_size.value == 8
    config = config_pb2.ConfigProto.FromString(serving.engines.config_proto())
    assert config.gpu_options.visible_device_list == "1" and config.graph_options.rewrite_options.remapping
    assert "ignored: --prefer_tflite_model, in_graph_batching_parameters." in caplog.text
    with pytest.raises(InvalidArgument, match='with the key "tensorflow"'):
        settings_for(f"--platform_config_file={file(PLATFORM.replace('key: ', 'key: ' + repr('other')))}")


@pytest.mark.parametrize("flag", ["ssl_config_file", "model_config_file"])
@pytest.mark.parametrize("form", ['server_key: "{}"', "{}", "server_key: {}", 'serverkey: "{}"', 'client_verify: "{}"'])
@pytest.mark.parametrize("line_end", ["\n", r"\n"])
def test_a_private_key_is_never_echoed(file, flag, form, line_end):
    key = Identity("server").key.decode()
    with pytest.raises(InvalidArgument) as refusal:
        settings_for(f"--{flag}={file(form.format(key.replace(chr(10), line_end)))}")
    assert not any(line[:12] in str(refusal.value) for line in key.splitlines()[1:-1])


def test_a_bad_ssl_config_says_what_is_wrong(tmp_path):
    server, other = Identity("server"), Identity("other")
    passphrase = serialization.BestAvailableEncryption(b"dummy")
    locked = server.private.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, passphrase)
    for phrase, parts in {
        "server_key must hold the PEM text itself": (b"server.key", server.certificate),
        "custom_ca must hold": (server.key, server.certificate, b""),
        "is not the key of": (other.key, server.certificate),
        "has a passphrase": (locked, server.certificate),
        "cannot be read": (server.key[:80], server.certificate),
    }.items():
        with pytest.raises(InvalidArgument, match=phrase):
            settings_for(f"--ssl_config_file={write_ssl_config(tmp_path / 'ssl', *parts)}")
