"""The probe of a project's GPU packages besides its frameworks, run by the environment's Python."""

import glob
import os
import re
import sysconfig
from importlib import import_module
from importlib.util import find_spec
from typing import Iterator, List, Sequence

from .libraries import loaded
from .result import PASSED, Failure, Result, doing, skipped


def imports(modules: Sequence[str], loading: Sequence[str], has_driver: bool) -> Iterator[Result]:
    """Import each, which is where one that was built for another torch or CUDA fails."""
    extensions, imported, waiting = _extensions(), [], []
    if extensions and find_spec("torch"):
        doing("import torch")
        import_module("torch")  # They link its libraries.
    for module in [*modules, *extensions]:
        doing(f"import {module}")
        try:
            import_module(module)
        except ImportError as error:
            if "libcuda.so" in str(error) and not has_driver:
                waiting.append(module)
                continue
            if "does not define module export" not in str(error):  # A library of torch.ops.
                raise
        if module in loading and not loaded("cublas"):
            raise Failure(f"{module} cannot load libcublas", "cuda-library-missing")
        imported.append(module)
    if imported:
        rest = f"; {', '.join(waiting)} cannot until there is a driver" if waiting else ""
        yield Result(PASSED, f"imports {', '.join(imported)}{rest}")
    elif waiting:
        yield skipped(f"{', '.join(waiting)} cannot be imported until there is a driver")
    else:
        yield skipped("the project has no other GPU package")


def _extensions() -> List[str]:
    """The modules with CUDA code of the packages that came from a folder or a repository."""
    site, modules = sysconfig.get_paths()["purelib"], []
    for origin in glob.glob(os.path.join(glob.escape(site), "*.dist-info/direct_url.json")):
        with open(os.path.join(os.path.dirname(origin), "RECORD"), encoding="utf-8") as record:
            for path, module in re.findall(r"(?m)^(([\w/]+)\.cpython-[\w-]+\.so),", record.read()):
                with open(os.path.join(site, path), "rb") as file:
                    if b"libcudart" in file.read(1 << 22):
                        modules.append(module.replace("/", "."))
    return sorted(modules)
