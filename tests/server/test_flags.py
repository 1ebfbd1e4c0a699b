import logging

import pytest

from salver.cli.main import main as salver
from salver.cli.model_server import main as model_server
from salver.errors import SalverError
from salver.server.config.arguments import parse_arguments
from salver.server.config.flags import FLAGS, GROUPS, NO_EFFECT, Program
from salver.server.config.usage import flags_page
from salver.system.cpu import usable_cpus
from salver.transport import ALL_INTERFACES
from salver.wire.proto.messages import ConfigProto
from tests.server.support import settings_for
from tests.support.paths import ROOT

UPSTREAM_FLAGS = """
    port grpc_socket_path grpc_channel_arguments grpc_max_threads enable_grpc_healthcheck_service ssl_config_file
    use_alts_credentials rest_api_port rest_api_num_threads rest_api_timeout_in_ms rest_api_enable_cors_support
    model_name model_base_path model_config_file model_config_file_poll_wait_seconds
    allow_version_labels_for_unavailable_models file_system_poll_wait_seconds max_num_load_retries
    load_retry_interval_micros num_load_threads num_unload_threads flush_filesystem_caches saved_model_tags
    enable_signature_method_name_check enable_serialization_as_tensor_content enable_model_warmup
    num_request_iterations_for_warmup enable_batching batching_parameters_file enable_per_model_batching_parameters
    monitoring_config_file tensorflow_intra_op_parallelism tensorflow_inter_op_parallelism
    tensorflow_session_parallelism tensorflow_session_config_file per_process_gpu_memory_fraction platform_config_file
    prefer_tflite_model num_tflite_pools num_tflite_interpreters_per_pool xla_cpu_compilation_enabled
    xla_gpu_compilation_enabled mixed_precision remove_unused_fields_from_bundle_metagraph enable_profiler
    thread_pool_factory_config_file skip_initialize_tpu version
"""


def test_the_table_has_every_flag_of_tf_serving():
    assert {name for name, flag in FLAGS.items() if not flag.ours} == set(UPSTREAM_FLAGS.split())


def test_the_reference_page_is_current():
    assert (ROOT / "docs/flags.md").read_text("utf-8") == flags_page()


@pytest.mark.parametrize(
    ("argv", "given", "others"),
    [
        ("--port=1 --port=2", {"port": 2}, []),
        ("--port 9000", {"port": 9000}, []),
        ("--port --enable_batching", {"enable_batching": True}, ["--port"]),
        ("--enable_batching=FALSE --access_log=1", {"enable_batching": False, "access_log": True}, []),
        ("--enable_batching false", {"enable_batching": True}, ["false"]),
        ("--noenable_batching -port=1", {}, ["--noenable_batching", "-port=1"]),
        ("-- --port=1", {}, []),
        ("--model_name=a=b --model_config_file=", {"model_name": "a=b", "model_config_file": ""}, []),
        ("--load_ops=a,b --load_ops c", {"load_ops": "a,b,c"}, []),
    ],
)
def test_syntax(argv, given, others):
    arguments = parse_arguments(argv.split(), Program.UPSTREAM)
    assert (arguments.given, arguments.others) == (given, others)


@pytest.mark.parametrize(
    "word", ["--help", "--port=x", "--port=", "--port=70000", "--enable_batching=yes", "--engine=onnx", "--workers=0"]
)
def test_upstream_prints_its_usage_and_exits_255(word, capsys):
    assert model_server(["--host=127.0.0.1", word]) == 255
    assert "--model_base_path=" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("--auth_tokenfile=secret", "unknown argument --auth_tokenfile. Did you mean --auth_token_file?"),
        ("--rest-api-port=1", "Did you mean --rest_api_port?"),
        ("--nomerge_requests", "Did you mean --merge_requests=false?"),
        ("--port", "It needs a value"),
        ("--port=eighty", "from 0 to 65535"),
        ("--grpc_transport=grpcio", "Leave it out: there is one gRPC server"),
        ("another", "give one PATH"),
    ],
)
def test_salver_serve_refuses_with_advice(word, advice, capsys):
    assert salver(["serve", "models", word]) == 2
    assert advice in capsys.readouterr().err


@pytest.mark.parametrize(
    ("main", "words", "name", "status"),
    [(salver, ["serve"], "salver serve", 0), (model_server, ["--host=127.0.0.1"], "tensorflow_model_server", 255)],
)
def test_the_help_is_short_and_has_an_example_and_the_full_one_has_every_flag(main, words, name, status, capsys):
    assert main([*words, "--help"]) == status
    text = capsys.readouterr().out
    assert f"Example:\n  {name}" in text and len(text.splitlines()) < 25
    assert main([*words, "--helpfull"]) == status
    text = capsys.readouterr().out
    assert [flag for flag in FLAGS if f"--{flag}=" not in text] == []


def test_the_two_commands_differ_only_in_what_they_expose():
    upstream, ours = settings_for(), settings_for(program=Program.SALVER)
    assert (upstream.network.host, upstream.network.grpc_port, upstream.network.rest_port) == (ALL_INTERFACES, 8500, 0)
    assert (ours.network.host, ours.network.grpc_port, ours.network.rest_port) == ("127.0.0.1", 8500, 8501)
    assert (upstream.api.metrics_path, upstream.api.grpc_health) == (None, False)
    assert (ours.api.metrics_path, ours.api.grpc_health) == ("/monitoring/prometheus/metrics", True)
    assert (ours.serving.poll_seconds, ours.serving.load_retries, ours.serving.load_retry_seconds) == (1, 5, 60)
    assert upstream.serving == ours.serving


