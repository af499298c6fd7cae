"""A component's facts, spelt out for one host."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cudaup.model.stack import Component
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import manager_for
from cudaup.resolve.components import PACKAGES, file_for


def linker_file(name: str) -> str:
    """A component's entry for the linker, named to come before the system's own."""
    return f"/etc/ld.so.conf.d/00-cudaup-{name}.conf"


@dataclass(frozen=True)
class PlacedComponent:
    context: PlanContext
    component: Component

    @property
    def name(self) -> str:
        return self.component.name

    @property
    def packaged(self) -> bool:
        return self.component.source in PACKAGES

    @property
    def home(self) -> str:
        """The link to its folder in the store, unless it is packaged."""
        return self.context.layout.path(self.name)

    @property
    def label(self) -> str:
        return f"{self.name}-{self.component.version or self.component.cuda}"

    @cached_property
    def folder(self) -> str:
        component = self.component
        return self.context.folder(self.label, component.source, component.cuda, self.file)

    @property
    def packages(self) -> list[str]:
        if not self.packaged:
            return []
        return self.texts("packages") + self.texts(manager_for(self.context).format)

    @property
    def file(self) -> str | None:
        """The hash, size and address of its download, if it has one."""
        platform = self.context.platform.key if self.context.platform else ""
        return file_for(self.component, platform, self.context.host.machine.arch)

    @property
    def folders(self) -> list[str]:
        """Where its libraries are."""
        usual = "{home}/lib" if self.component.source == "conda" else "{home}/lib64"
        return self.texts("folders", ["{lib}" if self.packaged else usual])

    def fact(self, key: str, default: Any = None) -> Any:
        return self.component.facts.get(key, default)

    def texts(self, key: str, default: list[str] | None = None) -> list[str]:
        return [self.fill(text) for text in self.fact(key, default or [])]

    def fill(self, text: str) -> str:
        return text.format_map(self._words)

    @cached_property
    def _words(self) -> dict[str, object]:
        context, cuda, version = (
            self.context,
            self.component.cuda or "",
            self.component.version or "",
        )
        branches = {str(release.version): release.branch for release in context.catalog.cudas}
        words = {
            **self.component.facts,
            "version": version,
            "abi": version.split(".")[0],
            "cuda": cuda,
            "major": cuda.split(".")[0],
            "v": cuda.replace(".", "-"),
            "branch": branches.get(cuda),
            "home": self.home,
            "conf": linker_file(self.name),
        }
        if self.packaged:
            manager = manager_for(context)
            lib = manager.library_folder.format(arch=context.host.machine.arch)
            words |= {"dev": manager.dev, "lib": lib}
        return words
