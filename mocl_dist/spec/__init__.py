"""The sweep file: its schema, presets and overrides."""

from mocl_dist.spec.backbone import BackboneSpec
from mocl_dist.spec.data import DataSpec
from mocl_dist.spec.loading import load_sweep, load_variants, preset_names, read_preset
from mocl_dist.spec.params import Compose, Params, Settings
from mocl_dist.spec.schema import SweepSpec
from mocl_dist.spec.search import SearchSpec
from mocl_dist.spec.tasks import TaskSpec

__all__ = [
    "BackboneSpec",
    "Compose",
    "DataSpec",
    "Params",
    "SearchSpec",
    "Settings",
    "SweepSpec",
    "TaskSpec",
    "load_sweep",
    "load_variants",
    "preset_names",
    "read_preset",
]
