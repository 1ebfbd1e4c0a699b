"""The limits on a request's size, as it is sent and once it is inflated."""

from salver.api.rest_messages import RestRequest
from salver.api.settings import ApiSettings
from salver.errors import TooLarge
from salver.serving.intake import Intake
from salver.wire.compression import inflate


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"The request is over {limit:,} bytes, the limit (--max_request_bytes). Send fewer rows at once."
        )


async def inflate_body(request: RestRequest, settings: ApiSettings, intake: Intake, deadline: float | None) -> None:
    request.body = await intake.run(inflate, len(request.body), deadline, request.body, settings.max_inflated_bytes)
