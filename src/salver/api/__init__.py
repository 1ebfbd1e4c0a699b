"""Thin protocol adapters: decode, call the service, encode."""
