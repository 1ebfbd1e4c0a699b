"""Salver's one logger."""

import logging

log = logging.getLogger("salver")
