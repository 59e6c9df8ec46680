"""A source's map: its input as time by feature, with the moves that change its class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from ssc_geometry.errors import InputError
from ssc_geometry.records.schemas import Transition
from ssc_geometry.records.study import Study
from ssc_geometry.report import cameras, figures
from ssc_geometry.report.blocks import COLORS, OUTCOMES, SourceMap, Spot
from ssc_geometry.report.conclusion import judge_name
from ssc_geometry.report.tables import plural
from ssc_geometry.support.files import atomic

MOST_MAPS = 100
_MOST_CELLS = 256  # Along each axis. A larger input is pooled, which bounds the size of a page.
_FEW_MOVES = 40
_LARGE_CELLS = 48  # With so few along each axis, a cell needs no dot to be seen.
_GREYS = ("#ffffff", "#dfe3e8", "#cbd1d8", "#b3bac4")  # No count, one, two, and more.
# Where moves share a pixel, the later outcome shows.
_DRAWN = (Transition.LATERAL, Transition.CORRECTIVE, Transition.ADVERSE)
_PALETTE = [*_GREYS, *(COLORS[code.name.lower()] for code in _DRAWN)]
_MOVE = ("from_bin", "to_bin", "feature", "to_feature")


def changing_sources(study: Study) -> list[int]:
    """The vulnerable sources, worst first, and then the others whose class a move changes."""
    rows = study.sources.query("class_changed_unique > 0").sort_values(
        ["adverse_unique", "class_changed_unique", "source_index"], ascending=[False, False, True]
    )
    return rows["source_index"].tolist()


def source_maps(study: Study, sources: Sequence[int]) -> list[SourceMap]:
    chosen = ds.field("source_index").isin(pa.array(sources, pa.int32()))
    columns = ["source_index", "candidate_index", *_MOVE, "candidate_prediction", "transition_code"]
    changing = chosen & (ds.field("transition_code") != Transition.PRESERVED)
    moves = _scan(study, "candidates", changing, columns).to_pandas()
    confirmations = {}
    if study.has("confirmations"):
        confirmations = study.table("confirmations").set_index("source_index").to_dict("index")
    rows = study.sources.set_index("source_index", drop=False)
    return [
        _map(
            study,
            rows.loc[source],
            study.input(source),
            moves[moves["source_index"] == source],
            confirmations.get(source),
        )
        for source in sources
    ]


def _scan(study: Study, name: str, rows: ds.Expression, columns: list[str] | None) -> pa.Table:
    return ds.dataset([str(path) for path in study.files(name)]).to_table(columns, rows)


def _map(
    study: Study,
    source: pd.Series,
    counts: np.ndarray,
    moves: pd.DataFrame,
    confirmation: dict | None,
) -> SourceMap:
    # A move is drawn where its count comes from; an insertion, where it arrives.
    moves = moves.assign(
        bin=moves["from_bin"].fillna(moves["to_bin"]).astype(int),
        row=moves["feature"].fillna(moves["to_feature"]).astype(int),
        outcome=[Transition(code).name.lower() for code in moves["transition_code"]],
    )
    frame, counts = counts.shape[1:], counts.reshape(len(counts), -1)
    (bins, features), camera = counts.shape, cameras.is_camera(frame)

    def spot(move: pd.Series) -> Spot:
        if camera:
            _, y, x = map(int, np.unravel_index(move["row"], frame))
            return Spot((x + 0.5) / frame[2], 1 - (y + 0.5) / frame[1], move["outcome"])
        return Spot((move["bin"] + 0.5) / bins, (move["row"] + 0.5) / features, move["outcome"])

    label, clean = (study.class_name(source[key]) for key in ("label", "clean_prediction"))
    verdict = "classified correctly" if source["clean_correct"] else f"taken for “{clean}”"
    tally = moves["outcome"].value_counts()
    kinds = " and ".join(f"{n:,} {outcome}" for outcome, n in tally.items()) or "None"
    witness, words = None, "No move changes its class."
    if len(moves):
        held = confirmation["candidate_index"] if confirmation and confirmation["confirmed"] else -1
        order = moves.assign(other=moves["candidate_index"] != held)
        first = order.sort_values(["other", "transition_code", "candidate_index"]).iloc[0]
        witness, words = spot(first), _witness_words(study, first, clean, confirmation)
    image = cameras.paint(counts, frame, moves) if camera else _paint(counts, moves)
    dotted = len(moves) <= _FEW_MOVES and (camera or max(bins, features) > _LARGE_CELLS)
    return SourceMap(
        source_index=int(source["source_index"]),
        title=f"Source {source['source_index']}: “{label}”, {verdict}",
        summary=f"{kinds} of {plural(source['unique_candidates'], 'move')}.",
        witness_words=words,
        bins=bins,
        features=features,
        image=image,
        png=figures.png_bytes(image),
        witness=witness,
        spots=[spot(move) for _, move in moves.iterrows()] if dotted else [],
        outcomes=tally.index.tolist(),
        frame_shape=frame,
        timeline=cameras.timeline(bins, moves) if camera else None,
    )


def _witness_words(study: Study, move: pd.Series, clean: str, confirmation: dict | None) -> str:
    def place(bin_key: str, feature_key: str) -> str:
        width = study.manifest.bin_ms
        time = f" ({move[bin_key] * width:g} ms)" if width else ""
        if cameras.is_camera(study.frame_shape):
            polarity, y, x = np.unravel_index(int(move[feature_key]), study.frame_shape)
            return f"bin {move[bin_key]:.0f}{time} at x {x}, y {y}, polarity {polarity}"
        return f"bin {move[bin_key]:.0f}{time} of feature {move[feature_key]:.0f}"

    if pd.isna(move["from_bin"]):
        edit = f"Add one count to {place('to_bin', 'to_feature')}"
    elif pd.isna(move["to_bin"]):
        edit = f"Remove one count from {place('from_bin', 'feature')}"
    else:
        along_time = move["feature"] == move["to_feature"]
        end = f"bin {move['to_bin']:.0f}" if along_time else place("to_bin", "to_feature")
        edit = f"Move one count from {place('from_bin', 'feature')} to {end}"
    words = f"{edit}, and “{clean}” becomes “{study.class_name(move['candidate_prediction'])}”."
    if confirmation:
        result = "Confirmed" if confirmation["confirmed"] else "Not confirmed"
        words += f" {result} on {judge_name(study)}."
    return words


def _paint(counts: np.ndarray, moves: pd.DataFrame) -> Image.Image:
    """Two pixels a cell: the left for its move to an earlier bin, the right for a later one."""
    shades = np.repeat(np.minimum(counts, len(_GREYS) - 1).astype(np.uint8)[:, None], 2, axis=1)
    for shade, code in enumerate(_DRAWN, len(_GREYS)):
        chosen = moves[moves["transition_code"] == code]
        step = chosen["to_bin"] - chosen["from_bin"]
        for half, rows in enumerate([chosen[~(step > 0)], chosen[~(step < 0)]]):
            shades[rows["bin"], half, rows["row"]] = shade
    for axis in (0, 2):
        size = shades.shape[axis]
        starts = np.linspace(0, size, min(size, _MOST_CELLS), endpoint=False).astype(int)
        shades = np.maximum.reduceat(shades, starts, axis)
    image = Image.fromarray(np.ascontiguousarray(shades.reshape(-1, shades.shape[2]).T[::-1]))
    image.putpalette([round(255 * part) for color in _PALETTE for part in to_rgb(color)])
    return image


def save_map(study: Study, source_index: int, path: Path) -> None:
    """One source's map as a PNG, with axes, a key and its witness."""
    if source_index not in study.sources["source_index"].to_numpy():
        raise InputError(f"{study.folder} has no source {source_index}.")
    (drawn,) = source_maps(study, [source_index])
    with figures.style(), atomic(Path(path)) as partial:
        canvas = Canvas((9, 4.9), figures.DPI, layout="constrained")
        image = drawn.image.convert("RGB")
        if drawn.timeline:
            axes = canvas.add_subplot(1, 2, 1, xlabel="x", ylabel="y")
            _, height, width = drawn.frame_shape
            axes.imshow(image, extent=(-0.5, width - 0.5, height - 0.5, -0.5), interpolation="none")
            cameras.draw_timeline(canvas.add_subplot(1, 2, 2), drawn.timeline, drawn.bins)
        else:
            axes = canvas.add_subplot(xlabel="Time bin", ylabel="Feature")
            extent = (-0.5, drawn.bins - 0.5, -0.5, drawn.features - 0.5)
            axes.imshow(image, extent=extent, aspect="auto", interpolation="none")
        for spot in drawn.spots:
            axes.plot(spot.x, spot.y, "o", color=COLORS[spot.outcome], transform=axes.transAxes)
        key: list[Patch | Line2D] = [Patch(color=_GREYS[2], label="Counts")]
        key += [
            Patch(color=COLORS[name], label=f"{OUTCOMES[name]} move") for name in drawn.outcomes
        ]
        if ring := drawn.witness:
            look: dict = {"mfc": "none", "ms": 13, "mew": 1.6, "label": "Witness", "clip_on": False}
            key += axes.plot(ring.x, ring.y, "ko", transform=axes.transAxes, **look)
        canvas.legend(handles=key, loc="outside lower center", ncols=len(key))
        axes.locator_params(integer=True)
        title = f"{drawn.title}. {drawn.summary}"
        if drawn.timeline:  # The words run over both panels.
            canvas.suptitle(f"{title}\n{drawn.witness_words}", x=0.01, ha="left", size=9, wrap=True)
        else:
            axes.set_title(title, pad=24)
            axes.text(0, 1.03, drawn.witness_words, transform=axes.transAxes)
        canvas.savefig(partial, format="png")
