"""Watch one run of a model, and put what depends on its input on the tape.

The recorder sees every operation that reaches torch's dispatcher, also inside custom autograd
functions and TorchScript. It never raises into the model, which might catch that: it notes why
there is no graph, and lets the run finish.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from ssc_geometry.graph.capture import lowering
from ssc_geometry.graph.capture.calls import Call
from ssc_geometry.graph.capture.dtypes import WHOLE_TYPES
from ssc_geometry.graph.capture.names import OPAQUE, PAIR
from ssc_geometry.graph.capture.pairs import Pairs
from ssc_geometry.graph.capture.shadows import Shadows, constant_names
from ssc_geometry.graph.capture.spectra import Spectra
from ssc_geometry.graph.capture.stand_ins import StandInWatch
from ssc_geometry.graph.capture.sums import Sums
from ssc_geometry.graph.capture.symbols import Context, NoExactForm
from ssc_geometry.graph.capture.tape import Tape
from ssc_geometry.graph.nodes import CaptureError
from ssc_geometry.models import draws
from ssc_geometry.models.authors import Author, author_of_file
from ssc_geometry.models.draws import DispatchMode
from ssc_geometry.support.progress import Advance


@contextmanager
def _unfused() -> Iterator[None]:
    """TorchScript and attention then run as plain operations, which have formulas."""
    with torch.jit.optimized_execution(False), sdpa_kernel(SDPBackend.MATH):
        yield


class Recorder(DispatchMode):
    def __init__(self, tape: Tape, pairs: Pairs, advance: Advance) -> None:
        super().__init__()
        self.tape, self.shadows, self._advance = tape, Shadows(), advance
        self.refusal: str | None = None
        shadows, self._spectra = self.shadows, Spectra()
        self.context = Context(tape, Sums(tape), shadows.names, shadows.varies, shadows.has, pairs)
        self._opaque_reasons: list[str] = []
        self._outermost: FrameType | None = None

    def run(self, function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        self.shadows.assign(batch, self.tape.input.reshape(batch.shape))
        self._outermost = sys._getframe()
        watch = StandInWatch(self._exit, self._varies, self._reveal)
        try:
            with torch.no_grad(), _unfused(), watch, self:
                return function(batch)
        except Exception as error:
            if not watch.made:
                raise
            raise CaptureError("takes values that depend on its input out of torch") from error
        finally:
            watch.withdraw()

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{reason} ({self._line()})"

    def opaque_reason(self, names: np.ndarray) -> str | None:
        last = int(names.max(initial=0))
        if last >= OPAQUE:
            return self._opaque_reasons[last - OPAQUE]
        return "puts out whole numbers that are too large for float32" if last >= PAIR else None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around the recorder's own use of tensors, which is not the model's."""
        self.tape.site = hash(tuple([(id(f.f_code), f.f_lineno) for f in self._frames()]))
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                yield
        except CaptureError as error:
            self.refuse(str(error))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.refusal or (func.is_view and not draws.is_composite(func)):
            return func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            call = Call(func, args, kwargs)
            followed = [tensor for tensor in call.tensors if self.shadows.has(tensor)]
            if draws.is_composite(func):
                with self:
                    return func._op_dk(draws.COMPOSITE, *args, **kwargs)
            if not followed or call.is_view:
                return func(*args, **kwargs)
            for tensor in call.written:
                with self.working():
                    self.shadows.follow(tensor)
            result = func(*args, **kwargs)
            with self.working():
                self._record(call, followed, result)
            self._advance(1)
            return result

    def _exit(self, name: str, tensors: list[Tensor]) -> None:
        """A value that reaches Python may send one neighbor in ten thousand down another branch."""
        if any(map(self._varies, tensors)):
            self._reveal(name)

    def _reveal(self, name: str) -> None:
        self.refuse(f"takes values that depend on its input out of torch, by `{name}`")

    def _varies(self, tensor: Tensor) -> bool:
        with self.working():
            return not self.refusal and self.shadows.varies(tensor)
        return False  # Its memory cannot be followed, and the capture has been refused.

    def _record(self, call: Call, followed: list[Tensor], result: Any) -> None:
        outputs = [result] if isinstance(result, Tensor) else tree_leaves(result)
        newest = max(int(self.shadows.names(tensor).max(initial=-1)) for tensor in followed)
        if newest < 0 or call.ignores_values:
            for tensor in call.written:
                self.shadows.assign(tensor, constant_names(tensor))
            return
        if not all(isinstance(x, Tensor | None) for x in outputs) or call.shapes_by(self.shadows):
            raise CaptureError(f"lets its input decide a Python value or a shape, by `{call.name}`")
        tensors = [tensor for tensor in outputs if tensor is not None and tensor.numel()]
        if any(tensor.layout != torch.strided for tensor in tensors):
            raise CaptureError(f"makes a sparse tensor from its input, by `{call.name}`")
        if result is None and not call.written:
            raise CaptureError(f"hands its input to `{call.name}`, which returns nothing")
        if not call.written and all(map(self.shadows.has, tensors)):
            return  # A view that does not say so.
        names, how = [], ""
        for tensor in tensors[:1]:
            self.context.pairs.watch((self.tape.site, call.name), tensor)
            self.tape.is_whole = tensor.dtype in WHOLE_TYPES
        if tensors and newest < OPAQUE:
            try:
                names = lowering.result_names(self.context, self._spectra, call, tensors)
            except NoExactForm as error:
                how = f" {error}".rstrip()
        if names:
            for tensor, own in zip(tensors, names, strict=False):
                self.shadows.assign(tensor, own)
            rest, how = tensors[len(names) :], " for more than its first result"
        else:
            rest = [*tensors, *call.written]
        if rest and newest < OPAQUE:
            # It matters only if it reaches the scores. Models also compute what they only log.
            newest = OPAQUE + len(self._opaque_reasons)
            self._opaque_reasons.append(f"uses `{call.name}`{how} ({self._line()})")
        for tensor in rest:
            self.shadows.assign(tensor, np.array(newest))

    def _frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not self._outermost:
            if author_of_file(frame.f_code.co_filename) is not Author.PLUMBING:
                yield frame
            frame = frame.f_back

    def _line(self) -> str:
        frame = next(self._frames(), None)
        if frame is None:
            return "in one of torch's own modules"
        return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
