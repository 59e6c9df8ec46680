"""How much encoded clips resemble SSC: events, occupied cells, and an outside network's score."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from examples.outside_model import AdaptiveRecurrent, frames
from ssc_geometry.data.events import EventFile, open_events

SSC = {"events": 8301, "cells": 3625}  # Means over the paper's panel.
COMMON = 100  # Clips that a word needs to count as a training word.


def accuracy(model: AdaptiveRecurrent, files: list[EventFile], clips: pd.DataFrame) -> float:
    correct = 0
    for first in range(0, len(clips), 50):
        batch = clips.iloc[first : first + 50]
        inputs = [frames(*files[clip.file].events(clip.row)) for clip in batch.itertuples()]
        predictions = model(torch.from_numpy(np.array(inputs, np.float32))).argmax(1).numpy()
        correct += np.sum(predictions == batch["label"])
    return correct / len(clips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="F.h5", help="from `encode`")
    parser.add_argument("--weights", type=Path, help="for examples/outside_model.py")
    parser.add_argument("--sample", type=int, default=600, help="clips of a group to classify")
    options = parser.parse_args()
    with ExitStack() as stack:
        files = [stack.enter_context(open_events(path)) for path in options.files]
        clips = pd.DataFrame(
            [
                (number, row, label, int((counts := data[row]).sum()), np.count_nonzero(counts))
                for number, data in enumerate(files)
                for row, label in enumerate(data.labels)
            ],
            columns=["file", "row", "label", *SSC],
        )
        for _, group in clips.groupby(clips.groupby("label")["row"].transform("size") < COMMON):
            print(f"{group['label'].nunique()} words, {len(group):,} clips")
            for name, target in SSC.items():
                mean = group[name].mean()
                print(f"  {name} a clip: {mean:,.0f} ({mean / target - 1:+.1%} of SSC's)")
            if options.weights:
                sample = group.sample(min(options.sample, len(group)), random_state=0)
                right = accuracy(AdaptiveRecurrent(options.weights), files, sample)
                print(f"  outside model: {right:.1%} of {len(sample)} clips")


if __name__ == "__main__":
    main()
