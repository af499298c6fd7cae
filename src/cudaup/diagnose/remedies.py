"""Turns what is wrong with an environment's files into a fix, and the command for it."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from cudaup.catalog import Catalog
from cudaup.catalog.rows import FrameworkBuild
from cudaup.diagnose import rulebook
from cudaup.diagnose.findings import Finding
from cudaup.verification.binaries import Binaries, Package, Problem

Remedy = tuple[str, str]
"""A sentence, and its command or nothing."""

_REINSTALL = ("--force-reinstall", "--no-deps")
_WHEELS = {"cudart": "cuda-runtime", "nvrtc": "cuda-nvrtc", "cupti": "cuda-cupti"}


def findings(binaries: Binaries, catalog: Catalog, *, latent: bool = False) -> Iterator[Finding]:
    for problem in (each for each in binaries.problems if each.latent == latent):
        rule = rulebook.load().rules[problem.cause]
        fix, command = _Remedies(binaries, catalog, problem).best() or (rule.fix[-1], "")
        cause, evidence = f"{problem.detail}.", problem.evidence
        yield Finding(
            rule.id, "fault", cause, fix, evidence, "certain", rule.layer, problem.package, command
        )


@dataclass(frozen=True)
class _Remedies:
    binaries: Binaries
    catalog: Catalog
    problem: Problem

    def best(self) -> Remedy | None:
        name, about = self.problem.package, self.problem.about
        package = self.binaries.package(name)
        match self.problem.cause, about:
            case "packages-overlap", {"intruder": intruder, "version": version}:
                removal = self._pip("uninstall", intruder)
                command = f"{removal} && {self._pip('install', *_REINSTALL, f'{name}=={version}')}"
                return f"Remove {intruder}, and install {name} again.", command
            case "cpu-only-build", {"version": version}:
                return self._cuda_build(name, version)
            case _, {"version": version}:
                return f"Install {name} again.", self._pip(
                    "install", *_REINSTALL, f"{name}=={version}"
                )
            case _, {"requirement": requirement}:
                return "Install the parts of one release.", self._pip("install", requirement)
            case _, {"pin": pin}:
                wanted = (name + pin,) if pin else ("--upgrade", name)
                return f"Install {name}{pin}.", self._pip("install", *wanted)
            case _, {"path": path}:
                command = f"export LD_LIBRARY_PATH={shlex.quote(path)}"
                fix = "Take that folder off LD_LIBRARY_PATH, here and in your start-up files."
                return fix, command if path else "unset LD_LIBRARY_PATH"
            case _, {"remedy": remedy} if package:
                return self._for_this_torch(package, remedy)
            case _, {"library": library, "cuda": cuda} if package:
                return self._libraries(package, library, cuda)
            case _, {"capability": capability} if package:
                return self._for_this_gpu(package, capability)
        return None

    def _pip(self, verb: str, *words: str) -> str:
        python = self.binaries.python
        if self.binaries.installer == "uv":
            return shlex.join(["uv", "pip", verb, "--python", python, *words])
        return shlex.join([python, "-m", "pip", verb, *(["-y"] * (verb == "uninstall")), *words])

    def _for_this_torch(self, package: Package, remedy: str) -> Remedy | None:
        torch, name = self.binaries.package("torch"), package.name
        assert torch
        release, _, variant = torch.version.partition("+")
        fix = f"Install the {name} that was built for torch {torch.version}."
        if package.conda:
            prefix = posixpath.dirname(posixpath.dirname(self.binaries.python))
            return fix, shlex.join(["conda", "install", "-p", prefix, name, f"pytorch={release}"])
        builds = [each for each in self.catalog.builds("torch") if str(each.version) == release]
        index = next((_index(each) for each in builds if each.variant == variant), ())
        companions = (pin for each in builds for pin in each.constraints)
        companion = next((pin for pin in companions if pin.startswith(f"{name}=")), None)
        if package.source or (remedy == "rebuild" and not companion):
            return self._rebuild(package, "for this torch")
        if remedy == "resolve":
            return fix, self._pip("install", companion or name, f"torch=={torch.version}", *index)
        same = f"{name}=={package.version.partition('+')[0]}"
        return fix, self._pip("install", *_REINSTALL, companion or same, *index)

    def _rebuild(self, package: Package, purpose: str) -> Remedy:
        name, fix = package.name, f"Build {package.name} again {purpose}"
        if package.source:
            what = ["-e"] * package.editable + [package.source]
            fix += ", after deleting its build folder." if what[-1].startswith("/") else "."
        else:
            what = ["--no-binary", name, f"{name}=={package.version.partition('+')[0]}"]
            fix += ", which takes nvcc, or install a wheel that its makers built so."
        return fix, self._pip(
            "install", *_REINSTALL, "--no-cache-dir", "--no-build-isolation", *what
        )

    def _libraries(self, package: Package, library: str, cuda: str) -> Remedy | None:
        """Take the package's build for the CUDA that is here, else the libraries that it needs."""
        ecosystem, name = self.catalog.ecosystem, package.name
        own = next((each for each in ecosystem.library if each.package == name), None)
        for row in ecosystem.library if own and cuda not in ("", package.cuda) else ():
            for build in row.builds if own and row.module == own.module else ():
                if str(build.cuda) == cuda and (build.versions or row is not own):
                    command = self._pip("install", row.package + build.versions)
                    removal = f"{self._pip('uninstall', name)} && " * (row is not own)
                    return f"Install its build for CUDA {cuda}.", removal + command
        if name == "tensorflow" and _version(package.version) >= Version("2.14"):
            wanted = [f"tensorflow[and-cuda]=={package.version}"]
        elif name.startswith("jax-cuda"):
            wanted = [f"jax[cuda{package.cuda}]=={package.version}"]
        else:
            short = re.sub(r"^lib|(?<=cublas)Lt|(_\w+)?\.so.*", "", library).lower()
            libraries = own.loads if own else _WHEELS.get(short, short)
            if int(package.cuda or 0) < 11 or not (
                own or libraries in ecosystem.wheels.names.split()
            ):
                return None
            cudnn = int(package.cudnn) if package.cudnn and (own or short == "cudnn") else None
            wanted = ecosystem.wheels.requirements(libraries, int(package.cuda), cudnn)
        return "Install the libraries that it needs.", self._pip("install", *wanted)

    def _for_this_gpu(self, package: Package, capability: str) -> Remedy | None:
        if package.name == "torch":
            return None if package.conda else self._torch(package.version, Version(capability))
        if package.conda or not package.uses_torch:
            where = "A newer" if "new" in self.problem.cause else "An older"
            return f"{where} release of it may have them. If none has, build it from source.", ""
        fix, command = self._rebuild(package, "for this GPU")
        return fix, f"TORCH_CUDA_ARCH_LIST={capability} {command}"

    def _cuda_build(self, name: str, version: str) -> Remedy | None:
        if name == "torch":
            return self._torch(version, None)
        fix = "Install its CUDA build."
        if name == "jaxlib":
            return fix, self._pip("install", "jax[cuda12]")
        install = self._pip("install", "--force-reinstall", f"tensorflow[and-cuda]=={version}")
        return fix, f"{self._pip('uninstall', name)} && {install}"

    def _torch(self, installed: str, gpu: Version | None) -> Remedy | None:
        """Another build of the same release if there is one, else the nearest release."""
        now = _version(installed.partition("+")[0])
        builds = [
            each
            for each in self.catalog.builds("torch")
            if each.arch == self.binaries.arch and self.binaries.python_version in each.pythons
            if gpu is None or each.archs.runs_on(gpu)
        ]
        if not builds:
            return None

        def distance(build: FrameworkBuild) -> tuple[bool, bool, int]:
            minors = 100 * (build.version.major - now.major) + build.version.minor - now.minor
            return build.version != now, build.index is not None, abs(minors)

        build = min(builds, key=distance)
        # What is built against torch has to change with it.
        others = [each for each in self.binaries.packages if each.uses_torch and not each.source]
        pins = {pin.partition("=")[0]: pin for pin in build.constraints}
        wanted = [f"torch=={build.version}", *(pins[e.name] for e in others if e.name in pins)]
        command = self._pip("install", "--force-reinstall", *wanted, *_index(build))
        return f"Install {build}, then run this again for its extensions.", command


def _index(build: FrameworkBuild) -> tuple[str, ...]:
    return ("--index-url", build.index) if build.index else ()


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        return Version("0")
