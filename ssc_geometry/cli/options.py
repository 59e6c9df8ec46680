"""The options that name a model, its data and a panel, for every command that runs a model."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.data.binning import PAPER_BINNING
from ssc_geometry.data.panel import PAPER_SEED
from ssc_geometry.models.adapter import LAYOUTS, READOUTS


def _panel_size(text: str) -> int | str:
    return text if text == "all" else arguments.positive(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _ids(text: str) -> list[int]:
    return [arguments.seed(number) for number in _names(text)]


def add_model(parser: argparse.ArgumentParser) -> None:
    """Also the data, and the machine."""
    add = parser.add_argument
    add("--checkpoint", type=arguments.path, metavar="F", help="default: the bundled SpikeSCR")
    add("--data", type=arguments.path, metavar="F.h5", help="default: the bundled utterances")
    add("--bin-ms", type=float, default=PAPER_BINNING.bin_ms, metavar="MS", help="default: 5")
    add(
        "--channel-group",
        type=arguments.positive,
        default=PAPER_BINNING.channel_group,
        metavar="N",
        help="cochlear channels to a feature (default: 5)",
    )
    add("--engine", choices=["exact", "reference"], help="for SpikeSCR (default: exact)")
    add("--dense", action="store_true", help="run the exact engine's definition, not its kernels")
    arguments.add_workers(parser)
    arguments.add_device(parser)
    add = parser.add_argument_group("another architecture").add_argument
    add(
        "--model", metavar="MODULE:FACTORY", help="builds the model; --checkpoint is loaded into it"
    )
    add(
        "--layout", choices=LAYOUTS, default=LAYOUTS[0], help="the axes of its input (default: BTF)"
    )
    add("--readout", choices=list(READOUTS), help="if it has an output at every step")
    add("--reset", metavar="METHOD", help="returns it to rest, if its library does not")
    add("--boundaries", type=_names, default=[], metavar="A,B", help="modules to trace and replace")
    add("--batch-size", type=arguments.positive, metavar="N", help="default: up to 128, if safe")


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=arguments.path, metavar="DIR", help="default: a folder of its own in out/"
    )


def add_panel(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the panel")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--sources", type=_panel_size, metavar="N", help="a stratified panel, or all (default: 100)"
    )
    add("--source-ids", type=_ids, metavar="0,40", help="these rows of the data")
    add = group.add_argument
    add(
        "--seed",
        type=arguments.seed,
        default=PAPER_SEED,
        help="of the panel (default: the paper's)",
    )


def add_census(parser: argparse.ArgumentParser) -> None:
    add_panel(parser)
    add = parser.add_argument_group("the census").add_argument
    add(
        "--neighborhood",
        default="adjacent",
        metavar="NAME",
        help="adjacent (default), shift:K, feature, delete, insert, or MODULE:FUNCTION",
    )
    add("--class-names", type=_names, default=[], metavar="A,B", help="default: the data's own")
    add("--outcomes-only", action="store_true", help="keep no scores, traces or replacements")
    add("--allow-test-split", action="store_true", help="perturb a file named *_test.h5")
    add("--scheduler", metavar="ADDRESS", help="spread the sources over a dask cluster")


def add_study(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "study", type=arguments.path, nargs="?", metavar="DIR", help=f"a study (default: {default})"
    )


def add_group_size(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--group-size", type=arguments.positive, default=256, metavar="N", help="default: 256"
    )
