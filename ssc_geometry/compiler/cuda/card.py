"""One card: torch gives its memory and streams, and NVIDIA's driver loads and launches code.

Whatever goes wrong on a card is a RuntimeError, as it is in torch.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

import torch

from ssc_geometry.compiler.cuda import nvrtc
from ssc_geometry.compiler.cuda.code import WARP
from ssc_geometry.compiler.cuda.frame import FUNCTION


class Function(NamedTuple):
    handle: c_void_p
    warps: int  # So many fill the card.


class Card:
    """The tests' emulator gives it another driver, runtime and compiler, and the CPU's memory."""

    def __init__(
        self,
        device: torch.device,
        driver: ctypes.CDLL,
        runtime: Any = torch.cuda,
        compiler: Callable[[str, str], bytes] = nvrtc.machine_code,
    ) -> None:
        self.device, self._driver, self._runtime, self._compiler = device, driver, runtime, compiler
        self._properties = runtime.get_device_properties(device)
        handle, self._context = c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(handle), device.index or 0)
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), handle)  # It is torch's too.

    def load(self, source: str) -> Function:
        image = self._compiler(source, f"sm_{self._properties.major}{self._properties.minor}")
        module, function, blocks = c_void_p(), c_void_p(), c_int()
        with self._current():
            self._call("cuModuleLoadData", byref(module), image)
            self._call("cuModuleGetFunction", byref(function), module, FUNCTION.encode())
            occupancy = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            self._call(occupancy, byref(blocks), function, WARP, c_size_t(0))
        return Function(function, blocks.value * self._properties.multi_processor_count)

    def run(self, function: Function, warps: int, *arguments: int) -> None:
        """Launch it and wait. It has a stream of its own, so that copies go on beside it."""
        values = [c_longlong(argument) for argument in arguments]
        addresses = (c_void_p * len(values))(*map(ctypes.addressof, values))
        grid, block, stream = (warps, 1, 1), (WARP, 1, 1), self._runtime.Stream(self.device)
        # Torch hands out memory that its own stream may still be working in.
        stream.wait_stream(self._runtime.current_stream(self.device))
        on = c_void_p(stream.cuda_stream)
        with self._current():
            self._call("cuLaunchKernel", function.handle, *grid, *block, 0, on, addresses, None)
        stream.synchronize()

    def free_bytes(self) -> int:
        """With what torch has taken and does not use."""
        runtime, device = self._runtime, self.device
        unused = runtime.memory_reserved(device) - runtime.memory_allocated(device)
        return runtime.mem_get_info(device)[0] + unused

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The driver's calls go to the calling thread's context, and a new thread has none."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _call(self, name: str, *arguments: Any) -> None:
        if error := getattr(self._driver, name)(*arguments):
            words = c_char_p()
            self._driver.cuGetErrorString(error, byref(words))
            raise RuntimeError(f"{name} failed: {(words.value or b'unknown error').decode()}.")


def open_card(name: str) -> Card:
    """`name` is torch's, such as cuda:1."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise RuntimeError(f"NVIDIA's driver cannot be loaded: {error}.") from None
    nvrtc.library()
    return Card(torch.empty(0, device=name).device, driver)
