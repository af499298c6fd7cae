"""Copied into an environment whose framework is to load a component, such as TensorRT.

Like hook.py it runs at every start of Python 3.6 or later, and waits for the framework's import.
"""

import sys


class OnImport:
    def __init__(self, framework: str, folder: str, below: "int | None") -> None:
        self.framework, self.folder, self.below = framework, folder, below

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == self.framework:
            self.framework = ""
            if self.below is None or driver_branch() < self.below:
                load_all(self.folder)


def driver_branch() -> float:
    try:
        with open("/sys/module/nvidia/version") as file:
            return int(file.read().split(".")[0])
    except OSError:
        return 0


def load_all(folder: str) -> None:
    import contextlib
    import ctypes
    from glob import glob

    # Twice, since one may need another whose name comes later.
    for path in sorted(glob(folder + "/lib*.so.*")) * 2:
        with contextlib.suppress(OSError):
            ctypes.CDLL(path)


def watch(framework: str, folder: str, below: "int | None") -> None:
    """`below` is the driver branch from which on the folder must be left alone."""
    # Behind the environment's own hook, which loads the CUDA libraries that these need.
    sys.meta_path.insert(1, OnImport(framework, folder, below))
