"""Compile CUDA C with NVRTC, a library that comes with a CUDA build of torch."""

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ssc_geometry.support.caching import cached

# Every operation is rounded by itself and to the last bit, as on a CPU.
EXACT = ("--fmad=false", "--prec-div=true", "--prec-sqrt=true", "--ftz=false")


def machine_code(source: str, architecture: str) -> bytes:
    """For a card such as sm_90. It is kept in the user's cache."""
    major, minor = c_int(), c_int()
    _call("nvrtcVersion", byref(major), byref(minor))
    options = [f"--gpu-architecture={architecture}", *EXACT]
    key = source, options, major.value, minor.value
    return cached("kernels", key, lambda: _compiled(source, options))


def _compiled(source: str, options: list[str]) -> bytes:
    program = c_void_p()
    _call("nvrtcCreateProgram", byref(program), source.encode(), b"kernels.cu", 0, None, None)
    try:
        words = (c_char_p * len(options))(*(option.encode() for option in options))
        if library().nvrtcCompileProgram(program, len(options), words):
            log = _fetch("nvrtcGetProgramLog", program).decode(errors="replace").strip("\0\n")
            lines = sorted(log.splitlines(), key=lambda line: "error" not in line)
            raise RuntimeError("NVRTC cannot compile the kernels: " + "\n".join(lines))
        return _fetch("nvrtcGetCUBIN", program)
    finally:
        _call("nvrtcDestroyProgram", byref(program))


def _fetch(name: str, program: c_void_p) -> bytes:
    size = c_size_t()
    _call(f"{name}Size", program, byref(size))
    content = ctypes.create_string_buffer(size.value)
    _call(name, program, content)
    return content.raw


def _call(name: str, *arguments: Any) -> None:
    if error := getattr(library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with the error {error}.")


@cache
def library() -> ctypes.CDLL:
    """That of torch's version of CUDA: from the wheel that torch depends on, or the system's."""
    major = (torch.version.cuda or "13").partition(".")[0]
    name = f"nvrtc64_{major}0_0.dll" if sys.platform == "win32" else f"libnvrtc.so.{major}"
    in_wheels = (path for folder in sys.path for path in Path(folder).glob(f"nvidia/*/lib/{name}"))
    path = next(in_wheels, None)
    try:
        # NVRTC asks for these by name when it compiles, and does not look beside itself.
        for builtins in path.parent.glob("libnvrtc-builtins.so.*") if path else ():
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(path or name))
    except OSError as error:
        raise RuntimeError(f"NVRTC, which comes with torch, cannot be loaded: {error}.") from None
