"""Find what a model is made of, also behind a function, and hold it in evaluation mode."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch
from torch import nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.state import Snapshot, holders


def owner_of(model: Any) -> Any:
    """The object behind a bound method, such as `net.forward`; else the model itself."""
    return model.__self__ if inspect.ismethod(model) else model


def outermost(parts: Iterable[Any]) -> list[Any]:
    """Each part once, without the modules that another one has registered."""
    distinct = list({id(part): part for part in parts}.values())
    modules = [part for part in distinct if isinstance(part, nn.Module)]
    inner = {id(child) for module in modules for name, child in module.named_modules() if name}
    return [part for part in distinct if id(part) not in inner]


@contextmanager
def borrowed(part: Any) -> Iterator[None]:
    """Evaluation mode for a while. The part is handed back with its own mode and state."""
    with ExitStack() as undo:
        if isinstance(part, nn.Module):
            learning = [(weights, weights.requires_grad) for _, weights in part.named_parameters()]
            undo.callback(_restore_learning, learning)
            # A frozen TorchScript module has no mode.
            modes = [(m, m.training) for _, m in part.named_modules() if hasattr(m, "training")]
            undo.callback(_restore_modes, modes)
            _set_to_evaluation(part)
        undo.callback(Snapshot(holders([part])).restore)
        yield


def _set_to_evaluation(module: nn.Module) -> None:
    try:
        module.eval()
    except TypeError as error:
        raise InputError(
            f"The model's eval() fails: {error}. If it has a method train of its own that is "
            "not torch's switch of mode, rename that."
        ) from error


def _restore_modes(modes: list[tuple[nn.Module, bool]]) -> None:
    """Through `train`, which a module may extend. Parents come first, since it recurses."""
    for module, training in modes:
        if module.training != training:
            module.train(training)


def _restore_learning(learning: list[tuple[nn.Parameter, bool]]) -> None:
    """A module's own `train` may freeze and thaw its weights, also those that the user froze."""
    for weights, learns in learning:
        if weights.requires_grad != learns:
            weights.requires_grad = learns


def modules_used(run: Callable[[], Any]) -> list[nn.Module]:
    """The modules that `run` uses. Each is borrowed just before its first method runs.

    A forward hook would miss `net.forward(x)` and `net.simulate(x)`; a profiler sees them all.
    """
    seen: dict[int, nn.Module] = {}
    with ExitStack() as undo:

        def on_call(frame: FrameType) -> None:
            code = frame.f_code
            if not code.co_argcount or code.co_varnames[0] != "self":
                return
            module = frame.f_locals.get("self")
            if not issubclass(type(module), nn.Module) or id(module) in seen:
                return
            assert module is not None
            if "_modules" not in vars(module):  # It is being built, so it is not one that lasts.
                seen[id(module)] = module
                return
            seen.update({id(child): child for _, child in module.named_modules()})
            lasting.append(module)
            undo.enter_context(borrowed(module))

        lasting: list[nn.Module] = []
        follow_calls(run, on_call)
    return lasting


def follow_calls(run: Callable[[], Any], on_call: Callable[[FrameType], None]) -> None:
    """Show `on_call` each Python function that `run` calls, just as it begins."""
    with uncompiled():  # Compiled code calls nothing that could be seen.
        earlier = sys.getprofile()
        sys.setprofile(lambda frame, event, _: on_call(frame) if event == "call" else None)
        try:
            run()
        finally:
            sys.setprofile(earlier if callable(earlier) else None)


def uncompiled() -> AbstractContextManager[Any]:
    """For a while, what `torch.compile` has wrapped runs as it was written."""
    is_in_use = "torch._dynamo" in sys.modules  # Importing it takes seconds.
    return torch.compiler.set_stance("force_eager") if is_in_use else nullcontext()
