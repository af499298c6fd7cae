"""A component's recipe, spelt out for one host."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from cudaup.model.recipe import Recipe
from cudaup.model.stack import Component
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import manager_for
from cudaup.resolve import package_names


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
    def recipe(self) -> Recipe:
        return self.component.recipe

    @property
    def packaged(self) -> bool:
        return self.component.packaged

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
        own = self.recipe.deb if manager_for(self.context).format == "deb" else self.recipe.rpm
        return self.fill_all([*self.recipe.packages, *own])

    @property
    def file(self) -> str | None:
        """The hash, size and address of its download, if it has one."""
        platform = self.context.platform.key if self.context.platform else ""
        return self.component.file_for(platform, self.context.host.machine.arch)

    @property
    def folders(self) -> list[str]:
        """Where its libraries are."""
        usual = "{home}/lib" if self.component.source == "conda" else "{home}/lib64"
        return self.fill_all(self.recipe.folders or ["{lib}" if self.packaged else usual])

    def fill(self, text: str) -> str:
        """Put this host's values into one of the recipe's templates."""
        return text.format_map(self._placeholders)

    def fill_all(self, texts: Iterable[str]) -> list[str]:
        return [self.fill(text) for text in texts]

    @cached_property
    def _placeholders(self) -> dict[str, object]:
        context, recipe = self.context, self.recipe
        branches = {str(release.version): release.branch for release in context.catalog.cudas}
        platform = context.platform
        return {
            **self.component.placeholders,
            "title": recipe.title,
            "user": recipe.user,
            "port": recipe.port,
            "branch": branches.get(self.component.cuda or ""),
            "home": self.home,
            "conf": linker_file(self.name),
            "dev": package_names.dev(platform) if platform else "",
            "lib": platform.library_folder(context.host.machine.arch) if platform else "",
        }
