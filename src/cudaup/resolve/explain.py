"""A Solution, written out as a Stack: what to install, why, and what to watch for."""

import re
from collections.abc import Iterator

from cudaup.catalog.rows import series, version
from cudaup.lines import listed
from cudaup.model.stack import NO_CUDA, SOURCE_NAMES, Framework, Stack, ToolkitChoice
from cudaup.resolve import components, drivers
from cudaup.resolve.context import GpuInfo, ResolveContext, patch_of
from cudaup.resolve.frameworks import FrameworkCandidate
from cudaup.resolve.libraries import Libraries, cudnn_floor, replaces_cudnn
from cudaup.resolve.solve import Solution

_BUILD_TOOL = re.compile(r"(setuptools|ninja)\b")
_WHEELS_MB = {11: 1700, 12: 2700, 13: 2100}
# cudatoolkit has no ptxas, without which XLA, and so Keras, cannot compile a training step.
_PTXAS = "nvidia-cuda-nvcc-cu11==11.8.89"


def stack(context: ResolveContext, solution: Solution) -> Stack:
    toolkit = solution.toolkit
    gcc = _gcc(context, toolkit) if toolkit else None
    reasons = [
        *(
            reason
            for candidate in solution.frameworks
            for reason in _framework_reasons(context, candidate)
        ),
        *_toolkit_reasons(context, solution, gcc),
        *_driver_reasons(context, solution),
        *components.reasons(context, solution.components, solution.versions),
    ]
    warnings = [
        *_driver_warnings(context, solution),
        *(
            warning
            for candidate in solution.frameworks
            for warning in _framework_warnings(context, candidate)
        ),
        *_patch_warnings(context, solution),
        *(
            w
            for each in filter(None, (toolkit, *solution.beside))
            for w in _nvcc_warnings(context, each)
        ),
        *components.warnings(context, solution.components, solution.versions),
    ]
    return Stack(
        gpus=context.devices,
        driver=solution.driver.choice,
        cuda=toolkit.cuda if toolkit else NO_CUDA,
        cudnn=toolkit.cudnn if toolkit else None,
        frameworks=tuple(_framework(context, candidate) for candidate in solution.frameworks),
        gcc=gcc,
        reasons=tuple(reasons),
        warnings=tuple(dict.fromkeys(warnings)),
        components=solution.components,
        toolkits=tuple(ToolkitChoice(e.cuda, e.cudnn, _gcc(context, e)) for e in solution.beside),
    )


def _framework(context: ResolveContext, candidate: FrameworkCandidate) -> Framework:
    build, own = candidate.build, candidate.libraries
    wheels_mb = (
        _WHEELS_MB.get(own.release.version.major, 2700) if build.variant and own.cudnn else 0
    )
    if build.framework == "torch" and build.version < version("1.13"):
        wheels_mb = 0  # Its libraries are inside its own wheel.
    requirements = list(_requirements(candidate))
    nccl = context.catalog.components.nccl_wheel(build.framework, build.version)
    if nccl and build.variant is None:
        # No toolkit has NCCL, without which a second GPU fails at the first training step.
        requirements.append(nccl.requirement)
        wheels_mb = nccl.mb
    return Framework(
        name=build.framework,
        version=str(build.version),
        python=series(candidate.python.version) if candidate.python else None,
        cuda=own.cuda.version,
        cudnn=own.cudnn.version if own.cudnn else None,
        variant=build.variant,
        interpreter=(candidate.python.path or None) if candidate.python else None,
        requirements=tuple(each for each in requirements if not _BUILD_TOOL.match(each)),
        build_tools=tuple(filter(_BUILD_TOOL.match, requirements)),
        index=build.index,
        uses_toolkit=build.variant is None,
        download_mb=build.mb + wheels_mb,
        constraints=build.constraints,
        links=build.links,
    )


def _requirements(candidate: FrameworkCandidate) -> Iterator[str]:
    build, own = candidate.build, candidate.libraries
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


def _default_gcc(context: ResolveContext) -> int | None:
    return context.machine.gcc or (context.platform.gcc if context.platform else None)


def _gcc_is_too_new(context: ResolveContext, toolkit: Libraries) -> bool:
    """Tell whether nvcc would refuse the host's GCC. conda-forge's brings its own."""
    has_nvcc = toolkit.cuda.source not in ("conda", "wheels")
    return has_nvcc and (_default_gcc(context) or 0) > toolkit.release.gcc


def _gcc(context: ResolveContext, toolkit: Libraries) -> int | None:
    if not _gcc_is_too_new(context, toolkit):
        return None
    packaged = context.platform.compilers if context.platform and not context.request.prefix else ()
    for majors in (packaged, context.catalog.conda_compilers):
        if accepted := [major for major in majors if major <= toolkit.release.gcc]:
            return max(accepted)
    return None


