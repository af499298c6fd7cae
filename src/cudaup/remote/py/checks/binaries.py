"""The probe that judges an environment by its files alone, with no GPU and no import."""

import os
import re
import sys
from importlib.util import find_spec
from typing import Any, Dict, Iterator, NamedTuple, Optional, Sequence, Set

from .distributions import Distribution, satisfies
from .elf import Code, Elf
from .environment import NVIDIA, NVIDIA_WHEEL, TENSORFLOW, TORCH, Environment, Package, unresolved
from .loader import closure, library_path
from .result import FAILED, PASSED, Result, skipped
from .text import contents, numbers, release

NVIDIA_SYMBOL = re.compile(
    r"_*(cuda|cublas|cudnn|cufft|cupti|curand|cusolver|cusparse|nccl|nvJitLink|nvrtc|nvshmem)[A-Z_]"
)
# Packages that work on when their kernels do not load.
OPTIONAL = ("torchao",)
# Problems that always fail the check. Others may lie in a dependency that nothing uses.
DAMAGE = ("package-mismatch", "numpy-too-new")


class Problem(NamedTuple):
    cause: str
    package: str  # the one to change
    detail: str
    evidence: str
    about: Dict[str, str]  # what its fix needs to know
    latent: bool = False  # it is often harmless, and counts only where a log bears it out


def read(gpus: Sequence[int], folders: Sequence[str], strict: bool) -> Iterator[Result]:
    """`gpus` are compute capabilities. Unless `strict`, only damage fails the check."""
    environment = Environment(folders)
    problems: Dict[str, Problem] = {}
    for problem in _problems(environment, gpus):
        # Whatever else is wrong with a package, its first problem is the one to fix.
        firm = [each for each in problems.values() if not each.latent]
        if all(problem.package not in (each.package, each.about.get("intruder")) for each in firm):
            problems[problem.package] = problem
    shown = [each for each in problems.values() if not each.latent]
    failures = [each for each in shown if strict or each.cause in DAMAGE]
    if failures:
        result = Result(FAILED, "; ".join(each.detail for each in failures), failures[0].cause)
    elif environment.packages:
        notes = "".join(f"; but {each.detail}" for each in shown)
        result = Result(PASSED, f"read {', '.join(sorted(environment.packages))}{notes}")
    else:
        result = skipped("no package has GPU code")
    packages = [_summary(environment.packages[name]) for name in sorted(environment.packages)]
    made_by_uv = "\nuv = " in contents(f"{sys.prefix}/pyvenv.cfg")
    yield result._replace(
        binaries={
            "python": sys.executable,
            "python_version": "{}.{}".format(*sys.version_info),
            "arch": os.uname().machine,
            "installer": "uv" if made_by_uv and not find_spec("pip") else "pip",
            "libraries": {
                name: os.path.dirname(path)
                for name, path in environment.files.items()
                if NVIDIA.match(name) and os.path.exists(path)
            },
            "packages": packages,
            "problems": [each._asdict() for each in problems.values()],
        }
    )


def _summary(package: Package) -> Dict[str, Any]:
    distribution = package.distribution
    origin, vcs = distribution.origin, distribution.origin.get("vcs_info")
    source = distribution.folder if os.path.isdir(distribution.folder) else ""
    if vcs:
        source = f"{vcs['vcs']}+{re.sub(r'//[^/]*:[^/]*@', '//', origin['url'])}@{vcs['commit_id']}"
    return {
        "name": package.name,
        "version": distribution.version,
        "kernels": _arch_list(package.kernels()),
        "cuda": package.cuda,
        "cudnn": package.major("cudnn"),
        "glibc": package.glibc,
        "found": "no" if package.missing() else "once preloaded" if package.preloaded else "yes",
        "uses_torch": package.uses_torch,
        "source": source,
        "editable": bool(origin.get("dir_info", {}).get("editable")),
        "conda": distribution.from_conda,
    }


