"""Recorded candidates evaluated again, on one device or on two."""

from collections.abc import Iterable

from ssc_geometry.analysis import replay as analysis
from ssc_geometry.analysis.execution import ScoreGaps
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.study import Study
from ssc_geometry.report.blocks import DEVICES, OUTCOMES, NotRun, Section, command, not_run
from ssc_geometry.report.sections.census import no_census
from ssc_geometry.report.tables import NOT_RUN, Table, count, named, plural

_MEASURES = {"same_type": "same outcome", "same_class": "same class"}


def _gap_words(gaps: ScoreGaps | None) -> str:
    if gaps is None:
        return "No recorded scores were there to compare."
    words = f"{gaps.identical:,} of {plural(gaps.vectors, 'score vector')} are equal bit for bit."
    if gaps.identical < gaps.vectors:
        words += (
            f" A vector's largest difference has the median {gaps.median:.3g}, the 95th "
            f"percentile {gaps.p95:.3g} and the maximum {gaps.max:.3g}."
        )
    return words


def replay_words(study: Study, name: str) -> str:
    made, table = study.manifest.tables[name].attributes, study.arrow(name)
    totals = analysis.agreement(table).loc[["total", "preserved"]].sum()
    kept = analysis.persistence(table)
    sample = f" ({made['sample']})" if made.get("sample") else ""
    words = (
        f"The {made['engine']} engine on the {DEVICES.get(made['device'], made['device'])} "
        f"replayed {plural(totals['candidates'], 'candidate')}{sample}. "
        f"{totals['same_class']:,} have the recorded class and {totals['same_type']:,} the "
        f"recorded outcome. {_gap_words(analysis.recorded_gaps(table))}"
    )
    if kept.recorded:
        words += (
            f" Of {plural(len(kept.recorded), 'vulnerable source')}, "
            f"{len(set(kept.recorded) & set(kept.replayed)):,} stay vulnerable; the first adverse "
            f"move stays adverse in {kept.witnesses_adverse:,} and keeps its class in "
            f"{kept.witnesses_same_class:,}."
        )
    if new := sorted(set(kept.replayed) - set(kept.recorded)):
        words += f" Vulnerable only in the replay: source {', '.join(map(str, new))}."
    return words


def _by_device(study: Study, engine: str) -> dict[str, str]:
    variants = study.variants("replay", engine=engine)
    return {made["device"]: name for name, made in variants.items()}


def agreement_table(study: Study, engine: str, devices: Iterable[str] = DEVICES) -> Table:
    """Table A.3 for one engine. A device that it did not run on says so."""
    found = {d: analysis.agreement(study.arrow(n)) for d, n in _by_device(study, engine).items()}
    frame = next(iter(found.values()))[[]]
    columns = {"Recorded outcome": named("outcome", OUTCOMES)}
    for device in devices:
        for key, words in ({"candidates": "replayed"} | _MEASURES).items():
            frame = frame.assign(
                **{f"{device}_{key}": found[device][key] if device in found else None}
            )
            columns[f"{DEVICES[device]}: {words}"] = count(f"{device}_{key}", NOT_RUN)
    name = "table_a3" if engine == "reference" else f"table_a3_{engine}"
    return Table(name, f"Replay on the {engine} engine", frame.reset_index(), columns)


def pairing(study: Study, engine: str) -> str | NotRun:
    tables = _by_device(study, engine)
    if missing := [device for device in DEVICES if device not in tables]:
        remedy = command(study, "replay", "--engine", engine, "--device", missing[0])
        return NotRun(f"CPU against GPU on the {engine} engine: not run.", remedy)
    both = analysis.pair_replays(*(study.arrow(tables[device]) for device in DEVICES))
    return (
        f"CPU against GPU: of {plural(both.candidates, 'candidate')} replayed on both, "
        f"{both.same_label:,} have the same class and {both.same_type:,} the same outcome. "
        f"{_gap_words(both.gaps)}"
    )


def replay(findings: Findings) -> Section:
    study, section = findings.study, Section("replay", "Replay")
    for engine in sorted({made["engine"] for made in study.variants("replay").values()}):
        section.blocks.extend(replay_words(study, n) for n in _by_device(study, engine).values())
        section.blocks.extend([agreement_table(study, engine), pairing(study, engine)])
    if not section.blocks:
        no_replay = no_census(study) if study.manifest.verdict_only else not_run(study, "replay")
        section.blocks.append(no_replay)
    return section