def _framework_reasons(context: ResolveContext, candidate: FrameworkCandidate) -> Iterator[str]:
    build, own = candidate.build, candidate.libraries
    constraint = dict(context.request.frameworks)[build.framework]
    match = "release" if constraint.text == "latest" else f"match for {constraint}"
    cudnn = series(own.cudnn.version) if own.cudnn else None
    pair = f"CUDA {own.cuda.version}" + (f" and cuDNN {cudnn}" if cudnn else "")
    if build.fixed:
        libraries = f"brings its own {pair}."
    elif build.newest:
        libraries = f"brings its own {pair}, chosen for this GPU and driver."
    else:
        tested = series(str(build.cudnn.low))
        libraries = f"asks for CUDA {build.cuda.low} and cuDNN {tested}, and gets "
        same = (str(build.cuda.low), tested) == (own.cuda.version, cudnn)
        libraries += (
            "them." if same else f"{pair}: the nearest compatible {_nearest(context, own)}."
        )
    if candidate.passed_over:
        yield str(candidate.passed_over)
    if constraint.text == str(build.version):
        yield f"{build} {libraries}"
    elif candidate.passed_over:
        yield f"{build} is the best {match} that works here. It {libraries}"
    else:
        yield f"{build} is the newest {match}. It {libraries}"
    if build.note:
        yield build.note


def _nearest(context: ResolveContext, own: Libraries) -> str:
    if context.request.cuda or context.request.cudnn:
        return "that the settings allow"
    if own.cudnn and own.cudnn.source == "host":
        return "given what this machine has"
    return f"for this GPU in {SOURCE_NAMES[own.cuda.source]}"


def _toolkit_reasons(context: ResolveContext, solution: Solution, gcc: int | None) -> Iterator[str]:
    if not (toolkit := solution.toolkit):
        return
    cuda, cudnn = toolkit.cuda, toolkit.cudnn
    if cuda.source == "wheels":
        yield "No toolkit is needed: each framework brings the libraries that it needs."
    elif not solution.frameworks and cuda.source != "host":
        suits = f"cuda={context.request.cuda}" if context.request.cuda else "the GPU and the driver"
        newest = f"CUDA {cuda.version} is the newest available that suits {suits}."
        yield f"CUDA {cuda.patch} was asked for." if cuda.patch else newest
    elif solution.frameworks and solution.frameworks[0].build.variant:
        build = solution.frameworks[0].build
        yield f"The toolkit, for nvcc, is the one nearest to the CUDA of {build}."
    for name, part in (("CUDA", cuda), ("cuDNN", cudnn)):
        if part and part.source == "host":
            yield f"{name} {part.version} is already in {part.path}."
        elif part and part.source == "archive" and context.request.source != "archive":
            why = f"the catalog knows no package of it for {context.machine.os}"
            if context.machine.offers_of("nvidia").toolkits is not None:
                why = "NVIDIA's repository has no package of it"
            if part is cudnn and replaces_cudnn(context, version(part.version), toolkit.release):
                why = "its packages would replace the cuDNN that this machine has"
            yield f"{name} {series(part.version)} comes from NVIDIA's archives, since {why}."
    if gcc:
        default = _default_gcc(context)
        yield f"nvcc {cuda.version} does not take GCC {default}, so it gets GCC {gcc}."


def _driver_reasons(context: ResolveContext, solution: Solution) -> Iterator[str]:
    choice, installed = solution.driver.choice, context.machine.driver
    if context.machine.kind == "wsl":
        yield "Windows supplies the driver, in /usr/lib/wsl/lib; no Linux driver is installed."
    if choice.action == "keep":
        note = "" if solution.driver.compat else " (compatible)"
        yield f"Keeping driver {choice.version}{note}."
    if choice.action != "install" or choice.in_place:
        return
    branch = next(branch for branch in context.catalog.branches if branch.number == choice.branch)
    if installed and not installed.complete:
        yield f"Driver {installed.version} cannot be repaired as it is, so it is installed anew."
    elif installed and installed.origin == "runfile":
        yield f"Driver {installed.version} came from a runfile, and is replaced by packages."
    elif installed:
        yield f"Driver {installed.version} is replaced: it is not compatible with this request."
    if context.request.pins_driver:
        yield f"Driver {context.request.driver} was asked for."
    elif branch.supported:
        yield f"Driver {branch.number} is a {branch.kind} branch, supported until {branch.until}."
    else:
        yield f"Driver {branch.number} is the best available for this GPU on {context.machine.os}."
    if choice.signed:
        yield "Secure Boot is on, so the kernel modules are the distro's signed ones."
    elif choice.source == "distro" and context.request.driver_source == "auto":
        same = installed and installed.origin == "distro"
        why = (
            "like the installed one" if same else "since NVIDIA's repository has no compatible one"
        )
        yield f"The driver is the distro's own, {why}."
    for gpu in context.gpus:
        if gpu.architecture.module:
            yield f"The {gpu} works only with the {choice.module} kernel module."
            break