def _arch_list(codes: Set[Code]) -> str:
    """As TORCH_CUDA_ARCH_LIST would: "8.0 9.0a 12.0+PTX"."""
    portable = {code[:2] for code in codes if code.portable}
    return " ".join(
        f"{number / 10}{suffix}" + "+PTX" * ((number, suffix) in portable)
        for number, suffix in sorted({code[:2] for code in codes})
    )


def _problems(environment: Environment, gpus: Sequence[int]) -> Iterator[Problem]:
    """Roots before their symptoms."""
    yield from _overlaps(environment)
    yield from _without_cuda(environment)
    yield from _jax_plugins(environment.distributions)
    yield from _cudnn(environment.distributions)
    yield from _protobuf(environment.distributions)
    packages = sorted(environment.packages.values(), key=lambda each: each.uses_torch)
    torch_is_sound = True
    for package in packages:
        # What is wrong with torch's libraries is wrong for every extension too.
        if package.name in OPTIONAL or (package.uses_torch and not torch_is_sound):
            continue
        found = [
            *_other_torch(package, environment),
            *_missing(package, environment),
            *_too_old(package, environment),
            *_numpy(package, environment),
            *_kernels(package, gpus),
        ]
        torch_is_sound = torch_is_sound and not (
            package.name == "torch" and (found or not package.kernels())
        )
        yield from found


def _overlaps(environment: Environment) -> Iterator[Problem]:
    """Installers let one package overwrite another's library, and say nothing."""
    torch = environment.distributions.get("torch")
    for path, owners in environment.owners.items():
        winner = environment.owner(path)
        for loser in (each for each in owners if winner and each is not winner):
            is_gpu = NVIDIA_WHEEL.match(loser.name) or loser.name in environment.packages
            if not (winner and is_gpu and loser.libraries[path] not in (0, os.path.getsize(path))):
                continue
            # A later NCCL does for any CUDA, and XGBoost brings one. A later cuDNN does not.
            is_compatible = (
                release(winner.version) >= release(loser.version) and "libcudnn" not in path
            )
            needed = torch and torch.requires(loser.name) and not is_compatible
            lost_gpu = loser.name in environment.packages and not environment.has_kernels(winner)
            yield Problem(
                "packages-overlap",
                loser.name,
                f"{winner} has overwritten {os.path.basename(path)} of {loser}",
                f"both list {path}",
                {"intruder": winner.name, "version": loser.version},
                latent=not (needed or lost_gpu),
            )


def _without_cuda(environment: Environment) -> Iterator[Problem]:
    """Beside another framework, TensorFlow or JAX may be meant for the CPU."""
    installed = environment.distributions
    names = [name for name in ("torch", "jaxlib", "tensorflow-cpu") if name in installed]
    for name in names:
        family = [each for key, each in installed.items() if key.startswith(name[:3] + "-cuda")]
        if installed[name].libraries and not any(
            map(environment.has_kernels, [installed[name], *family])
        ):
            latent = name != "torch" and bool(environment.packages)
            detail = f"{installed[name]} was built without CUDA"
            about = {"version": installed[name].version}
            yield Problem("cpu-only-build", name, detail, "it has no GPU kernels", about, latent)


def _jax_plugins(installed: Dict[str, Distribution]) -> Iterator[Problem]:
    """jax states which jaxlib and plugin are of its release, and a plugin which runtime."""
    plugins = sorted(name for name in installed if re.fullmatch(r"jax-cuda\d+-plugin", name))
    if "jax" not in installed or not plugins:
        return
    jax = installed["jax"]
    about = {"requirement": f"jax[{plugins[-1].split('-')[1]}]=={jax.version}"}
    pairs = [(jax, "jaxlib"), *((jax, name) for name in plugins)]
    pairs += [(installed[name], name.replace("plugin", "pjrt")) for name in plugins]
    for user, name in pairs:
        allowed = user.requires(name) or user.requires(name, extras=True)
        # Some extras, such as jax's `ci`, name an earlier release.
        if (
            name in installed
            and allowed
            and not any(satisfies(installed[name].version, each) for each in allowed)
        ):
            detail = f"{installed[name]} is of another release than {user}"
            evidence = f"{user} requires {name}{allowed[0]}"
            yield Problem("package-mismatch", name, detail, evidence, about)
            return


