"""The limits on a request's size, as it is sent and once it is inflated."""

from salver.api.rest.messages import RestRequest
from salver.api.settings import ApiSettings
from salver.serving.decode_pool import DecodePool
from salver.wire.compression import inflate
from salver.wire.limits import SizeLimit


def check_size(size: int, limit: SizeLimit) -> None:
    if size > limit.bytes:
        raise limit.error()


async def inflate_body(
    request: RestRequest, settings: ApiSettings, decode_pool: DecodePool, deadline: float | None
) -> None:
    request.body = await decode_pool.run(
        inflate, len(request.body), deadline, request.body, settings.max_inflated_bytes
    )
