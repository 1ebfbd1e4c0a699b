"""The parts of `salver show`: what it finds out, and the ways it says it."""
