"""Frozen models that take a module. Nothing is imported here, so that `identity` needs no torch."""
