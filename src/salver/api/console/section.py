"""The console's routes."""

from salver.api.access import Access
from salver.api.rest_messages import Reply, RestRequest
from salver.api.settings import ApiSettings
from salver.errors import NotFound
from salver.rollout.rollouts import Rollouts
from salver.serving.service import Service


class Console:
    def __init__(self, service: Service, rollouts: Rollouts, settings: ApiSettings) -> None:
        self._service, self._settings = service, settings

    def access_to(self, request: RestRequest) -> Access:
        return Access.CALLERS

    async def answer(self, request: RestRequest) -> Reply:
        raise NotFound("Nothing is served here. The API is under /v1/models.")