def _driver_warnings(context: ResolveContext, solution: Solution) -> Iterator[str]:
    driver, installed = solution.driver, context.machine.driver
    for gpu in context.gpus:
        if not gpu.known:
            yield (
                f"The {gpu.name} is newer than the catalog. It is taken for compute "
                f"capability {gpu.capability} and given the newest CUDA; verify will tell."
            )
        if context.machine.kind == "wsl" and gpu.capability.major < 6:
            yield f"NVIDIA supports CUDA under WSL from Pascal on, which leaves out the {gpu}."
    if driver.choice.action == "none":
        yield (
            f"There is no driver. {drivers.why_unmanaged(context)} The GPU will compute only "
            f"with driver {_driver_range(context, solution)}."
        )
        return
    if driver.choice.action == "keep" and installed and not installed.complete:
        cause = drivers.why_unmanaged(context)
        yield f"Driver {installed.version} has to be installed again. {cause}"
    if (
        driver.choice.action == "keep"
        and context.request.module != "auto"
        and not driver.choice.module
    ):
        yield f"It is not known whether the kept driver is the {context.request.module} one."
    branch = next((each for each in context.catalog.branches if each.number == driver.branch), None)
    if (
        driver.choice.action == "install"
        and not driver.choice.in_place
        and branch
        and not branch.supported
    ):
        yield f"NVIDIA no longer makes security fixes for driver {branch.number}."
    ahead = [each.release for each in solution.libraries if each.release.branch > driver.branch]
    if ahead:
        newest = max(ahead, key=lambda release: release.version)
        yield (
            f"CUDA {newest.version} is newer than driver {driver.branch}. Its compiled kernels "
            f"run, but PTX that it makes cannot be loaded before driver {newest.branch}."
        )
    for each in solution.frameworks:
        cuda, cudnn = each.libraries.release, each.libraries.cudnn
        if cudnn and version(floor := cudnn_floor(context, cuda, cudnn)) > version(driver.version):
            yield (
                f"{each.build} brings cuDNN {series(cudnn.version)}, which NVIDIA supports from "
                f"driver {floor} on. It is in use on older ones; verify will tell."
            )


def _driver_range(context: ResolveContext, solution: Solution) -> str:
    floors = [str(gpu.architecture.drivers.low) for gpu in context.gpus]
    pinned = [each.libraries for each in solution.frameworks if each.build.fixed]
    for each in solution.libraries:
        floors.append(each.release.floor)
        if each.cudnn and each not in pinned:
            floors.append(cudnn_floor(context, each.release, each.cudnn))
    for candidate in solution.frameworks:
        if _needs_jit(context, candidate):
            floors.append(str(candidate.libraries.release.branch))
    floor = max(floors, key=version)
    last = drivers.last_branch(context)
    return f"{floor} or newer" + (f", up to branch {last}" if last else "")


def _needs_jit(context: ResolveContext, candidate: FrameworkCandidate) -> list[GpuInfo]:
    return [gpu for gpu in context.gpus if not candidate.build.archs.runs_on(gpu.capability)]


def _framework_warnings(context: ResolveContext, candidate: FrameworkCandidate) -> Iterator[str]:
    build, constraint = candidate.build, context.request.python
    if gpus := _needs_jit(context, candidate):
        yield (
            f"{build} has only PTX for the {listed(gpus)}. The driver compiles it at the first "
            "start, which can take many minutes, and this path is little tested."
        )
    if build.assumed:
        yield (
            f"{build} is newer than the bundled catalog. The GPUs that it supports and the "
            "fixes that it needs are assumed to be those of the release before it."
        )
    if candidate.python and series(candidate.python.version) == build.partial_python:
        yield (
            f"Not all of {build} works on Python {build.partial_python}: "
            "torch.compile or torchvision needs an earlier one."
        )
    if constraint and candidate.python and not constraint.allows(candidate.python.version):
        name = series(candidate.python.version)
        yield f"Python is chosen by major and minor: this is a {name}, but may not be {constraint}."


def _patch_warnings(context: ResolveContext, solution: Solution) -> Iterator[str]:
    constraint, toolkit = context.request.cuda, solution.toolkit
    if not (toolkit and constraint and re.fullmatch(r"=*\d+\.\d+\.\d.*", constraint.text)):
        return
    name = toolkit.cuda.version
    if not patch_of(constraint):
        yield f"{constraint} is no release of CUDA, and may be that of nvcc. This is CUDA {name}."
    elif toolkit.cuda.source == "host" and not toolkit.cuda.patch:
        yield f"The CUDA {name} in {toolkit.cuda.path} does not tell whether it is {constraint}."
    if patch_of(constraint) and any(each.build.variant for each in solution.frameworks):
        yield f"The wheels fix their own release of CUDA {name}, which may not be {constraint}."


def _nvcc_warnings(context: ResolveContext, toolkit: Libraries) -> Iterator[str]:
    name = toolkit.cuda.version
    if _gcc(context, toolkit) is None and _gcc_is_too_new(context, toolkit):
        yield (
            f"nvcc {name} needs GCC {toolkit.release.gcc} or older, which is not available here. "
            "The libraries work, but nvcc will not compile."
        )
    if toolkit.cuda.source == "conda" and toolkit.release.version.major < 12:
        yield f"conda-forge's CUDA {name} has the libraries but no nvcc."
