"""What one oracle's labels are expected to cost, from all of them that were measured."""

import polars as pl

from lab.config.cost import CostSettings
from lab.cost.labels import size_law
from lab.data.catalogue import IS_LABELLED, SCHEMA

COLUMNS = "label_key", "n_atoms", "core_seconds", "energy", "fmax", "rejected_for"


class Tariff:
    def __init__(self, prices: CostSettings) -> None:
        self._prices, self._seen = prices, pl.DataFrame(schema=SCHEMA).select(COLUMNS)
        self.law = size_law(self._seen, prices)
        self.is_known = "label_seconds" in prices.model_fields_set

    def learn(self, catalogue: pl.DataFrame) -> None:
        self._seen = pl.concat([self._seen, catalogue.select(COLUMNS)]).unique(maintain_order=True)
        self.law = size_law(self._seen, self._prices)
        # An oracle's own label with no time on it shows that none will be measured.
        is_untimed = len(catalogue.filter(IS_LABELLED).drop_nulls("label_key")) > 0
        self.is_known |= self.law.is_measured or is_untimed

    def core_hours(self, n_atoms: int) -> float:
        return float(self.law.seconds / 3600 * n_atoms**self.law.exponent)
