"""The console: a page at `/` on the REST port."""

from salver.api.rest_messages import Mount
from salver.api.settings import ApiSettings
from salver.serving.service import Service


def console_mounts(service: Service, settings: ApiSettings) -> dict[bytes, Mount]:
    return {}
