"""`verify`: check a study, or the whole capsule, against its hashes."""

import argparse

from ssc_geometry.capsule.manifests import renew_manifests, verify_capsule
from ssc_geometry.cli import arguments
from ssc_geometry.paper.archive import published_study
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_study
from ssc_geometry.support.resources import BUNDLED_STUDY, ROOT
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("study", type=arguments.path, nargs="?", metavar="DIR", help="default: the whole capsule")
    add("--renew", action="store_true", help="first write the capsule's manifests afresh")
    parser.add_argument("--checkpoint", type=arguments.path, metavar="F", help="if it has moved")
    parser.add_argument("--data", type=arguments.path, metavar="F.h5", help="if it has moved")


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    if options.study:
        facts = verify_study(Study(options.study), options.checkpoint, options.data)
    else:
        if options.renew:
            renew_manifests(ROOT)
        facts = verify_capsule(ROOT)
        published_study()  # Checks the published records against their binding.
        facts += verify_study(Study(BUNDLED_STUDY))
    terminal.note("\n".join(facts))
