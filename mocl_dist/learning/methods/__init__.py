"""A method says how modules combine. These files import no PyTorch, so that planning stays light."""

from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.methods.epi import Epi
from mocl_dist.learning.methods.mocl import Mocl
from mocl_dist.learning.methods.per_task import PerTask
from mocl_dist.learning.methods.progprompt import ProgPrompt
from mocl_dist.learning.methods.sequential import Sequential

METHODS: dict[str, Method] = {
    "mocl": Mocl(),
    "per_task": PerTask(),
    "sequential": Sequential(),
    "progprompt": ProgPrompt(),
    "epi": Epi(),
}
