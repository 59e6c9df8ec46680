"""Copy a study, to add to it and leave the original as it is."""

import shutil
from dataclasses import replace
from pathlib import Path

from ssc_geometry.errors import InputError
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.records.writer import write_study


def copy_study(study: Study, out: Path) -> Study:
    """`out` may hold an earlier copy, whole or in part, but nothing else."""
    verify_records(study)
    with write_study(out, replace(study.manifest, tables={})) as writer:
        for name, entry in study.manifest.tables.items():
            if name not in writer.manifest.tables:
                (out / name).mkdir(exist_ok=True)
                for file in study.files(name):
                    shutil.copyfile(file, out / name / file.name)
                writer.manifest.tables[name] = entry
        if (
            not study.record_hashes().items()
            <= {n: e.canonical_sha256 for n, e in writer.manifest.tables.items()}.items()
        ):
            raise InputError(
                f"{out} holds other records than {study.folder}. Choose another folder."
            )
        checkpoint = study.manifest.checkpoint
        if (
            checkpoint
            and (study.folder / checkpoint.name).is_file()
            and not out.samefile(study.folder)
        ):
            shutil.copyfile(study.folder / checkpoint.name, out / checkpoint.name)
        writer.save()
        return writer.study
