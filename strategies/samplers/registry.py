"""The samplers. A new one is a `Sampler`, and one entry below."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from strategies.samplers.afir import Afir
from strategies.samplers.geodesic import Geodesic
from strategies.samplers.md import Dynamics
from strategies.samplers.rattling import BoltzmannRattling, Rattling
from strategies.samplers.relaxation import Relaxation
from strategies.samplers.walker import Sampler

SAMPLERS: dict[str, type[Sampler]] = {
    sampler.name: sampler
    for sampler in (Dynamics, Relaxation, Afir, Rattling, BoltzmannRattling, Geodesic)
}


def _sampler(value: Any) -> Sampler:
    if isinstance(value, Sampler):
        return value
    given = {value: None} if isinstance(value, str) else value
    if not isinstance(given, dict) or len(given) != 1 or not set(given) <= set(SAMPLERS):
        raise ValueError(
            f"{value} is not a sampler. Write one of {', '.join(SAMPLERS)} with its settings,"
            " such as {md: {steps: 500}}"
        )
    [name] = given
    return TypeAdapter(dict[str, SAMPLERS[name]]).validate_python(given)[name]  # type: ignore[valid-type]


AnySampler = Annotated[
    Sampler, PlainValidator(_sampler), PlainSerializer(lambda s: {s.name: s.model_dump()})
]