@pytest.mark.parametrize(
    ("flag", "setting", "value"),
    [
        ("--saved_model_tags=serve,gpu", "serving.engines.tags", ("serve", "gpu")),
        ("--engine=tensorflow", "serving.engines.engine", "tensorflow"),
        ("--load_ops=a.so,tensorflow_text", "serving.engines.op_libraries", ("a.so", "tensorflow_text")),
        ("--tensorflow_session_parallelism=3", "serving.engines.inter_op_threads", 3),
        ("--tensorflow_intra_op_parallelism=5", "serving.engines.threads", 5),
        ("--prefer_tflite_model", "serving.engines.prefer_tflite", True),
        ("--num_tflite_pools=3", "serving.engines.tflite_interpreters", 3),
        ("--workers=2", "serving.engines.threads", max(1, usable_cpus() // 2)),
        ("--merge_requests=false", "serving.merge_requests", False),
        ("--max_waiting_requests=7", "serving.max_waiting_requests", 7),
        ("--file_system_poll_wait_seconds=-1", "serving.poll_seconds", 0),
        ("--max_num_load_retries=0", "serving.load_retries", 0),
        ("--load_retry_interval_micros=500000", "serving.load_retry_seconds", 0.5),
        ("--allow_version_labels_for_unavailable_models", "serving.labels_may_be_unavailable", True),
        ("--enable_signature_method_name_check", "serving.check_method_names", True),
        ("--enable_model_warmup=false", "serving.warm_up", False),
        ("--num_request_iterations_for_warmup=4", "serving.warm_up_iterations", 4),
        ("--enable_batching", "serving.batching", b""),
        ("--enable_per_model_batching_parameters", "serving.per_model_batching", True),
        ("--enable_serialization_as_tensor_content", "api.reply_with_tensor_content", True),
        ("--rest_api_timeout_in_ms=0", "api.rest_timeout", None),
        ("--grpc_channel_arguments=grpc.max_concurrent_streams = 7,", "network.channel.max_streams", 7),
        ("--grpc_channel_arguments=grpc.max_connection_age_ms=2147483647", "network.channel.max_age_ms", None),
        ("--grpc_channel_arguments=grpc.max_send_message_length=-1", "api.grpc_send_bytes", None),
    ],
)
def test_a_flag_reaches_its_setting(flag, setting, value):
    found = settings_for(flag)
    for name in setting.split("."):
        found = getattr(found, name)
    assert found == value


def test_gpu_memory_grows_on_demand_unless_a_share_is_set():
    def gpu_options(*argv):
        options = ConfigProto.FromString(settings_for(*argv).serving.engines.config_proto()).gpu_options
        return options.allow_growth, options.per_process_gpu_memory_fraction

    assert gpu_options() == (True, 0)
    assert gpu_options("--per_process_gpu_memory_fraction=0.4") == (False, 0.4)


@pytest.mark.parametrize("name", [flag.name for flag in GROUPS[NO_EFFECT]])
def test_a_flag_with_no_effect_warns_once(name, caplog):
    with caplog.at_level(logging.WARNING, "salver"):
        assert settings_for(f"--{name}=1", f"--{name}=1") == settings_for()
    assert [message.split()[0] for message in caplog.messages] == [f"--{name}"]


@pytest.mark.parametrize(
    ("argv", "phrase"),
    [
        ("--port=0 --rest_api_port=8501", "--grpc_socket_path"),
        ("--rest_api_port=8500", "both 8500"),
        ("--host=", "--host is empty"),
        ("--use_alts_credentials", "not supported"),
        ("--rest_api_tls", "needs a certificate"),
        ("--model_base_path=", "model_config_file are empty"),
        ("--batching_parameters_file=b", "without --enable_batching"),
        ("--model_config_file=absent", "Invalid protobuf file: cannot read absent"),
        ("--grpc_channel_arguments=oops", "key=value"),
        ("--grpc_channel_arguments=grpc.keepalive_time_ms=5s", "a whole number from 1 to"),
        ("--grpc_channel_arguments=grpc.max_receive_message_length=3000000000", "from -1 to 2147483647"),
        ("--auth_token_file=", "not be empty"),
        ("--auth_token_file=absent", "Cannot read absent"),
        (" ".join(f"--tensorflow_{kind}_parallelism=2" for kind in ("intra_op", "inter_op", "session")), "Set either"),
    ],
)
def test_fatal_flags(argv, phrase):
    with pytest.raises(SalverError, match=phrase):
        settings_for(*argv.split())


def test_a_token_comes_from_its_file_or_else_the_environment(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    environment = {"MODEL_NAME": "m", "SALVER_AUTH_TOKEN": "a", "SALVER_ADMIN_TOKEN": "from-environment"}
    settings = settings_for(f"--auth_token_file={tmp_path / 'token'}", environment=environment)
    assert (settings.api.token, settings.api.admin_token) == ("from-file", "from-environment")
    assert "from-" not in repr(settings)
    with pytest.raises(SalverError, match="SALVER_AUTH_TOKEN must hold one token"):
        settings_for(environment=environment | {"SALVER_AUTH_TOKEN": ""})
