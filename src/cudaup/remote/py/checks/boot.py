"""Given to `python -c`: takes this package and a call from standard input, and makes the call."""

import sys

# With -c the working folder comes first, where a stray json.py or torch/ would be imported.
sys.path[:] = [folder for folder in sys.path if folder]

import json  # noqa: E402
import os  # noqa: E402
from importlib import import_module  # noqa: E402
from importlib.machinery import ModuleSpec  # noqa: E402

PACKAGE = "cudaup_checks"


class MemoryImporter:
    """Imports the package from the sources in memory."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name.partition(".")[0] != PACKAGE:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        name = vars(module)["__name__"].partition(".")[2] or "__init__"
        exec(compile(self.sources[name], f"<cudaup {name}>", "exec"), vars(module))


if __name__ == "__main__":
    job = json.load(sys.stdin)
    sys.meta_path.insert(0, MemoryImporter(job["sources"]))
    module, function = job["call"].split(".")
    call = getattr(import_module(f"{PACKAGE}.{module}"), function)
    if module == "main":
        call(job["arguments"], job["sources"])
    else:
        import_module(f"{PACKAGE}.result").serve(call, job["arguments"])
    # No exit handlers: a CUDA library's can hang or crash after the answer is in.
    os._exit(0)