def _cudnn(installed: Dict[str, Distribution]) -> Iterator[Problem]:
    """torch takes a later cuDNN of the same major version, and refuses any other."""
    for name in installed if "torch" in installed else ():
        for pin in installed["torch"].requires(name) if name.startswith("nvidia-cudnn-cu") else ():
            built, found = release(pin.lstrip("="))[:2], release(installed[name].version)[:2]
            if pin.startswith("==") and not built <= found < (built[0] + 1, 0):
                detail = f"{installed[name]} has replaced the cuDNN of {installed['torch']}"
                evidence = f"torch requires {name}{pin}"
                yield Problem("cudnn-version-conflict", name, detail, evidence, {"pin": pin})


def _protobuf(installed: Dict[str, Distribution]) -> Iterator[Problem]:
    """Up to 2.8, TensorFlow's metadata allows a protobuf that refuses its generated code."""
    protobuf = installed.get("protobuf")
    for each in filter(None, map(installed.get, TENSORFLOW)):
        if protobuf and release(each.version) < (2, 9) and release(protobuf.version) >= (4,):
            detail = f"{protobuf} is newer than {each} can use"
            yield Problem("protobuf-too-new", "protobuf", detail, detail, {"pin": "<3.21"})


def _other_torch(package: Package, environment: Environment) -> Iterator[Problem]:
    """torch's C++ interface changes with each minor release."""
    torch = environment.packages.get("torch")
    if not (torch and package.uses_torch):
        return
    lacking = package.lacking()
    pins = [pin for pin in package.distribution.requires("torch") if pin.startswith("==")]
    stable = not any(symbol.startswith("_Z") for symbol in package.torch_symbols())
    other_cuda = package.cuda and torch.cuda and package.cuda != torch.cuda
    built = f"torch {pins[0][2:]}" if pins else "another torch"
    if lacking and not any(map(TORCH.match, package.missing())):
        evidence = f"{package.main.name} needs {min(lacking, key=len)}, which torch does not export"
    elif pins and not stable and not satisfies(torch.distribution.version, pins[0], parts=2):
        evidence = f"{package} requires torch{pins[0]}"
    elif other_cuda and (pins or package.missing()):
        built, evidence = f"CUDA {package.cuda}", f"torch was built for CUDA {torch.cuda}"
    else:
        return
    detail = f"{package} was built for {built}, and this is {torch}"
    # If its own requirement rules this torch out, a resolver can find the release that fits.
    allowed = package.distribution.requires("torch")
    ruled_out = not all(satisfies(torch.distribution.version, each) for each in allowed)
    about = {"remedy": "resolve" if ruled_out else "reinstall" if pins else "rebuild"}
    yield Problem("package-mismatch", package.name, detail, evidence, about)


def _missing(package: Package, environment: Environment) -> Iterator[Problem]:
    for name in package.missing()[:1]:
        evidence = f"{package.main.name} needs {', '.join(package.missing())}"
        listed = environment.owners.get(environment.files.get(name, ""))
        if listed:  # Uninstalling one of two packages that overlap deletes the other's file too.
            detail = f"{name} of {listed[0]} has been deleted, and {package} needs it"
            about = {"version": listed[0].version}
            yield Problem("cuda-library-missing", listed[0].name, detail, evidence, about)
            return
        present = [n.split(".")[2] for n in environment.files if n.startswith("libcudart.so.")]
        detail = f"{package} needs {name}, which is not here"
        if present and package.cuda and package.cuda not in present:
            detail = (
                f"{package} is for CUDA {package.cuda}, and this environment has {max(present)}"
            )
        about = {"library": name, "cuda": max(present, default="")}
        incidental = package.name in TENSORFLOW and "torch" in environment.packages
        yield Problem("cuda-library-missing", package.name, detail, evidence, about, incidental)


