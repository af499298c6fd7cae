"""Seeded damage to anything that cudaup parses ends in a message, never in a traceback."""

import copy
import json
import os
import random
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from cudaup import facts, plan, settings
from cudaup.catalog import Catalog, files, formats, read
from cudaup.catalog.describe import describe
from cudaup.errors import BadInput, CudaupError
from cudaup.facts.bare import bare_host
from cudaup.model.task import Clean, Remove
from cudaup.plan import target
from cudaup.project import demands, inputs
from cudaup.report import catalog as report
from cudaup.report.plan import as_json, plan_lines

CATALOG = Catalog(read)
LOCK = Path(__file__).with_name("lock") / "format-1.lock"
RECORDED = sorted(Path(__file__).with_name("facts").glob("recorded/*.txt"))
ROUNDS = int(os.environ.get("CUDAUP_FUZZ_ROUNDS", "30"))
JUNK = [0, -1, 7, 10**30, 2.5, True, "", " ", "x", "1", "99.9", "1-", "9-1", "{x}", "{", "(", "\0"]
JUNK += ["é", "a b", [], [1], ["x"], [[]], [{}], {}, {"x": 1}, {"1": "1"}, {"1": {}}]
REQUESTS = [
    ("ubuntu-22.04", {"tensorflow": "2.15", "cuda_components": "nccl,tensorrt,containers,efa"}),
    ("rocky-9", {"torch": "latest", "jax": "latest", "julia": "latest", "cuda_source": "archive"}),
    ("debian-12", {"cuda": "12.6", "cuda_components": "cutensor,compat,rdma,jupyter,nsight"}),
    ("centos-7", {"tensorflow": "2.10", "cuda_prefix": "/gpu", "cuda_components": "nccl"}),
]


def places(parent, depth=0):
    """Yield the container, key and depth of every value in a document."""
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key, depth
        if isinstance(parent[key], dict | list):
            yield from places(parent[key], depth + 1)


def damaged(document, chance):
    """Copy a document with one value, at any depth, replaced, deleted or moved to another key."""
    everywhere = list(places(root := copy.deepcopy(document)))
    depth = chance.choice(sorted({depth for _, _, depth in everywhere}))
    parent, key, _ = chance.choice([each for each in everywhere if each[2] == depth])
    action = chance.random()
    if action < 0.6:
        parent[key] = chance.choice(JUNK)
    elif action < 0.8 and isinstance(parent, dict):
        parent[str(chance.choice(JUNK))] = parent.pop(key)
    else:
        del parent[key]
    return root


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str)


def plans(catalog, distro, data, instance=None):
    """Tell whether a request gets as far as a plan. Anything but a CudaupError escapes."""
    with suppress(CudaupError):
        gpu = None if instance else catalog.gpu("T4")
        machine = describe(catalog, os=distro, gpu=gpu, instance=instance)
        request = settings.parse(data, catalog)
        return bool(plan.install(request, bare_host(machine, request.prefix, catalog), catalog))
    return False


@pytest.mark.parametrize("name", formats.FORMATS)
def test_a_damaged_catalog_file(name, tmp_path, monkeypatch):
    whole, chance, refusals = read(name), random.Random(name), 0
    monkeypatch.setenv("CUDAUP_CATALOG", str(tmp_path))
    for _ in range(ROUNDS):
        rows = (f"{toml(key)} = {toml(value)}\n" for key, value in damaged(whole, chance).items())
        (tmp_path / f"{name}.toml").write_text("format = 1\n" + "".join(rows))
        try:
            table = files.read(name)
        except BadInput as error:
            assert f"{name}.toml" in str(error)
            refusals += 1
            continue
        catalog = Catalog(lambda stem, table=table: table if stem == name else read(stem))
        plans(catalog, *chance.choice(REQUESTS), chance.choice([None, "aws:p4d.24xlarge"]))
        report.rows(catalog, name if name in report.TOPICS else "cudnn")
    assert 0 < refusals < ROUNDS


