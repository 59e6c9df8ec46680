"""Declare an option once, as a field. Its keyword, its flag and their help all follow from that."""

from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any

from ssc_geometry.request.kinds import Kind


class Group(Enum):
    """A command takes whole groups. The values are the headings of its help."""

    INPUTS = "the inputs"
    ENGINE = "the engine"
    OWN_MODEL = "a model of your own"
    MACHINE = "the machine"
    PANEL = "the panel"
    CENSUS = "the census"
    STAGES = "the stages"
    TRAINING = "the training"
    TERMINAL = "the terminal"


MODEL_GROUPS = (Group.INPUTS, Group.ENGINE, Group.OWN_MODEL, Group.MACHINE)


@dataclass(frozen=True)
class Option:
    name: str
    annotation: Any
    default: Any
    group: Group
    kind: Kind
    help: str


def option(default: Any, group: Group, kind: Kind, help: str) -> Any:
    return field(default=default, metadata={"group": group, "kind": kind, "help": help})


def options_of(declaring: type) -> dict[str, Option]:
    """The fields that were declared with `option`, in their order."""
    return {
        declared.name: Option(declared.name, declared.type, declared.default, **declared.metadata)
        for declared in fields(declaring)
        if declared.metadata
    }
