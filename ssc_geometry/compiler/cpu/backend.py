"""Compile for this processor, keep the machine code in the user's cache, and call it."""

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from ssc_geometry.compiler.backend import ARGUMENTS, Tuning
from ssc_geometry.compiler.code import POINTER, Code, Value
from ssc_geometry.compiler.cpu.code import FUNCTION, LlvmCode
from ssc_geometry.compiler.layout import aligned_zeros
from ssc_geometry.support.caching import cached

_C_TYPES = [ctypes.c_void_p if kind == POINTER else ctypes.c_int64 for kind in ARGUMENTS.values()]


class Launch:
    """Runs all neighbors on the calling thread, with the GIL released."""

    def __init__(self, machine_code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()
        address = self._engine.get_function_address(FUNCTION)
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, *_C_TYPES)(address)

    def __call__(self, **arguments: Any) -> bool:
        arguments["work"] = aligned_zeros(arguments["work_bytes"])
        arguments["masks"] = aligned_zeros(arguments["mask_bytes"])
        given = (arguments[name] for name in ARGUMENTS)
        addressed = (x.ctypes.data if isinstance(x, np.ndarray) else x for x in given)
        return bool(self._function(*addressed))


@dataclass(frozen=True)
class Cpu:
    tuning: Tuning

    def compile(self, write: Callable[[Code], Value]) -> Launch:
        code = LlvmCode()
        source = code.source(write(code))
        key = source, _processor(), llvmlite.__version__
        return Launch(cached("kernels", key, lambda: _machine_code(source)))

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    download = upload  # Its memory is the host's.

    def repeated(self, row: np.ndarray, times: int) -> np.ndarray:
        return np.tile(row, (times, 1))


_TUNING = Tuning(
    lanes=16,  # A cache line.
    register_bytes=256,  # Half of AVX2's registers.
    convolution_lanes=(32, 16, 8, 4, 2, 1),
    cached_bytes=2**19,
    copied_changes=8,
    unzipped_terms=16,
)
CPU = Cpu(_TUNING)


def like(other: Tuning) -> Cpu:
    """The CPU with another back end's tiles, so that it can make that one's clean runs."""
    return Cpu(replace(_TUNING, lanes=other.lanes))


def _machine_code(source: str) -> bytes:
    machine, module = _target_machine(), llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


@cache
def _processor() -> tuple[str, str]:
    """Its name and features. numba's variables hold these kernels to an older one too."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target_machine() -> Any:
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, codemodel="jitdefault", jit=True)
