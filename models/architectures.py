"""The architectures by name. Each trainable one runs through the shared physics tests."""

from collections.abc import Callable
from typing import Any, NamedTuple

from models.mace.network import Mace
from models.mace.shape import MaceShape
from models.mace_torch import MaceTorch, MaceTorchShape
from models.network import Network


class Architecture(NamedTuple):
    shape: type[Any]
    build: Callable[..., Network]


TRAINABLE = {"mace": Architecture(MaceShape, Mace)}
# The others come from files, and can be fine-tuned but not given new elements or conditioning.
ARCHITECTURES = TRAINABLE | {"mace_torch": Architecture(MaceTorchShape, MaceTorch)}
