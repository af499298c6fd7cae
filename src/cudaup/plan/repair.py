"""Builds installed parts again from their own recipes, for `apply` and `rollback` alike."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from cudaup import facts
from cudaup.errors import Conflict, Reason
from cudaup.model.generation import Generation
from cudaup.model.host import Host
from cudaup.model.installed import Environment, Installed, InstalledComponent, Part, Toolkit
from cudaup.model.request import Constraint
from cudaup.plan import components, environment, integrity, toolkit
from cudaup.plan.context import PlanContext
from cudaup.plan.managers import USE_PACKAGES, manager_for
from cudaup.plan.steps import Step
from cudaup.resolve import find_component


def rebuild(
    context: PlanContext, installed: Installed, parts: Iterable[Part]
) -> tuple[Installed, list[Step]]:
    """`installed` with these parts built again, and the steps that do so."""
    context, steps = replace(context, entry=None), list[Step]()
    for part in parts:
        new: Part
        match part:
            case Toolkit():
                new, own = _toolkit(context, part)
            case Environment():
                new, own = _environment(context, part)
            case InstalledComponent():
                new, own = _component(context, part, installed)
        installed, steps = installed.with_parts(new), [*steps, *own]
    return installed, steps


def with_faults(generation: Generation, host: Host) -> Generation:
    """An `apply`'s generation, with the faults that the host had before its first change."""
    if generation.command != "apply":
        return generation
    if first := host.pending:  # What is wrong by now may be the run's own doing.
        return replace(generation, faults=first.faults, driver_was_broken=first.driver_was_broken)
    found = [each for each in facts.faults(host) if each.repair and host.layout.system_wide]
    return replace(
        generation,
        faults=(*(each.text for each in found), *integrity.faults(host)),
        driver_was_broken=bool(host.machine.driver and not host.machine.driver.is_sound),
    )


def reinstall_packages(context: PlanContext) -> list[Step]:
    """The step for cudaup's packages that have lost files, if any have."""
    names = sorted(context.host.lost_files.keys() & context.host.packages.keys())
    if not (names and context.platform):
        return []
    manager = manager_for(context)
    actions = (USE_PACKAGES, *manager.from_nvidia, manager.reinstall(*names))
    name = f"Reinstall {', '.join(names)}"
    size = 100 * len(names)
    return [Step("reinstall", name, actions, preflight=actions, download_mb=size, in_prefix=False)]


def _toolkit(context: PlanContext, old: Toolkit) -> tuple[Toolkit, list[Step]]:
    if integrity.is_gone_from_host(context.host, old):
        return toolkit.replacement(context, Constraint(old.name, SpecifierSet(f"=={old.name}.*")))
    stack = replace(context.stack, cuda=old.cuda, cudnn=old.cudnn, gcc=old.gcc)
    new, steps = toolkit.provide(replace(context, stack=stack))
    assert new
    return new, steps


def _environment(context: PlanContext, old: Environment) -> tuple[Environment, list[Step]]:
    loaded, first = old.toolkit, list[Step]()
    if old.loaded_toolkit and integrity.of_part(context.host, old.loaded_toolkit):
        loaded, first = _toolkit(context, old.loaded_toolkit)
    new, steps = environment.provide(context, replace(old, toolkit=loaded))
    return new, first + steps


def _component(
    context: PlanContext, old: InstalledComponent, installed: Installed
) -> tuple[InstalledComponent, list[Step]]:
    if not old.source:
        reason = Reason(
            "unknown-component",
            "The component {component} has to be set up again, and the cudaup that installed it "
            "did not note from where. Run `cudaup apply --components {component}`.",
            component=old.name,
        )
        raise Conflict(reason)
    stack = replace(context.stack, cuda=installed.default.cuda) if installed.default else None
    component = find_component(
        context.catalog, old.name, old.version, old.cuda, old.source, old.active
    )
    return components.provide(replace(context, stack=stack or context.stack), component)
