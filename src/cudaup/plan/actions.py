"""What a step does. Each action has the sh that runs on the host, and lines for people to audit."""

import base64
import hashlib
import shlex
from dataclasses import dataclass, field

from cudaup.model.host import Host

HEADER = "# Written by cudaup, which will overwrite changes.\n"


def sh(*words: object) -> str:
    """A command whose words stay words, whatever they hold."""
    return shlex.join(map(str, words))


@dataclass(frozen=True)
class Command:
    """One of the host's own programs."""

    words: tuple[str, ...]

    @property
    def shell(self) -> str:
        return sh(*self.words)

    @property
    def audit(self) -> list[str]:
        return [self.shell]


@dataclass(frozen=True)
class Call:
    """Functions of remote/sh."""

    shell: str
    does: str = ""
    """Its effect on the host, as commands or "# comments". Empty for mere bookkeeping."""

    @property
    def audit(self) -> list[str]:
        return self.does.splitlines()


def command(*words: object) -> Command:
    return Command(tuple(map(str, words)))


def call(*words: object, does: str = "") -> Call:
    return Call(sh(*words), does)


@dataclass(frozen=True)
class File:
    path: str
    content: str
    mode: int = 0o644
    in_build: bool = False
    """If so it goes with its build, and the record has no line for it."""

    def is_on(self, host: Host) -> bool:
        return host.files.get(self.path) == hashlib.sha256(self.content.encode()).hexdigest()

    @property
    def shell(self) -> str:
        writer = "write" if self.in_build else "put"
        return f"{sh('printf', '%s', self.content)} | {sh(writer, self.path, f'{self.mode:o}')}"

    @property
    def audit(self) -> list[str]:
        return [f"cat >{sh(self.path)} <<'END'", *self.content.splitlines(), "END"]


@dataclass(frozen=True)
class Template:
    """A file whose lines use variables that only the host can fill in, such as `$version`."""

    path: str
    lines: tuple[str, ...]

    @property
    def shell(self) -> str:
        return "\n".join([f"{sh('put', self.path)} <<END", *self.lines, "END"])

    @property
    def audit(self) -> list[str]:
        return [f"cat >{sh(self.path)} <<END", *self.lines, "END"]


@dataclass(frozen=True)
class Link:
    path: str
    target: str

    def is_on(self, host: Host) -> bool:
        return host.links.get(self.path) == self.target

    @property
    def shell(self) -> str:
        return sh("symlink", self.target, self.path)

    @property
    def audit(self) -> list[str]:
        return [sh("ln", "-sfn", self.target, self.path)]


@dataclass(frozen=True)
class Restore:
    """Put a path back as it was before cudaup, unless someone has changed it since."""

    path: str

    @property
    def shell(self) -> str:
        return sh("release", self.path)

    @property
    def audit(self) -> list[str]:
        return [f"# remove or restore {self.path}"]


@dataclass(frozen=True)
class Download:
    digest: str
    megabytes: int
    url: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def shell(self) -> str:
        return sh("download", self.url, self.digest)

    @property
    def audit(self) -> list[str]:
        return [f"{sh('curl', '-fO', self.url)}  # its hash must be {self.digest}"]


Spec = str | Call
"""A package as sh text, which may use `$version`; or a Call that prints packages."""


@dataclass(frozen=True)
class Packages:
    """A transaction of the package manager. In the preflight it is solved and downloaded."""

    command: str
    specs: tuple[Spec, ...]
    wrapper: str = ""
    """A function of remote/sh to run it under."""

    @property
    def shell(self) -> str:
        words = (each if isinstance(each, str) else each.shell for each in self.specs)
        return " ".join([self.wrapper, "transaction", self.command, *words]).strip()

    @property
    def audit(self) -> list[str]:
        named = [each for each in self.specs if isinstance(each, str)]
        found = [f"#   and {each.does}" for each in self.specs if isinstance(each, Call)]
        return [" ".join([self.command, *named]), *found]


@dataclass(frozen=True)
class Conda:
    """Make an environment of conda-forge's packages."""

    folder: str
    """As sh text, since one for the preflight is in `$work`."""
    specs: tuple[str, ...]
    otherwise: str = ""
    """The cause to give if it fails, where micromamba's own words would mislead."""

    @property
    def shell(self) -> str:
        create = f"conda_create {self.folder} {sh(*self.specs)}"
        return f"{create} || {sh('die', self.otherwise)}" if self.otherwise else create

    @property
    def audit(self) -> list[str]:
        options = "--override-channels --channel conda-forge --prefix"
        return [f"micromamba create {options} {self.folder} {sh(*self.specs)}"]


@dataclass(frozen=True)
class Tool:
    """A program that the prefix's cache keeps: uv from the controller, others from conda-forge."""

    name: str

    @property
    def shell(self) -> str:
        return f"use_{self.name}" if self.name in ("uv", "git") else sh("bootstrap_tool", self.name)

    @property
    def audit(self) -> list[str]:
        origin = "the controller" if self.name == "uv" else "conda-forge"
        return [f"# {self.name} comes from {origin}, unless the host has it"]


@dataclass(frozen=True)
class Pip:
    """Install wheels with uv."""

    arguments: str
    """As sh text."""
    requirements: tuple[str, ...]
    or_remark: str = ""
    """If given, a failure is only remarked on in these words."""
    program: str = "uv pip install"
    """Or a function of remote/sh that calls it."""

    @property
    def shell(self) -> str:
        lines = sh("printf", "%s\\n", *self.requirements)
        install = f"{lines} | {self.program} {self.arguments} -r -"
        return f"{install} || {sh('remark', self.or_remark)}" if self.or_remark else install

    @property
    def audit(self) -> list[str]:
        return [f"uv pip install {self.arguments} {sh(*self.requirements)}"]


@dataclass(frozen=True)
class Upload:
    """Unpack files of the controller's on the host."""

    source: str
    folder: str
    python: str
    """A Python on the host, since a bare one may have no tar."""
    archive: bytes = field(repr=False)

    @property
    def shell(self) -> str:
        text = base64.encodebytes(self.archive).decode()
        return f"{sh('receive_source', self.folder, self.python)} <<'END'\n{text}END"

    @property
    def audit(self) -> list[str]:
        return [f"# copy {sh(self.source)} from this machine to {self.folder}"]


@dataclass(frozen=True)
class DeleteBuilds:
    """Delete the files in these builds that cudaup or a package installer put there."""

    folders: tuple[str, ...]

    @property
    def shell(self) -> str:
        return sh("run_python", "store", "delete", *self.folders)

    @property
    def audit(self) -> list[str]:
        return [f"# delete what was installed in {folder}" for folder in self.folders]


Action = (
    Command | Call | File | Template | Link | Restore | Download | Packages | Conda | Tool | Pip
    | Upload | DeleteBuilds
)  # fmt: skip