def test_a_damaged_refresh(tmp_path, monkeypatch):
    found = {
        "format": 1,
        "torch": {"found": {"2.99.0": {"python": "3.12-3.14", "glibc": "2.28"}}},
        "jax": {"found": {"0.99.0": {"builds": {"cuda13": {"cuda": "13.0-13", "cudnn": "9.12"}}}}},
        "cuda": {"release": {"13.9": {"driver": "621.0", "capability": "7.5-12.1", "gcc": 16}}},
        "archives": {"cuda": {"13.9": {"x86_64": f"{'0' * 64} 1 cuda/redist/a.tar.xz"}}},
    }
    monkeypatch.setenv("CUDAUP_CATALOG", str(tmp_path))
    chance, outcomes = random.Random(0), set()
    for _ in range(ROUNDS):
        (tmp_path / "refreshed.json").write_text(json.dumps(damaged(found, chance)))
        outcomes.add(plans(Catalog(read), *REQUESTS[1]))
    assert outcomes == {True, False}


def test_a_damaged_lock(tmp_path):
    chance, text, outcomes = random.Random(0), LOCK.read_bytes(), set()
    for number in range(5 * ROUNDS):
        at = chance.randrange(len(text))
        flipped = text[:at] + chance.randbytes(1) + text[at + 1 :]
        edited = json.dumps(damaged(json.loads(text), chance)).encode()
        (path := tmp_path / str(number)).write_bytes(edited if number % 4 else flipped)
        outcomes.add(plans(CATALOG, "debian-12", {"cuda_lock": path}))
    assert outcomes == {True, False}


LINES = ["torch==2.1.2+cu118 ; os_name == 'posix'", "a[b] @ git+https://git.example/a@v1#egg=a"]
GIT = {"git": "https://git.example/c", "tag": "v1", "marker": "os_name == 'posix'"}
PROJECT_FILES = {
    "requirements.txt": [
        *LINES,
        "-e ./ops[x]",
        "-i https://a.example",
        f"b --hash=sha256:{64 * '0'}",
    ],
    "Dockerfile": [
        "FROM pytorch/pytorch:2.1",
        "RUN pip install -U 'a>1' -e ./ops && pip install b",
    ],
    "environment.yml": {"name": "a", "dependencies": ["python=3.9", "x::b=1.1=c", {"pip": LINES}]},
    "pyproject.toml": {
        "project": {"name": "p", "requires-python": ">3", "dependencies": [*LINES, "c", "ops"]},
        "dependency-groups": {"g": ["d", {"include-group": "h"}], "h": ["p[x]"]},
        "build-system": {"requires": ["setuptools"]},
        "tool": {
            "uv": {
                "default-groups": ["g"],
                "workspace": {"members": ["o*"], "exclude": ["x"]},
                "index": [{"name": "i", "url": "https://a.example"}],
                "sources": {"c": GIT, "d": [{"index": "i"}], "ops": {"path": "ops"}},
            },
            "poetry": {"dependencies": {"python": "^3.9", "e": {"version": "~1", "python": "<4"}}},
        },
    },
    "pylock.toml": {"packages": [{"name": "a", "version": "1", "marker": "'x' in extras"}]},
    "poetry.lock": {"package": [{"name": "a", "version": "1", "files": [{"hash": "md5:0"}]}]},
}


def written(name, document):
    if isinstance(document, list):
        return "\n".join(map(str, document))
    if name.endswith(".yml"):
        return json.dumps(document, indent=1)
    return "".join(f"{toml(key)} = {toml(value)}\n" for key, value in document.items())


