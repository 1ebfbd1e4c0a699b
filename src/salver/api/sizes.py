"""The limits on a request's size, as it is sent and once it is inflated."""

import asyncio

from salver.api.rest_messages import RestRequest
from salver.api.settings import ApiSettings
from salver.errors import TooLarge
from salver.wire.compression import inflate


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"The request is over {limit:,} bytes, the limit (--max_request_bytes). Send fewer rows at once."
        )


async def inflate_body(request: RestRequest, settings: ApiSettings) -> None:
    if b"gzip" in request.headers.get(b"content-encoding", b"").lower():
        request.body = await asyncio.to_thread(inflate, request.body, settings.max_inflated_bytes)
