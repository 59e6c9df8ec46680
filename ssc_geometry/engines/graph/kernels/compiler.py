"""Compile a driver for this processor, and keep the machine code in the user's cache."""

import ctypes
import os
from functools import cache, lru_cache
from typing import Any

import llvmlite
from llvmlite import binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from ssc_geometry.caching import cached
from ssc_geometry.engines.graph.kernels.driver import ARGUMENTS, FUNCTION, Driver
from ssc_geometry.engines.graph.kernels.ir import POINTER

_SIGNATURE = ctypes.CFUNCTYPE(
    ctypes.c_int64,
    *(ctypes.c_void_p if k == POINTER else ctypes.c_int64 for k in ARGUMENTS.values()),
)


class Compiled:
    """A call releases the GIL. Arrays are passed by their address."""

    def __init__(self, machine_code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()
        self._function = _SIGNATURE(self._engine.get_function_address(FUNCTION))

    def __call__(self, **arguments: Any) -> int:
        given = (arguments[name] for name in ARGUMENTS)
        return self._function(*(x.ctypes.data if hasattr(x, "ctypes") else x for x in given))


@lru_cache(maxsize=32)
def compiled(driver: Driver) -> Compiled:
    source = driver.source()
    key = source, _processor(), llvmlite.__version__
    with global_compiler_lock:  # numba uses the same LLVM, which is not thread-safe.
        return Compiled(cached("kernels", key, lambda: _machine_code(source)))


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
