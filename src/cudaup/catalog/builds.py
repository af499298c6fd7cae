"""A framework's table, spread out into one FrameworkBuild for each release, variant and CPU."""

from collections.abc import Iterator

from packaging.version import Version

from cudaup.catalog.files import Table
from cudaup.catalog.rows import CompiledArchs, FrameworkBuild, Span, series, version


def builds(framework: str, table: Table) -> tuple[FrameworkBuild, ...]:
    """List the builds, newest first. The variants of a release keep the order of the file."""
    rows = releases(table)
    return tuple(
        build
        for release in sorted(rows, reverse=True)
        for build in _variants(framework, release, rows[release], table)
    )


def releases(table: Table) -> dict[Version, Table]:
    """Give each release its row, including those that a refresh found."""
    rows = {
        version(release): {**table.get("every", {}), **row, "python": pythons}
        for row in table["release"]
        for pythons, names in row["versions"].items()
        for release in names.split()
    }
    # What a refresh found counts only until the bundled catalog knows the release itself.
    found = {version(name): facts for name, facts in table.get("found", {}).items()}
    for release in sorted(found.keys() - rows.keys()):
        before = max((known for known in rows if known < release), default=min(rows))
        new_series = before.release[:2] != release.release[:2]
        inherited = {**rows[before], "assumed": True, "note": ""} if new_series else rows[before]
        rows[release] = {**inherited, **found[release]}
    return rows


def _variants(
    framework: str, release: Version, row: Table, table: Table
) -> Iterator[FrameworkBuild]:
    variants: dict[str | None, Table] = {None: {}} if "cuda" in row else {}
    for variant, own in {**variants, **row.get("builds", {})}.items():
        facts = {**row, **table.get("variant", {}).get(own.get("like", variant), {}), **own}
        for key in ("cuda", "code", "mb"):
            if key not in facts:
                raise ValueError(f"release {release} has no {key}, in its row or in a variant")
        for arch, code in (("x86_64", facts["code"]), ("aarch64", facts.get("arm"))):
            if not code:
                continue
            elsewhere = "index" in table and arch not in facts.get("default", "")
            yield FrameworkBuild(
                framework=framework,
                version=release,
                variant=variant,
                arch=arch,
                package=facts.get("package", framework),
                pythons=Span.parse(facts["python"]),
                partial_python=facts.get("partial_python"),
                glibc=version(facts.get("glibc", "2.17")),
                archs=CompiledArchs.parse(code),
                cuda=Span.parse(facts["cuda"]),
                cudnn=_cudnn(facts),
                fixed=facts.get("fixed", False),
                newest=facts.get("newest", False),
                extra=facts.get("extra", True),
                index=f"{table['index']}{variant}" if elsewhere else None,
                pins=(*facts.get("pins", ()), *facts.get("nccl", "").split()),
                constraints=tuple(table.get("companions", {}).get(series(str(release)), ())),
                links=facts.get("links"),
                broken_on=facts.get("broken_on"),
                mb=facts["mb"],
                note=facts.get("note", ""),
                assumed=facts.get("assumed", False),
            )


def _cudnn(facts: Table) -> Span:
    """Find the cuDNNs that a build loads: by default, any later one of the same major version."""
    if not (oldest := facts.get("cudnn")):
        return Span()
    newest = oldest if facts.get("fixed") else facts.get("newest_cudnn", oldest.split(".")[0])
    return Span.parse(f"{oldest}-{newest}")
