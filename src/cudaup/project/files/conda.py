"""conda's environment.yml, with its pip section."""

import re
from dataclasses import replace
from pathlib import Path

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudaup.project.files import requirements
from cudaup.project.files.project import CondaDependency, Origin, Project, read_text


def read(path: Path) -> Project:
    try:
        # As nodes, which know their lines and keep 3.10 from becoming a number.
        root = yaml.compose(read_text(path), yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        origin = Origin(str(path), mark.line + 1 if mark else 0)
        raise origin.error(f"this is not YAML: {problem}.") from None
    sections = _mapping(root)
    if "dependencies" not in sections:
        raise Origin(str(path)).error("it has no `dependencies`.")
    project = Project(
        name=_text(sections["name"], path).text if "name" in sections else "",
        channels=tuple(_text(node, path).text for node in _items(sections.get("channels"), path)),
    )
    for node in _items(sections["dependencies"], path):
        if "pip" not in _mapping(node):
            project += _dependency(_text(node, path))
            continue
        for line in _items(_mapping(node)["pip"], path):
            project += requirements.parse(_text(line, path), path.parent)
    if any(each.name == "ca-certificates" for each in project.conda):  # Nobody types that.
        return replace(project, conda=tuple(replace(e, exported=True) for e in project.conda))
    return project


def _dependency(origin: Origin) -> Project:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    try:
        spec = MatchSpec(origin.text.lower())
        name = re.match(r"[\w.-]+", origin.text.lower().rpartition("::")[2])
        # conda also writes 1.2.* for ==1.2.*, and >=1.2.* for >=1.2.
        parts = [part for part in str(spec.version or "*").split(",") if part != "*"]
        parts = [f"=={part}" if part[0].isdigit() else part for part in parts]
        specifier = SpecifierSet(",".join(parts))
    except InvalidMatchSpecError:
        name = None
    except InvalidSpecifier:
        if not re.fullmatch(r"=*[\w.*]+", str(spec.version)):
            raise origin.error(f"cudaup cannot take the version in {origin.text!r}.") from None
        specifier = SpecifierSet()  # A library's own numbering, such as openssl=1.1.1k.
    if not name:
        raise origin.error(f"{origin.text[:100]!r} is not a conda package.")
    if name[0] == "python":
        return Project(pythons=((specifier, origin),))
    return Project(conda=(CondaDependency(name[0], specifier, origin, bool(spec.build)),))


def _mapping(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {str(key.value).lower(): value for key, value in pairs}


def _items(node: yaml.Node | None, path: Path) -> list[yaml.Node]:
    if node is None or not node.value:
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise Origin(str(path), node.start_mark.line + 1).error("a list is expected here.")
    return [item for item in node.value if item.value]


def _text(node: yaml.Node, path: Path) -> Origin:
    line = node.start_mark.line + 1
    if not isinstance(node, yaml.ScalarNode):
        raise Origin(str(path), line).error("one line of text is expected here.")
    return Origin(str(path), line, " ".join(node.value.split()))
