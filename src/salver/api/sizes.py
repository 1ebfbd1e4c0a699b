"""The limits on a request's size, as it is sent and once it is inflated."""

from salver.api.rest_messages import RestRequest
from salver.api.settings import ApiSettings
from salver.serving.intake import Intake
from salver.wire.compression import inflate
from salver.wire.limits import SizeLimit


def check_size(size: int, limit: SizeLimit) -> None:
    if size > limit.bytes:
        raise limit.error()


async def inflate_body(request: RestRequest, settings: ApiSettings, intake: Intake, deadline: float | None) -> None:
    request.body = await intake.run(inflate, len(request.body), deadline, request.body, settings.max_inflated_bytes)
