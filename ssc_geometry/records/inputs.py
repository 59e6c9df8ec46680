"""The table `inputs`: a panel's counts, stored so that later stages need no data file."""

from collections.abc import Iterator

from ssc_geometry.data.binding import Binding
from ssc_geometry.data.corpus import ArrayCorpus, Source
from ssc_geometry.data.splits import Panel, Split
from ssc_geometry.errors import InputError
from ssc_geometry.records.sparse import SPARSE_INPUTS, is_large, sparse_row
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter

_SOURCES_A_PART, _CELLS_A_PART = 64, 2**22


def store_inputs(writer: StudyWriter, split: Split, panel: Panel) -> None:
    if writer.study.has("inputs"):
        _demand_same_shape(writer, split)
        return
    # Storing is quick, so an unfinished table is begun again, however it was cut into parts.
    writer.discard("inputs")
    writer.discard(SPARSE_INPUTS)
    table, sparse_table = writer.table("inputs", bit_exact=True), None
    for part, sources in enumerate(_parts(split, panel)):
        columns = {
            "source_index": [source.id for source in sources],
            "label": [source.label for source in sources],
            "horizon_steps": [source.counts.shape[0] for source in sources],
            "features": [source.counts.shape[1] for source in sources],
            "counts": [None if is_large(counts) else counts.ravel() for _, _, counts in sources],
        }
        table.write(part, columns)
        if rows := [sparse_row(index, counts) for index, _, counts in sources if is_large(counts)]:
            sparse_table = writer.table(SPARSE_INPUTS, bit_exact=True)
            sparse_table.write(part, {name: [row[name] for row in rows] for name in rows[0]})
    if sparse_table:
        sparse_table.finish()
    table.finish()


def _parts(split: Split, panel: Panel) -> Iterator[list[Source]]:
    """Few enough sources at a time that their dense counts stay small."""
    sources: list[Source] = []
    for position in panel.positions:
        sources.append(split[position])
        cells = sum(source.counts.size for source in sources)
        if len(sources) == _SOURCES_A_PART or cells >= _CELLS_A_PART:
            yield sources
            sources = []
    if sources:
        yield sources


def _demand_same_shape(writer: StudyWriter, split: Split) -> None:
    """The data's hash is of flat counts. A study that recorded no shape goes on as flat."""
    stored = tuple(writer.manifest.details.get("frame_shape", split.frame_shape))
    if stored != split.frame_shape:
        raise InputError(
            f"{writer.folder} holds another study, whose frames have the shape {stored}. "
            "Choose another folder."
        )


def stored_split(study: Study) -> Split:
    """The sources that a study holds, without the rest of their split."""
    ids, labels, counts = zip(*study.inputs(), strict=True)
    corpus = ArrayCorpus(counts, labels)
    corpus.class_names = study.manifest.class_names
    corpus.frame_shape = study.frame_shape
    binding = Binding("stored inputs", study.manifest.tables["inputs"].canonical_sha256)
    return Split(corpus, binding, ids, "panel")
