"""The kinds of module that a task can train. Each is one file."""

from mocl_dist.modules.base import ModuleKind
from mocl_dist.modules.lora import Lora
from mocl_dist.modules.prefix import Prefix

KINDS: dict[str, ModuleKind] = {"prefix": Prefix(), "lora": Lora()}
