"""Methods, routers, kinds of module and metrics by name: the built-in ones, and those of plugins."""

from mocl_dist.registry.components import Component, register
from mocl_dist.registry.lookup import BUILT_IN, Registry
from mocl_dist.registry.parameters import Parameters, Range, parameter
from mocl_dist.registry.sources import Plugin

__all__ = ["BUILT_IN", "Component", "Parameters", "Plugin", "Range", "Registry", "parameter", "register"]
