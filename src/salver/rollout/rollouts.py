"""A service's rollouts, as the protocols see them."""

from salver.rollout.settings import RolloutSettings
from salver.serving.service import Service
from salver.wire.messages import Message


class Rollouts:
    def __init__(self, service: Service, settings: RolloutSettings) -> None:
        self.settings, self._service = settings, service

    def reports(self) -> list[Message]:
        """The guard's RolloutReports, newest first. Every worker has the same."""
        return []

    def canaries(self) -> list[Message]:
        """Each Canary that is set. Every worker has the same."""
        return []
