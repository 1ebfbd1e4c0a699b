"""`salver serve`."""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="salver serve")
    parser.add_argument("path", type=Path)
    parser.add_argument("--model_name")
    parser.add_argument("--port", type=int, default=8500)
    parser.add_argument("--rest_api_port", type=int, default=8501)
    arguments = parser.parse_args(argv)
    import uvloop

    uvloop.run(_serve(arguments))
    return 0


async def _serve(arguments: argparse.Namespace) -> None:
    import h2corn
    import uvicorn

    from salver.api.grpc_asgi import GrpcApp
    from salver.api.grpc_methods import GrpcMethods
    from salver.api.rest import RestApi
    from salver.api.rest_asgi import RestApp
    from salver.api.settings import ApiSettings
    from salver.savedmodel.versions import versions_in
    from salver.serving.service import Service
    from salver.serving.settings import ServingSettings
    from salver.wire.messages import ModelServerConfig

    path = arguments.path.absolute()
    paths = [path] if versions_in(path) else [child for child in path.iterdir() if child.is_dir()]
    entries = [{"name": arguments.model_name or each.name, "base_path": str(each)} for each in paths]
    service = Service(ServingSettings())
    await service.manager.apply(ModelServerConfig(model_config_list={"config": entries}), from_file=True)
    grpc_config = h2corn.Config(bind=(f"127.0.0.1:{arguments.port}",), grpc=True, lifespan="off", access_log=False)
    rest = RestApp(RestApi(service, ApiSettings()))
    rest_config = uvicorn.Config(rest, port=arguments.rest_api_port, lifespan="off", access_log=False)
    grpc_server = h2corn.Server(GrpcApp(GrpcMethods(service, ApiSettings())), grpc_config)
    await asyncio.gather(grpc_server.serve(), uvicorn.Server(rest_config).serve())
