"""The race between engines. TensorFlow is the reference; another takes over only by giving its answers, faster."""

from salver.engines.race.steward import start_race

__all__ = ["start_race"]
