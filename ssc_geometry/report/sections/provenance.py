"""What made the study."""

import pandas as pd

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.report.blocks import Section
from ssc_geometry.report.tables import Table, cell, count, named, plural


def provenance(findings: Findings) -> Section:
    manifest, section = findings.study.manifest, Section("provenance", "What made this study")
    if checks := manifest.details.get("checks"):
        frame = pd.DataFrame(checks, columns=["name", "status", "detail", "advice"]).fillna("")
        columns = {
            "Check": cell("{name}"),
            "Result": cell("{status}"),
            "Detail": cell("{detail} {advice}"),
        }
        section.blocks.append(Table("checks", "Checks of the model", frame, columns, labels=3))
    facts = {"Execution contract": manifest.contract}
    for role, binding in [("Model", manifest.checkpoint), ("Data", manifest.data)]:
        if binding:
            facts[role] = f"{binding.name} (SHA-256 {binding.sha256 or 'unknown'})"
    for key in ("selection", "neighborhood", "bin_ms"):
        if manifest.options.get(key):
            facts[key.replace("_ms", " width (ms)").capitalize()] = str(manifest.options[key])
    for part, words in manifest.details.get("convention", {}).items():
        facts[f"Calling the model: {part}"] = words
    if graph := manifest.details.get("graph"):
        size = f"{plural(graph['nodes'], 'node')}, {plural(graph['horizons'], 'horizon')}"
        facts["Graph"] = f"{size} (SHA-256 {graph['sha256']})"
    if "archive" not in manifest.details:  # An import's runtime did not make its records.
        facts["Runtime"] = ", ".join(f"{key} {v}" for key, v in manifest.runtime.items() if v)
        facts["Code (SHA-256)"] = ", ".join(f"{digest:.16}" for digest in manifest.code_versions)
    frame = pd.DataFrame(facts.items(), columns=["item", "value"])
    columns = {"Item": cell("{item}"), "Value": cell("{value}")}
    section.blocks.append(Table("provenance", "Bindings", frame, columns, labels=2))
    frame = pd.DataFrame(
        [(name, t.rows, t.bit_exact, t.canonical_sha256) for name, t in manifest.tables.items()],
        columns=["table", "rows", "bit_exact", "canonical_sha256"],
    )
    columns = {
        "Table": cell("{table}"),
        "Rows": count("rows", "unfinished"),
        "Same on every device": named("bit_exact", {True: "yes", False: "no"}),
        "Hash of its values": cell("{canonical_sha256:.16}", "unfinished"),
    }
    section.blocks.append(Table("records", "Record tables", frame, columns, folded=True))
    return section