def _too_old(package: Package, environment: Environment) -> Iterator[Problem]:
    """A library that is found, but lacks a symbol or a symbol version that another needs."""
    found = list(filter(None, package.needs().values()))
    for user in [package.main, *found]:
        for name, versions in user.versions_needed().items():
            provider = package.loaded.get(name)
            offered = provider.versions() if provider else set()
            lacking = [version for version in versions if offered and version not in offered]
            if provider and lacking:
                yield _outdated(package, user, provider, max(lacking, key=numbers), environment)
        needs = closure(user.needed, package.loaded)
        used = set(filter(NVIDIA_SYMBOL.match, user.symbols(defined=False)))
        for symbol in sorted(unresolved(used, [*needs.values(), package.main])):
            family = "lib" + re.findall(NVIDIA_SYMBOL, symbol)[0].replace("cuda", "cudart")
            providers = [needs[name] for name in needs if name.startswith(family)]
            if providers and providers[0] and all(providers):
                yield _outdated(package, user, providers[0], symbol, environment)
                break


def _outdated(
    package: Package, user: Elf, provider: Elf, symbol: str, environment: Environment
) -> Problem:
    evidence = f"{user.name} needs {symbol}, which {provider.path} lacks"
    owner, folder = environment.owner(provider.path), os.path.dirname(provider.path)
    if owner:
        pins = (p for each in environment.distributions.values() for p in each.requires(owner.name))
        about = {"pin": max(pins, key=lambda pin: pin.startswith("=="), default="")}
        detail = f"{owner} is older than {package} needs"
        return Problem("package-mismatch", owner.name, detail, evidence, about)
    path = library_path(os.environ)
    others = [each for each in path if os.path.normpath(each) != folder]
    if others != path:
        detail = f"LD_LIBRARY_PATH gives {package} an older {provider.name}, from {folder}"
        about = {"path": ":".join(others)}
        return Problem("wrong-library-loaded", package.name, detail, evidence, about)
    cause = "wrong-library-loaded" if NVIDIA.match(provider.name) else "glibc-too-old"
    return Problem(cause, package.name, f"{package} needs a newer {provider.name}", evidence, {})


def _numpy(package: Package, environment: Environment) -> Iterator[Problem]:
    """NumPy 2 moved its C interface to `numpy._core`, and refuses a module that asks elsewhere."""
    numpy = environment.distributions.get("numpy")
    if not numpy or release(numpy.version) < (2,):
        return
    old: Optional[Elf] = None
    for library in package.libraries:
        if "PyImport_ImportModule" in library.symbols(defined=False):
            text = library.section(".rodata")
            if b"numpy._core" in text:
                return
            old = library if b"numpy.core._multiarray_umath\0" in text else old
    if old:
        detail = f"{package} was built for NumPy 1, and this is {numpy}"
        evidence = f"{old.name} asks for numpy.core._multiarray_umath"
        yield Problem("numpy-too-new", "numpy", detail, evidence, {"pin": "<2"})


def _kernels(package: Package, gpus: Sequence[int]) -> Iterator[Problem]:
    codes = package.kernels()
    for gpu in gpus if codes else ():
        if not any(code.runs_on(gpu) for code in codes):
            age = "old" if gpu < min(codes).capability else "new"
            yield Problem(
                f"gpu-too-{age}-for-build",
                package.name,
                f"{package} has no kernels for compute capability {gpu / 10}",
                f"{package.main.name} was compiled for {_arch_list(codes)}",
                {"capability": str(gpu / 10)},
            )
