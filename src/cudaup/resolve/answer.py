"""A Solution, written out as a Stack: what to install, why, and what to watch for."""

import re
from collections.abc import Iterator

from cudaup.catalog.rows import series, version
from cudaup.model.stack import Framework, Stack
from cudaup.resolve import components, drivers
from cudaup.resolve.case import Case, capital, listed
from cudaup.resolve.frameworks import Fit
from cudaup.resolve.libraries import SOURCE_NAMES, Libraries, replaces
from cudaup.resolve.solve import Solution

_WHEELS_MB = {11: 1700, 12: 2700, 13: 2100}
# cudatoolkit has no ptxas, without which XLA, and so Keras, cannot compile a training step.
_PTXAS = "nvidia-cuda-nvcc-cu11==11.8.89"


def stack(case: Case, solution: Solution) -> Stack:
    toolkit, gcc = solution.toolkit, _gcc(case, solution.toolkit)
    reasons = [
        *(reason for fit in solution.fits for reason in _framework_reasons(case, fit)),
        *_toolkit_reasons(case, solution, gcc),
        *_driver_reasons(case, solution),
        *components.reasons(case, solution.components, solution.beside),
    ]
    warnings = [
        *_driver_warnings(case, solution),
        *(warning for fit in solution.fits for warning in _framework_warnings(case, fit)),
        *_toolkit_warnings(case, solution, gcc),
        *components.warnings(case, solution.components, solution.beside),
    ]
    return Stack(
        gpus=case.gpus,
        driver=solution.driver.choice,
        cuda=toolkit.cuda,
        cudnn=toolkit.cudnn,
        frameworks=tuple(_environment(case, fit) for fit in solution.fits),
        gcc=gcc,
        reasons=tuple(reasons),
        warnings=tuple(dict.fromkeys(warnings)),
        components=solution.components,
    )


def _environment(case: Case, fit: Fit) -> Framework:
    build, own = fit.build, fit.own
    wheels_mb = (
        _WHEELS_MB.get(own.release.version.major, 2700) if build.variant and own.cudnn else 0
    )
    requirements = list(_requirements(fit))
    nccl = case.catalog.table("components").get(build.framework, {}).get("nccl")
    if nccl and build.variant is None and build.version >= version(nccl["since"]):
        # No toolkit has NCCL, without which a second GPU fails at the first training step.
        requirements.append(nccl["wheel"])
        wheels_mb = nccl["mb"]
    return Framework(
        name=build.framework,
        version=str(build.version),
        python=series(fit.python.version) if fit.python else None,
        cuda=own.cuda.version,
        cudnn=own.cudnn.version if own.cudnn else None,
        variant=build.variant,
        interpreter=(fit.python.path or None) if fit.python else None,
        requirements=tuple(requirements),
        index=build.index,
        uses_toolkit=build.variant is None,
        download_mb=build.mb + wheels_mb,
    )


def _requirements(fit: Fit) -> Iterator[str]:
    build, own = fit.build, fit.own
    major = own.release.version.major
    if build.framework == "julia":
        yield from (f"julia={build.version}", str(build.variant))
    elif build.framework == "torch":
        yield f"torch=={build.version}" + (f"+{build.variant}" if build.index else "")
    elif build.variant is None:
        yield f"{build.package}=={build.version}"
        if own.cuda.source == "conda" and major == 11:
            yield _PTXAS
    else:
        yield f"{build.package}{f'[{build.variant}]' if build.extra else ''}=={build.version}"
        if own.cudnn and not build.fixed:
            yield from own.release.wheels
            yield f"nvidia-cudnn-cu{major}=={own.cudnn.version}"
    yield from build.pins


def _default_gcc(case: Case) -> int | None:
    return case.machine.gcc or (case.platform.gcc if case.platform else None)


def _gcc_is_too_new(case: Case, toolkit: Libraries) -> bool:
    """conda-forge's nvcc comes with a compiler of its own, and wheels come with no nvcc."""
    has_nvcc = toolkit.cuda.source not in ("conda", "wheels")
    return has_nvcc and (_default_gcc(case) or 0) > toolkit.release.gcc


