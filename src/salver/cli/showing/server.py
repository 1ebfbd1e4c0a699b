"""What a live server says about its models."""

from dataclasses import asdict

from salver.cli.showing.report import GraphReport, Report, SignatureReport
from salver.client.blocking import Client
from salver.client.endpoint import is_url
from salver.client.protocols.base import Target
from salver.errors import InvalidArgument, NotFound


def model_names(client: Client, address: str) -> list[str]:
    """Salver lists its models over REST. Over gRPC it names its only model, when asked about no model."""
    try:
        if is_url(address):
            from salver.client.protocols.rest import model_names as listing_request

            return client._ask(listing_request())
        return [client._ask(client._protocol.metadata(Target(""))).name]
    except (InvalidArgument, NotFound) as error:
        raise InvalidArgument(f"Name the model: salver show {address} MODEL. The server said: {error}") from None


def report_on_server(client: Client, address: str, target: Target) -> Report:
    versions = [asdict(status) for status in client.model(target.name).status()]
    try:
        metadata = client._ask(client._protocol.metadata(target))
    except NotFound:
        if target != Target(target.name):
            raise
        return Report(target.name, address, None, versions, [])  # no version has loaded, and the table says why
    signatures = {name: SignatureReport(signature) for name, signature in metadata.signatures.items()}
    return Report(target.name, address, metadata.version, versions, [GraphReport([], signatures)])
