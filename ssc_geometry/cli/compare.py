"""`compare`: models side by side, or the paired analysis of two studies."""

import argparse
from pathlib import Path

from ssc_geometry.cli import arguments
from ssc_geometry.errors import InputError
from ssc_geometry.records.sharing import short_names
from ssc_geometry.records.study import Study
from ssc_geometry.report.blocks import print_blocks
from ssc_geometry.report.compare_models import compare
from ssc_geometry.report.compare_pair import write_comparison
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", type=arguments.path, nargs="?", metavar="A", help="a study")
    add("b", type=arguments.path, nargs="?", metavar="B", help="one of the same sources")
    add("more", type=arguments.path, nargs="*", metavar="C", help="further ones")
    add(
        "--model",
        action="append",
        nargs="+",
        default=[],
        metavar=("NAME", "DIR"),
        help="a model's name, then a study for each of its seeds; repeat it for each model",
    )
    add(
        "--out",
        type=arguments.path,
        metavar="DIR",
        help="where compare.html goes (default: out/compare-A-B, or out/compare)",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    folders = [folder for folder in (options.a, options.b, *options.more) if folder]
    studies = [Study(folder) for folder in folders]
    are_censuses = not any(study.manifest.verdict_only for study in studies)
    have_threats = any(study.has("budgets") or study.has("noise") for study in studies)
    if len(studies) == 2 and are_censuses and not (options.model or have_threats):
        names = (folder.resolve().name for folder in folders)
        out = options.out or Path("out", "-".join(["compare", *names]))
        path, section = write_comparison(studies[0], studies[1], out)
    else:
        result = compare(_models(folders, options.model), options.out or Path("out", "compare"))
        path, section = result.page, result.section
    print_blocks(section.blocks, terminal.console)
    terminal.note(f"Page: {path}")


def _models(folders: list[Path], named: list[list[str]]) -> dict[str, list[str]]:
    """A folder without a name is a model of its own."""
    unnamed = zip(short_names(folders), folders, strict=True)
    groups = [[name, str(folder)] for name, folder in unnamed] + named
    if len(folders) < 2 and not named:
        raise InputError("Name two studies or more, or give --model NAME DIR... for each model.")
    models = {name: studies for name, *studies in groups}
    if len(models) < len(groups):
        raise InputError("Two models have the same name. List a model's seeds after one --model.")
    return models
