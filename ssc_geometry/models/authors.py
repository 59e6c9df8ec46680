"""Whose code a file or a class is. This is the one definition of "the user's code"."""

import site
import sys
import sysconfig
from enum import Enum, auto
from functools import cache
from pathlib import Path

import torch

_PACKAGE = Path(__file__).parents[1]


class Author(Enum):
    PLUMBING = auto()  # Python, torch and this package: never a part of the model.
    LIBRARY = auto()  # Any other installed package, and the networks that this one brings.
    USER = auto()  # All else, also what was typed into a prompt or a notebook.


# The first folder that holds a file decides, since some lie within others.
_FOLDERS = [
    (_PACKAGE / "networks", Author.LIBRARY),
    (_PACKAGE / "models" / "nir", Author.LIBRARY),
    (_PACKAGE, Author.PLUMBING),
    (Path(torch.__file__).parent, Author.PLUMBING),
    *((Path(folder), Author.LIBRARY) for folder in site.getsitepackages()),
    (Path(site.getusersitepackages()), Author.LIBRARY),
    (Path(sysconfig.get_path("stdlib")), Author.PLUMBING),
]


@cache
def author_of_file(name: str) -> Author:
    if name.startswith("<frozen"):
        return Author.PLUMBING
    holding = (author for folder, author in _FOLDERS if Path(name).is_relative_to(folder))
    return next(holding, Author.USER)


def author_of_class(kind: type) -> Author:
    if file := getattr(sys.modules.get(kind.__module__), "__file__", None):
        return author_of_file(file)
    return Author.PLUMBING if package_of(kind) in sys.stdlib_module_names else Author.USER


def package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]