def _gcc(case: Case, toolkit: Libraries) -> int | None:
    if not _gcc_is_too_new(case, toolkit):
        return None
    packaged = case.platform.compilers if case.platform and not case.request.prefix else ()
    for majors in (packaged, case.catalog.table("conda")["gcc"]):
        if accepted := [int(major) for major in majors if major <= toolkit.release.gcc]:
            return max(accepted)
    return None


def _framework_reasons(case: Case, fit: Fit) -> Iterator[str]:
    build, own = fit.build, fit.own
    wish = dict(case.request.frameworks)[build.framework]
    match = "release" if wish.text == "latest" else f"match for {wish}"
    cudnn = series(own.cudnn.version) if own.cudnn else None
    pair = f"CUDA {own.cuda.version}" + (f" and cuDNN {cudnn}" if cudnn else "")
    if build.fixed:
        libraries = f"It brings its own {pair}."
    elif build.newest:
        libraries = f"It brings its own {pair}, chosen for this GPU and driver."
    else:
        tested = series(str(build.cudnn.low))
        libraries = f"It asks for CUDA {build.cuda.low} and cuDNN {tested}, and gets "
        same = (str(build.cuda.low), tested) == (own.cuda.version, cudnn)
        libraries += "them." if same else f"{pair}: the nearest compatible {_nearest(case, own)}."
    if fit.passed_over:
        yield fit.passed_over
        yield f"{build} is the best {match} that works here. {libraries}"
    else:
        yield f"{build} is the newest {match}. {libraries}"
    if build.note:
        yield build.note


def _nearest(case: Case, own: Libraries) -> str:
    if case.request.cuda or case.request.cudnn:
        return "that the settings allow"
    if own.cudnn and own.cudnn.source == "host":
        return "given what this machine has"
    return f"for this GPU in {SOURCE_NAMES[own.cuda.source]}"


def _toolkit_reasons(case: Case, solution: Solution, gcc: int | None) -> Iterator[str]:
    toolkit = solution.toolkit
    cuda, cudnn = toolkit.cuda, toolkit.cudnn
    if cuda.source == "wheels":
        yield "No toolkit is installed: each framework brings the libraries that it needs."
    elif not solution.fits and cuda.source != "host":
        suits = f"cuda={case.request.cuda}" if case.request.cuda else "the GPU and the driver"
        yield f"CUDA {cuda.version} is the newest to be had that suits {suits}."
    elif solution.fits and solution.fits[0].build.variant:
        yield f"The toolkit, for nvcc, is the one nearest to the CUDA of {solution.fits[0].build}."
    for name, part in (("CUDA", cuda), ("cuDNN", cudnn)):
        if part and part.source == "host":
            yield f"{name} {part.version} is already in {part.path}."
        elif part and part.source == "archive" and case.request.source != "archive":
            why = f"the catalog knows no package of it for {case.machine.os}"
            if part is cudnn and replaces(case, version(part.version), toolkit.release):
                why = "its packages would replace the cuDNN that this machine has"
            yield f"{name} {series(part.version)} comes from NVIDIA's archives, since {why}."
    if gcc:
        yield f"nvcc {cuda.version} does not take GCC {_default_gcc(case)}, so it gets GCC {gcc}."


def _driver_reasons(case: Case, solution: Solution) -> Iterator[str]:
    choice, installed = solution.driver.choice, case.machine.driver
    if case.machine.kind == "wsl":
        yield "Windows supplies the driver, in /usr/lib/wsl/lib; no Linux driver is installed."
    if choice.action == "keep":
        yield f"Driver {choice.version} stays" + (
            "." if solution.driver.compat else ": it serves all of this."
        )
    if choice.action != "install":
        return
    branch = next(branch for branch in case.catalog.branches if branch.number == choice.branch)
    if installed and not installed.complete:
        yield f"Driver {installed.version} is only partly installed."
    elif installed:
        yield f"Driver {installed.version} is replaced, since it cannot serve this request."
    if case.request.driver[0].isdigit():
        yield f"Driver {case.request.driver} was asked for."
    elif branch.supported:
        yield f"Driver {branch.number} is a {branch.kind} branch, supported until {branch.until}."
    else:
        yield f"Driver {branch.number} is the best to be had for this GPU on {case.machine.os}."
    if choice.signed:
        yield "Secure Boot is on, so the kernel modules are the distro's signed ones."
    elif choice.source == "distro" and case.request.driver_source == "auto":
        same = installed and installed.origin == "distro"
        why = "like the installed one" if same else "since NVIDIA's repository has none that serves"
        yield f"The driver is the distro's own, {why}."
    for card in case.cards:
        if card.architecture.module:
            yield f"{capital(str(card))} works only with the {choice.module} kernel module."
            break


