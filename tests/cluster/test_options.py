import re

import pytest
import yaml

from salver.cluster.options import read_options
from salver.errors import InvalidArgument
from tests.support.paths import ROOT


def test_yaml_values_become_flags():
    args = {"path": "/my models", "enable_batching": True, "max_waiting_requests": 7, "load_ops": ["a.so", "b.so"]}
    arguments, path = read_options(args)
    assert path == "/my models"
    assert arguments.given == {"enable_batching": True, "max_waiting_requests": 7, "load_ops": "a.so,b.so"}


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        ({"enable_bathcing": True}, "Did you mean enable_batching"),
        ({"ssl_config_file": "ssl.pbtxt"}, "End TLS in front"),
        ({"workers": 4}, "num_replicas"),
        ({"version": 1}, "give its folder as the path"),
        ({"host": "127.0.0.1"}, "http_options"),
        ({"auth_token_file": None}, "needs a value"),
        ({"engine": "fast"}, "auto or tensorflow or openvino"),
        ({"path": ["a", "b"]}, "one folder"),
    ],
)
def test_a_bad_argument_is_refused_with_its_fix(args, advice):
    with pytest.raises(InvalidArgument, match=advice):
        read_options(args)


def test_the_manuals_example():
    page = (ROOT / "docs/scaling.md").read_text("utf-8")
    arguments, path = read_options(yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["args"])
    assert (path, arguments["enable_batching"]) == ("/mnt/models", True)
