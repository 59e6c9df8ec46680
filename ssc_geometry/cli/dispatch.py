"""The command line: arguments, progress and errors."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.support.version import __version__

# Each has a module in this package with `configure(parser)` and `run(arguments, terminal)`. Only
# the one that is asked for is imported, so a command never needs another's libraries.
COMMANDS = {
    "audit": "run every stage that the inputs allow, then the report",
    "demo": "a short audit of a few bundled sources",
    "census": "evaluate every neighbor of each source",
    "check": "test a model for randomness, leaking state and coupled batches",
    "benchmark": "classification metrics of a split",
    "explain": "say why each witness breaks its source",
    "search": "rank a study's moves by surrogate gradients",
    "attack": "bracket the fewest moves that break each correct source",
    "budgets": "attack each correct source within budgets",
    "jitter": "accuracy under Gaussian noise on the events' times",
    "noise": "accuracy under lost events, background events and hot features",
    "controls": "padding, batch order and q/k isolation",
    "replay": "evaluate a study's recorded candidates again",
    "replicas": "audit the two count-readout networks",
    "report": "write a study's report.html, tables and figures",
    "compare": "set models side by side, each with one study or several",
    "verify": "check a study, or the whole capsule, against its hashes",
    "paper": "check the paper's printed values against the author's records",
    "export": "write a study in the layout of the author's archive",
    "compact": "write the small form of a study, which still replays and reports",
    "release": "write the whole capsule as one deterministic file",
    "encode": "turn a folder of recordings into an event file",
    "train": "train a classifier on event files",
    "harden": "fine-tune a copy of a model against moves",
    "remedies": "compare the methods of harden on a small network",
    "data": "download SSC or SHD",
}

_ONE_STAGE = {"census", "benchmark", "explain", "search", "controls"}
_ONE_STAGE |= {"attack", "budgets", "jitter", "noise"}

_EXTRAS = {"torch": "model", "spikingjelly": "audit", "numba": "model", "soundfile": "audio"}
_EXTRAS |= {"dask": "cluster", "distributed": "cluster", "cloudpickle": "cluster"}
_EXTRAS |= {"triton": "cuda"}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: done. 1: a check failed. 2: bad input or usage. 130: interrupted."""
    try:
        _dispatch(list(sys.argv[1:] if argv is None else argv))
    except CheckError as error:
        return _fail(1, str(error))
    except InputError as error:
        return _fail(2, str(error))
    except (OSError, MemoryError) as error:
        return _fail(2, f"{str(error) or 'Out of memory'}. Finished work is kept for the next run.")
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(str(error.name).partition(".")[0])
        if extra is None:
            raise
        return _fail(
            2, f"This needs {error.name}. Run `make setup`, or install the extra [{extra}]."
        )
    except KeyboardInterrupt:
        return _fail(130, "Interrupted. Finished work is kept; the same command resumes.")
    return 0


def _dispatch(argv: list[str]) -> None:
    from ssc_geometry.support.terminal import Terminal, escape_what_cannot_be_printed

    escape_what_cannot_be_printed()  # Before --help is printed.
    parser = argparse.ArgumentParser(
        "ssc-geometry", description="Complete local audits of spiking classifiers."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:
            configure(command, name)
    arguments = parser.parse_args(argv)
    terminal = Terminal(quiet=getattr(arguments, "quiet", False))
    # A user's model may print too, and nothing may come between a program and its JSON.
    with redirect_stdout(sys.stderr if getattr(arguments, "json", False) else sys.stdout):
        arguments.run(arguments, terminal)


def configure(parser: argparse.ArgumentParser, name: str) -> None:
    module = importlib.import_module(f"{__package__}.{'one_stage' if name in _ONE_STAGE else name}")
    parser.set_defaults(run=module.run, command=name)
    module.configure(parser)


def _fail(code: int, message: str) -> int:
    print(f"ssc-geometry: {message}", file=sys.stderr)
    return code
