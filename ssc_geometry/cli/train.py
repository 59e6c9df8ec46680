"""`train`: train a classifier on event files."""

import argparse
from dataclasses import replace
from typing import Any, get_args

import torch

from ssc_geometry.cli import arguments
from ssc_geometry.data.events import open_events
from ssc_geometry.errors import InputError
from ssc_geometry.models.devices import choose_device
from ssc_geometry.networks.spikescr.model import Layout
from ssc_geometry.support.terminal import Terminal
from ssc_geometry.support.threads import core_count
from ssc_geometry.training.loop import CHECKPOINT, LOG, train
from ssc_geometry.training.recipes import PaperRecipe, QuickRecipe, Recipe
from ssc_geometry.training.replica import ReplicaRecipe

RECIPES = {"paper": PaperRecipe, "quick": QuickRecipe, "replica": ReplicaRecipe}
_SETTINGS = ("epochs", "batch_size", "seed", "qk_layout")
_SIZES = {
    "width": "SpikeSCR: channels between the blocks",
    "hidden": "SpikeSCR: channels inside an MLP",
    "depth": "SpikeSCR: blocks",
    "branch": "replica: units in each convolution branch",
    "recurrent": "replica: recurrent units",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recipe",
        choices=list(RECIPES),
        required=True,
        help="SpikeSCR as in the paper; SpikeSCR for a CPU; or a count-readout network",
    )
    parser.add_argument("--train", type=arguments.path, metavar="F.h5", required=True)
    parser.add_argument(
        "--valid", type=arguments.path, metavar="F.h5", required=True, help="selects the epoch"
    )
    parser.add_argument("--out", type=arguments.path, metavar="DIR", required=True)
    parser.add_argument("--bfloat16", action="store_true", help="mixed precision")
    arguments.add_device(parser)
    arguments.add_workers(parser)
    changes = parser.add_argument_group("changes to the recipe")
    changes.add_argument("--epochs", type=arguments.positive, metavar="N")
    changes.add_argument("--batch-size", type=arguments.positive, metavar="N")
    changes.add_argument("--seed", type=arguments.seed, metavar="N")
    changes.add_argument(
        "--qk-layout", choices=get_args(Layout), help="SpikeSCR: how q and k reach their neurons"
    )
    for name, meaning in _SIZES.items():
        changes.add_argument(f"--{name}", type=arguments.positive, metavar="N", help=meaning)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    recipe, device = _recipe(options), choose_device(options.device)
    torch.set_num_threads(options.workers or core_count())
    with open_events(options.train) as training, open_events(options.valid) as validation:
        terminal.note(f"Training on {device}: {len(training):,} utterances, {recipe.epochs} epochs")
        log = train(
            recipe,
            training,
            validation,
            options.out,
            device=device,
            bfloat16=options.bfloat16,
            progress=terminal,
        )
    best = [row for row in log if row.selected][-1]
    terminal.note(
        f"{options.out / CHECKPOINT}: epoch {best.epoch}, validation accuracy "
        f"{best.validation_accuracy:.2%}. Every epoch is in {options.out / LOG}."
    )


def _recipe(options: argparse.Namespace) -> Recipe:
    def changed(defaults: Any, *names: str) -> Any:
        values = {name: getattr(options, name) for name in names}
        given = {name: value for name, value in values.items() if value is not None}
        if unknown := [name for name in given if not hasattr(defaults, name)]:
            flag = unknown[0].replace("_", "-")
            raise InputError(f"--{flag} does not apply to the recipe {options.recipe}.")
        return replace(defaults, **given)

    recipe = changed(RECIPES[options.recipe](), *_SETTINGS)
    return replace(recipe, shape=changed(recipe.shape, *_SIZES))
