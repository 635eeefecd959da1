"""What a selector is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from models.posterior import Posterior, Sketch


@dataclass(frozen=True)
class Pool:
    """Candidates as a model sees them, and what is labelled already. It holds no label."""

    sketch: Sketch
    codes: Tensor  # [candidates, sites, code] of each one's free atoms, or its rarest ones
    numbers: Tensor  # [candidates, sites]; 0 pads
    embeddings: Tensor  # [candidates, size]: means over atoms, so that size itself is no distance
    scores: Tensor  # [candidates] the largest predicted force, or a committee's spread
    costs: Tensor  # [candidates] in any unit
    labelled: Tensor  # [labelled, size] embeddings
    posterior: Posterior  # given what is labelled
    target: Tensor  # [width, width] second moment of the rows that the model should be good on

    def __len__(self) -> int:
        return len(self.codes)


# (the pool, how many are wanted, a generator) -> that many distinct places in it, the best first
Rule = Callable[[Pool, int, np.random.Generator], Iterator[int]]
