"""The kinds of starting structure. A new one is a `Builder`, and one entry below."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from strategies.systems.alloys import Alloys
from strategies.systems.builder import Builder
from strategies.systems.files import Files, ReactionFiles
from strategies.systems.molecules import NamedMolecules, Smiles, Smirks
from strategies.systems.slabs import Slabs

BUILDERS: dict[str, type[Builder]] = {
    builder.key: builder
    for builder in (Files, ReactionFiles, Slabs, Alloys, NamedMolecules, Smiles, Smirks)
}


def _builder(value: Any) -> Builder:
    if isinstance(value, Builder):
        return value
    keys = [key for key in BUILDERS if isinstance(value, dict) and key in value]
    if len(keys) != 1:
        raise ValueError(f"each system needs just one of: {', '.join(BUILDERS)}")
    return BUILDERS[keys[0]].model_validate(value)


AnyBuilder = Annotated[
    Builder, PlainValidator(_builder), PlainSerializer(lambda b: b.model_dump(by_alias=True))
]
