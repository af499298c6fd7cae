"""A solved stack in the formats of other tools."""

from collections.abc import Callable, Iterator

from cudaup.errors import Conflict, Reason
from cudaup.lines import listed
from cudaup.model.machine import Machine
from cudaup.model.packages import PackageSet
from cudaup.model.stack import Stack
from cudaup.project import uv


def requirements(stack: Stack, machine: Machine) -> str:
    packages = _packages(stack)
    lines = list(packages.pinned)
    if not all(" --hash" in line for line in lines):  # pip takes hashes for all, or for none.
        lines = [line.partition(" --hash")[0] for line in lines]
    notes = [f"{_title(stack)} Install it with --no-deps.", *remaining_steps(stack)]
    lines = [*(f"# {note}" for note in notes), *packages.indexes, *lines]
    return "".join(line.replace(" --hash", " \\\n    --hash") + "\n" for line in lines)


def pylock(stack: Stack, machine: Machine) -> str:
    packages = _packages(stack)
    lines = [*packages.indexes, *(line.partition(" --hash")[0] for line in packages.pinned)]
    text = uv.pylock(uv.Problem(packages.python, machine, lines), "--no-deps", "--no-header")
    return "".join(f"# {note}\n" for note in (_title(stack), *remaining_steps(stack))) + text


def dockerfile(stack: Stack, machine: Machine) -> str:
    packages = _packages(stack)
    if beyond := list(_beyond_wheels(stack)):
        reason = Reason(
            "not-only-wheels",
            "A Dockerfile of wheels would not do. {need} Run `cudaup apply` in the image instead.",
            need=beyond[0],
        )
        raise Conflict(reason)
    # The slim image has no compiler, which source packages and torch.compile need.
    lines = [
        "# syntax=docker/dockerfile:1",
        f"# {_title(stack)} Run it with --gpus all.",
        *(f"# Then copy in and install {each.location}." for each in packages.sources),
        f"FROM python:{packages.python}",
        "COPY <<'END' /tmp/requirements.txt",
        *(line for line in requirements(stack, machine).splitlines() if not line.startswith("#")),
        "END",
        "RUN pip install --no-cache-dir --no-deps -r /tmp/requirements.txt",
    ]
    if _loads_by_name(stack):
        folders = f"/usr/local/lib/python{packages.python}/site-packages/nvidia/*/lib"
        lines.append(f"RUN ls -d {folders} >/etc/ld.so.conf.d/nvidia-wheels.conf && ldconfig")
    return "".join(f"{line}\n" for line in lines)


WRITERS: dict[str, Callable[[Stack, Machine], str]] = {
    "requirements": requirements,
    "pylock": pylock,
    "dockerfile": dockerfile,
}


def remaining_steps(stack: Stack) -> list[str]:
    """What `apply` would do besides installing these packages."""
    found = list(_beyond_wheels(stack))
    if local := [each.location for each in _packages(stack).sources if not each.extension]:
        found.append(f"Then install {listed(local)}, also with --no-deps.")
    if editable := [line.split()[0] for line in _packages(stack).editable]:
        found.append(f"The project asks for {listed(editable)} as editable, which this is not.")
    if modules := _loads_by_name(stack):
        found.append(f"For {listed(modules)}, put site-packages/nvidia/*/lib on LD_LIBRARY_PATH.")
    return found


def _beyond_wheels(stack: Stack) -> Iterator[str]:
    packages = _packages(stack)
    if stack.cuda.source != "wheels":
        cudnn = f" and cuDNN {stack.cudnn.version}" if stack.cudnn else ""
        yield f"It needs a toolkit with CUDA {stack.cuda.version}{cudnn}."
    if packages.conda:
        yield f"It needs {listed(packages.conda)} from conda-forge."
    built = [line.partition(" --hash")[0] for line in packages.extensions]
    built += [*packages.unsolved, *packages.unsolved_extensions]
    built += [each.location for each in packages.sources if each.extension]
    if built:
        yield f"It needs {listed(built)}, built last with --no-build-isolation."


def _loads_by_name(stack: Stack) -> list[str]:
    wheels = (each for each in stack.frameworks if not each.uses_toolkit)
    own = [each.name for each in wheels if each.name == "tensorflow" or each.links]
    return [*own, *_packages(stack).preload]


def _title(stack: Stack) -> str:
    gpus = listed(list(dict.fromkeys(gpu.name for gpu in stack.gpus)))
    return f"Solved by cudaup for Python {_packages(stack).python} and the {gpus}."


def _packages(stack: Stack) -> PackageSet:
    assert stack.packages
    return stack.packages
