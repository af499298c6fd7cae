"""Has each environment's framework load the components that are meant for it."""

from collections.abc import Iterator

from cudaup.catalog.rows import Span
from cudaup.errors import Conflict
from cudaup.model.installed import Environment, Installed
from cudaup.plan.actions import Action, File, call, command
from cudaup.plan.components.placed import PlacedComponent
from cudaup.plan.context import PlanContext
from cudaup.plan.steps import Step
from cudaup.resolve import find_component


def attach(context: PlanContext, installed: Installed) -> list[Step]:
    """The steps, done or not, for every component and environment, named in this run or not."""
    steps: list[Step] = []
    for each in installed.components:
        try:
            component = find_component(
                context.catalog, each.name, each.version, each.cuda, str(each.source), each.active
            )
        except Conflict:  # Its hooks stay as they are.
            continue
        for environment in installed.environments:
            steps += _steps(PlacedComponent(context, component), environment)
    return steps


def _steps(placed: PlacedComponent, environment: Environment) -> Iterator[Step]:
    host, site = placed.context.host, environment.site_packages
    loaders = [
        f
        for f in environment.frameworks
        if f.version in Span.parse(placed.recipe.loaded_by(f.name))
    ]
    if not loaders:
        return
    folder = placed.folders[0]
    below = int(placed.fill("{branch}")) if placed.name == "compat" else None
    calls = "".join(f"; _cudaup.preload({each.name!r}, {folder!r}, {below!r})" for each in loaders)
    # Python reads these in the order of their names, and the environment's own must come first.
    file = File(f"{site}/_cudaup_{placed.name}.pth", f"import _cudaup{calls}\n", in_build=True)
    step_id, title = f"attach-{placed.name}-{environment.name}", placed.component.title
    if not placed.component.active:
        name = f"Stop environment {environment.name} from loading {title}"
        yield Step(step_id, name, (command("rm", "-f", file.path),), file.path not in host.files)
        return
    # TensorFlow asks for some libraries by their full version, and looks in its own folder.
    links: list[Action] = [
        call("link_libraries", folder, f"{site}/{each.name}") for each in loaders if not below
    ]
    name = f"Let environment {environment.name} load {title}"
    yield Step(step_id, name, (*links, file), file.is_on(host), housekeeping=host.needs_migration)