def _driver_warnings(case: Case, solution: Solution) -> Iterator[str]:
    driver, installed = solution.driver, case.machine.driver
    for card in case.cards:
        if not card.gpu.known:
            yield (
                f"The {card.gpu.name} is newer than the catalog. It is taken for compute "
                f"capability {card.gpu.capability} and given the newest CUDA; verify will tell."
            )
        if case.machine.kind == "wsl" and card.gpu.capability.major < 6:
            yield f"NVIDIA supports CUDA under WSL from Pascal on, which leaves out {card}."
    if driver.choice.action == "none":
        yield (
            f"There is no driver, and {drivers.untouched(case)}. The GPU will compute only with "
            f"driver {_driver_range(case, solution)}."
        )
        return
    if driver.choice.action == "keep" and installed and not installed.complete:
        yield f"Driver {installed.version} is only partly installed, and {drivers.untouched(case)}."
    if (
        driver.choice.action == "keep"
        and case.request.module != "auto"
        and not driver.choice.module
    ):
        yield f"It is not known whether the kept driver is the {case.request.module} one."
    branch = next((each for each in case.catalog.branches if each.number == driver.branch), None)
    if driver.choice.action == "install" and branch and not branch.supported:
        yield f"NVIDIA no longer makes security fixes for driver {branch.number}."
    ahead = [each.release for each in solution.libraries if each.release.branch > driver.branch]
    if ahead:
        newest = max(ahead, key=lambda release: release.version)
        yield (
            f"CUDA {newest.version} is newer than driver {driver.branch}. Its compiled kernels "
            f"run, but PTX that it makes cannot be loaded before driver {newest.branch}."
        )


def _driver_range(case: Case, solution: Solution) -> str:
    floors = [str(card.architecture.drivers.low) for card in case.cards]
    for each in solution.libraries:
        floors.append(each.release.floor)
        if each.cudnn:
            needs = dict(case.catalog.cudnn(version(each.cudnn.version)).drivers)
            floors.append(needs.get(each.release.version.major, "0"))
    for fit in solution.fits:
        if _compiled_at_start(case, fit):
            floors.append(str(fit.own.release.branch))
    floor = max(floors, key=version)
    last = drivers.last_branch(case)
    return f"{floor} or newer" + (f", up to branch {last}" if last else "")


def _compiled_at_start(case: Case, fit: Fit) -> list[str]:
    return [str(card) for card in case.cards if not fit.build.code.runs_on(card.gpu.capability)]


def _framework_warnings(case: Case, fit: Fit) -> Iterator[str]:
    build, wish = fit.build, case.request.python
    if cards := _compiled_at_start(case, fit):
        yield (
            f"{build} has only PTX for {listed(cards)}. The driver compiles it at the first "
            "start, which can take many minutes, and this path is little tested."
        )
    if build.assumed:
        yield (
            f"{build} is newer than the bundled catalog. The GPUs that it serves and the "
            "repairs that it needs are assumed to be those of the release before it."
        )
    if wish and fit.python and not wish.allows(fit.python.version):
        name = series(fit.python.version)
        yield f"Python is chosen by major and minor: this is a {name}, but may not be {wish}."


def _toolkit_warnings(case: Case, solution: Solution, gcc: int | None) -> Iterator[str]:
    toolkit, wish = solution.toolkit, case.request.cuda
    name = toolkit.cuda.version
    if wish and re.fullmatch(r"=*\d+\.\d+\.\d.*", wish.text):
        yield f"CUDA is chosen by major and minor: this is a {name}, but may not be {wish}."
    if gcc is None and _gcc_is_too_new(case, toolkit):
        yield (
            f"nvcc {name} needs GCC {toolkit.release.gcc} or older, which cannot be had here. "
            "The libraries work, but nvcc will not compile."
        )
    if toolkit.cuda.source == "conda" and toolkit.release.version.major < 12:
        yield f"conda-forge's CUDA {name} has the libraries but no nvcc."