@pytest.mark.parametrize("name", PROJECT_FILES)
def test_a_damaged_project_file(name, tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/setup.py").touch()
    (tmp_path / "pyproject.toml").write_text(written("", PROJECT_FILES["pyproject.toml"]))
    request = settings.Request(project=str(tmp_path / name))
    whole, chance, refusals = written(name, PROJECT_FILES[name]), random.Random(name), 0
    for number in range(3 * ROUNDS):
        at = chance.randrange(len(whole))
        typed = "".join(chance.choices("-=<>~[]{}()'\"\\;@#:,./ \n\t\0ae1*", k=chance.randrange(4)))
        text = whole[:at] + typed + whole[at + chance.choice([0, 1, 9]) :]
        edited = written(name, damaged(PROJECT_FILES[name], chance))
        (tmp_path / name).write_text(text if number % 2 else edited)
        try:
            project = inputs.gather(request)
        except BadInput as error:
            assert str(tmp_path) in str(error)
            refusals += 1
            continue
        assert inputs.fingerprint(project)
        demands.demands(project, request, CATALOG, "3.11", "x86_64")
    assert 0 < refusals < 3 * ROUNDS


def damaged_line(line, chance):
    if "{" in line and line.endswith("}"):
        start = line.index("{")
        return line[:start] + json.dumps(damaged(json.loads(line[start:]), chance))
    words = line.split(" ")
    words[chance.randrange(len(words))] = str(chance.choice(JUNK))
    return chance.choice(["", line[: chance.randrange(len(line) + 1)], " ".join(words)])


def every_plan(host):
    """Make and print each kind of plan. Anything but a CudaupError escapes."""
    request = settings.parse({"torch": "2.7", "cuda_gpu": "T4"}, CATALOG)
    for make in (
        lambda: plan.install(request, host, CATALOG),
        lambda: plan.install(settings.Request(), host, CATALOG),
        lambda: plan.rollback(plan.choose_run([host], None), request, host, CATALOG),
        lambda: plan.remove(Remove(), host, CATALOG),
        lambda: plan.remove(Remove(environments=("torch",)), host, CATALOG),
        lambda: plan.clean(Clean(older_than=1), host, datetime(2030, 1, 1, tzinfo=timezone.utc)),
    ):
        with suppress(CudaupError):
            made = make()
            assert plan_lines(made, commands=True) and json.dumps(as_json(made))
    target.target_for(host, request, host.installed)
    target.integrity_checks(host)


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_damaged_facts_and_state(path):
    whole, chance, read_count = path.read_text().splitlines(), random.Random(path.stem), 0
    # A generation or a build's contents is one line with much in it.
    weights = [50 if line.endswith("}") else 1 for line in whole]
    for _ in range(2 * ROUNDS):
        lines = list(whole)
        for at in set(chance.choices(range(len(lines)), weights, k=chance.choice([1, 1, 8]))):
            lines[at] = damaged_line(lines[at], chance)
        with suppress(CudaupError):
            host = facts.parse("\n".join(lines), CATALOG)
            read_count += 1
            every_plan(host)
    assert read_count > ROUNDS / 4


@pytest.mark.parametrize(
    ("key", "value"),
    [("name", "x"), ("version", "x"), ("python", "x"), ("frameworks", [])],
)
def test_a_generation_with_a_wrong_value_is_refused(key, value):
    lines = RECORDED[-1].read_text().splitlines()
    at = max(number for number, line in enumerate(lines) if line.startswith("generations "))
    generation = json.loads(lines[at].split(" ", 2)[2])
    [environment] = generation["after"]["environments"]
    (environment if key == "frameworks" else environment["frameworks"][0])[key] = value
    lines[at] = f"generations generations/2.json {json.dumps(generation)}"
    with pytest.raises(CudaupError, match=r"/opt/cudaup/.cudaup/generations/2\.json"):
        facts.parse("\n".join(lines), CATALOG)


WORDS = [
    *"0129.,*+-=<>!~ vx/:'\0²٣",
    "cu",
    "12",
    "latest",
    "sm_",
    "10de:",
    "nccl",
    "http://",
    "===",
]
TEXT = st.lists(st.sampled_from(WORDS), max_size=6).map("".join) | st.text(max_size=8)
SCALARS = TEXT | st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=3)
# The lock and a project name files, which random text must not open.
KEYS = [key for key, each in settings.SETTINGS.items() if each.type.metavar not in ("FILE", "PATH")]


@hypothesis_settings(derandomize=True, max_examples=40 * ROUNDS, deadline=None, database=None)
@given(st.sampled_from(KEYS) | TEXT, TEXT | SCALARS | st.lists(SCALARS, max_size=2))
def test_any_value_of_any_setting(key, value):
    try:
        request = settings.parse({key: value}, CATALOG)
    except BadInput as error:
        assert str(error).endswith((".", "?"))
    else:
        assert hash(request) == hash(settings.parse({key: value}, CATALOG))
        if key in KEYS:
            plans(CATALOG, "debian-12", {key: value})
