"""Copy a study, to add to it and leave the original as it is."""

import shutil
from dataclasses import replace
from pathlib import Path

from ssc_geometry.errors import InputError
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.records.writer import StudyWriter, write_study
from ssc_geometry.support.files import atomic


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
            held = writer.manifest.tables[name]
            if entry.bit_exact and held.canonical_sha256 != entry.canonical_sha256:
                raise InputError(f"{out} holds other records of {name}. Choose another folder.")
        if checkpoint := study.manifest.checkpoint:
            kept, copy = study.folder / checkpoint.name, out / checkpoint.name
            if kept.is_file() and not copy.exists():
                with atomic(copy) as partial:
                    shutil.copyfile(kept, partial)
        for name in study.manifest.attachments:
            writer.attach(name, (study.folder / name).read_bytes())
        writer.save()
        return writer.study


def keep_checkpoint(writer: StudyWriter, checkpoint: Path) -> None:
    """Copy a checkpoint that will not stay where it lies into the study that it made."""
    binding = writer.manifest.checkpoint
    if binding and binding.path:
        with atomic(writer.folder / binding.name) as copy:
            shutil.copyfile(checkpoint, copy)
        binding.path = binding.name
        writer.save()
