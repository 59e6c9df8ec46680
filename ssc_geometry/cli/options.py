"""The flags of the commands that run a model, and the request that they fill."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from ssc_geometry.cli import answers, arguments
from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import is_nir
from ssc_geometry.request import ModelFactory, Request
from ssc_geometry.request.options import MODEL_GROUPS, Group, Option
from ssc_geometry.request.request import OPTIONS
from ssc_geometry.support.resources import BUNDLED_DATA, BUNDLED_MODEL


def add_option(parser: Any, name: str, *aliases: str, default: Any = None) -> None:
    """The flag of one of the request's options. A command may give it a default of its own."""
    add_flag(parser, OPTIONS[name], *aliases, default=default)


def add_flag(parser: Any, option: Option, *aliases: str, default: Any = None) -> None:
    name = option.name
    flags = [*aliases, "--" + name.replace("_", "-")]
    default = option.default if default is None else default
    words = option.help.replace("%", "%%")
    if option.kind.metavar is None:
        parser.add_argument(*flags, dest=name, action="store_true", help=words)
        return
    parser.add_argument(
        *flags,
        dest=name,
        type=_reader(option.kind.from_text),
        default=default,
        nargs=option.kind.words,
        metavar=option.kind.metavar,
        help=f"{words} Default: {default}." if default else words,
    )


def add_groups(parser: argparse.ArgumentParser, *groups: Group) -> None:
    for group in groups:
        heading = parser.add_argument_group(group.value)
        for option in OPTIONS.values():
            if option.group is group:
                add_option(heading, option.name)


def add_model_files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--checkpoint", type=arguments.path, metavar="F", help="default: the bundled SpikeSCR")
    add(
        "--model",
        metavar="MODULE:FACTORY",
        help="builds your model, to load --checkpoint into; or a NIR file",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    """Also the data, and the machine."""
    add_model_files(parser)
    parser.add_argument(
        "--data", type=arguments.path, metavar="F.h5", help="default: the bundled utterances"
    )
    add_groups(parser, *MODEL_GROUPS)


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=arguments.path, metavar="DIR", help="default: a folder of its own in out/"
    )


def add_study(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "study", type=arguments.path, nargs="?", metavar="DIR", help=f"a study (default: {default})"
    )


def add_census(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_out(parser)
    add_groups(parser, Group.PANEL, Group.CENSUS, Group.TERMINAL)
    answers.add_flags(parser)


def request_of(parsed: argparse.Namespace, **fixed: Any) -> Request:
    """`fixed` is what the command itself decides. A new study defaults to the bundled files."""
    flags = vars(parsed) | fixed
    given = {field.name: flags[field.name] for field in fields(Request) if field.name in flags}
    given["inputs"] = flags.get("data")
    given["model"] = flags.get("checkpoint")
    if flags.get("model") and is_nir(named := Path(flags["model"]).expanduser()):
        if flags["checkpoint"]:
            raise InputError("A NIR file has its own weights. Leave out --checkpoint.")
        given["model"] = named
    elif flags.get("model"):
        given["model"] = ModelFactory(flags["model"], flags["checkpoint"])
    if not given.get("study"):
        given["model"] = given["model"] or BUNDLED_MODEL
        given["inputs"] = given["inputs"] or BUNDLED_DATA
    return Request(**given)


def _reader(from_text: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse would replace the message of any other error with one that names no cause."""

    def read(text: str) -> Any:
        try:
            return from_text(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return read
