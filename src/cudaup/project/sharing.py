"""When frameworks and GPU libraries can run in one process, and what each then installs.

A process loads one library of each soname, and cuDNN's soname has its own major release in it and
not CUDA's. So two packages agree if they take the same majors of both, or different cuDNNs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from cudaup.catalog.ecosystem import Ecosystem, LibraryBuild
from cudaup.catalog.rows import FrameworkBuild, Span
from cudaup.model.stack import Framework, Library, Stack


@dataclass(frozen=True)
class Runtime:
    """The major releases of CUDA and cuDNN that something loads."""

    cuda: int
    cudnn: int | None

    @classmethod
    def of(cls, build: FrameworkBuild) -> "Runtime":
        assert build.cuda.low and build.cudnn.low
        return cls(build.cuda.low.major, build.cudnn.low.major)

    def __str__(self) -> str:
        return f"CUDA {self.cuda}" + (f" with cuDNN {self.cudnn}" if self.cudnn else "")


def compatible_builds(
    lead: FrameworkBuild, builds: Sequence[FrameworkBuild]
) -> Iterator[FrameworkBuild]:
    """Another framework's builds that can share a process with `lead`, narrowed so that they do."""
    assert lead.cuda.low and lead.cudnn.low
    ours = Runtime.of(lead)
    for build in builds:
        assert build.cudnn.low
        theirs = Runtime.of(build)
        if build.variant:  # It will load the wheels that `lead` brings.
            is_new_enough = lead.cudnn.low.release[:2] >= build.cudnn.low.release[:2]
            if theirs == ours and (is_new_enough or not lead.fixed):
                yield build
        elif theirs.cuda == ours.cuda:
            # It loads a toolkit, and so will `lead`: that must be no older than its own wheels.
            cudnn = _at_least(build.cudnn, lead.cudnn) if theirs == ours else build.cudnn
            cuda = _at_least(build.cuda, lead.cuda)
            if cuda.low and cudnn.low and cuda.low in cuda and cudnn.low in cudnn:
                yield replace(build, cuda=cuda, cudnn=cudnn)
        elif theirs.cudnn != ours.cudnn:
            yield build


def is_compatible(library: LibraryBuild, runtime: Runtime) -> bool:
    """Whether a GPU library can be loaded beside a framework, with a driver that suits that."""
    if library.cudnn is None:
        return library.cuda <= runtime.cuda or runtime.cuda < 11
    if library.cuda == runtime.cuda:
        return runtime.cudnn in (None, library.cudnn)
    return library.cudnn != runtime.cudnn and (library.cuda < runtime.cuda or runtime.cuda < 11)


def share_wheels(stack: Stack, lead: str, ecosystem: Ecosystem) -> Stack:
    """Drop the other frameworks' own pins of NVIDIA's wheels, so that the lead's decide."""
    [leader] = [each for each in stack.frameworks if each.name == lead]
    frameworks = tuple(
        each if each is leader or each.uses_toolkit else _with_wheels_of(each, leader, ecosystem)
        for each in stack.frameworks
    )
    if stack.cuda.source != "wheels":
        return replace(stack, frameworks=frameworks)
    cuda, cudnn = Library(leader.cuda, "wheels"), Library(str(leader.cudnn), "wheels")
    return replace(stack, frameworks=frameworks, cuda=cuda, cudnn=cudnn)


def _with_wheels_of(framework: Framework, leader: Framework, ecosystem: Ecosystem) -> Framework:
    nvidia = ecosystem.wheels.all
    own, *lines = (line for line in framework.requirements if Requirement(line).name not in nvidia)
    if framework.name == "tensorflow":  # Its extra pins them too, where JAX's sets floors.
        own = f"tensorflow=={framework.version}"
    if not Requirement(own).extras:
        cuda, cudnn = (Version(str(each)).major for each in (leader.cuda, leader.cudnn))
        lines += ecosystem.wheels.requirements(ecosystem.wheels.loaded, cuda, cudnn)
    return replace(framework, requirements=(own, *lines), cuda=leader.cuda, cudnn=leader.cudnn)


def _at_least(span: Span, floor: Span) -> Span:
    assert span.low and floor.low
    return Span(max(span.low, floor.low), span.high)
