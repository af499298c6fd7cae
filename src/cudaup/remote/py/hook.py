"""Copied into each environment, so that its `python` works with nothing activated.

It runs at every start of that Python, 3.6 or later, so it does nothing until the framework is
imported. A library that is already loaded satisfies a later dlopen of its name. That does the
work of LD_LIBRARY_PATH for this process alone, and holds where a wheel's RUNPATH is wrong.
"""

import os
import sys

# Each comes after those that it needs, so that no other copy of one is found first.
LIBRARIES = "nvJitLink cudart nvrtc cublasLt cublas cufft curand cusparse cusolver cudnn cupti"


class OnImport:
    def __init__(self, framework: str, folders: "list[str]", home: str) -> None:
        self.framework, self.folders, self.home = framework, folders, home

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == self.framework:
            self.framework = ""
            self.prepare()

    def prepare(self) -> None:
        import contextlib
        import ctypes
        from glob import glob

        wheels = os.path.join(os.path.dirname(__file__), "nvidia")
        folders = self.folders + glob(wheels + "/*/lib")
        for library in LIBRARIES.split():
            found = (glob(f"{folder}/lib{library}.so.*") for folder in folders)
            for paths in filter(None, found):
                # If it does not load, TensorFlow tries too, and says why.
                with contextlib.suppress(OSError):
                    ctypes.CDLL(min(paths, key=len))
                break

        # XLA compiles at run time, with ptxas and libdevice.
        homes = [
            home for home in (wheels + "/cuda_nvcc", self.home) if os.path.isdir(home + "/nvvm")
        ]
        flags = os.environ.get("XLA_FLAGS", "")
        if homes and "xla_gpu_cuda_data_dir" not in flags:
            os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_cuda_data_dir={homes[0]}".strip()
            os.environ["PATH"] = homes[0] + "/bin:" + os.environ.get("PATH", os.defpath)


def watch(framework: str, folders: "list[str]", home: str) -> None:
    if not any(isinstance(finder, OnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, OnImport(framework, folders, home))
