"""Which of the stages a request gets."""

from collections.abc import Sequence

from ssc_geometry.errors import InputError
from ssc_geometry.request import Request
from ssc_geometry.stages.stage import Job, Stage

_NO_CENSUS = "it needs a census, and verdict_only makes none"


def refuse_unknown(known: Sequence[Stage], request: Request) -> None:
    names = [stage.name for stage in known]
    choice = f"Choose among {', '.join(names)}. The check always runs."
    if request.stages is not None and not request.stages:
        raise InputError(f"No stage is named. {choice}")
    for name in request.stages or ():
        if name not in names:
            raise InputError(f"There is no stage {name!r}. {choice}")


def select(known: Sequence[Stage], job: Job) -> tuple[list[Stage], dict[str, str]]:
    """The stages to run, validated. If none was named, also why each of the others is skipped."""
    request, unsupported = job.request, job.subject.traits.unsupported
    if request.verdict_only:
        unsupported = {s.name: _NO_CENSUS for s in known if "census" in s.needs} | dict(unsupported)
    skipped, usual = {}, [stage for stage in known if stage.option is None]
    if request.stages is None:
        for stage in usual:
            if reason := unsupported.get(stage.name) or stage.left_out(request):
                skipped[stage.name] = reason
        wanted = {stage.name for stage in usual} - skipped.keys()
    else:
        wanted = set(request.stages)
    for stage in known:
        if stage.option and getattr(request, stage.option):
            wanted.add(stage.name)
        elif stage.option and stage.name in wanted:
            raise InputError(f"The stage {stage.name} needs the option {stage.option}.")
    if request.study is None:  # A reopened study holds what its earlier stages wrote.
        for stage in reversed(known):
            if stage.name in wanted:
                wanted.update(stage.needs)
    chosen = [stage for stage in known if stage.name in wanted]
    for stage in chosen:
        if reason := unsupported.get(stage.name):
            lacking = "study" if reason is _NO_CENSUS else "model"
            raise InputError(f"This {lacking} cannot have the stage {stage.name}: {reason}.")
        stage.validate(job)
    return chosen, {name: reason for name, reason in skipped.items() if name not in wanted}
