"""`harden`: fine-tune a copy of a model against moves."""

import argparse

from ssc_geometry.cli import arguments, options
from ssc_geometry.request.options import Group
from ssc_geometry.request.request import OPTIONS
from ssc_geometry.support.terminal import Terminal
from ssc_geometry.training.hardening import harden
from ssc_geometry.training.treatment import TREATMENT_OPTIONS, Treatment


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_model_files(parser)
    add("--train", type=arguments.path, metavar="F.h5", required=True)
    add("--valid", type=arguments.path, metavar="F.h5", required=True, help="selects the epoch")
    add("--out", type=arguments.path, metavar="DIR", help="default: out/harden-METHOD")
    training = parser.add_argument_group(Group.TRAINING.value)
    for option in TREATMENT_OPTIONS.values():
        options.add_flag(training, option)
    options.add_option(training, "neighborhood")
    options.add_groups(parser, Group.INPUTS, Group.MACHINE, Group.TERMINAL)
    own_model = parser.add_argument_group(Group.OWN_MODEL.value)
    for option in OPTIONS.values():
        if option.group is Group.OWN_MODEL and option.name not in TREATMENT_OPTIONS:
            options.add_flag(own_model, option)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    treatment = Treatment(**{name: vars(parsed).pop(name) for name in TREATMENT_OPTIONS})
    harden(options.request_of(parsed, data=parsed.train), parsed.valid, treatment, terminal)
