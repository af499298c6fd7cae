"""Reading projects as people save them."""

import codecs
import io
import tarfile

import pytest

from cudaup import settings
from cudaup.errors import BadInput
from cudaup.project import files, snapshot
from cudaup.project.inputs import fingerprint

DIGEST = "ab" * 32
TEXTS = {
    "requirements.txt": f"""\
# The model
--extra-index-url https://wheels.example/simple
torch==2.1.2 \\
    --hash=sha256:{DIGEST}
opencv-python>=4.8,<5  # Any will do.
ipython[all]; sys_platform == "linux"
""",
    "environment.yml": """\
name: Painter
channels: [conda-forge]
dependencies:
  - python=3.10
  - pytorch::pytorch=1.11
  - numpy >=1.20
  - pip:
      - opencv-python>=4.8,<5
""",
    "pyproject.toml": """\
[project]
name = "painter"
requires-python = ">=3.10"
dependencies = ["torch==2.1.2", "opencv-python>=4.8,<5"]
optional-dependencies.train = ["tqdm"]
""",
    "Dockerfile": """\
FROM pytorch/pytorch:2.1.2-cuda12.1-cudnn8-runtime
RUN apt-get update && apt-get install -y git  # Not pip's.
RUN python -m pip install --no-cache-dir --timeout 60 -U 'opencv-python>=4.8,<5' \\
    tqdm >/dev/null&& pip3 install einops==0.7.0; echo install done
""",
}
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "notepad": lambda text: codecs.BOM_UTF8 + text.encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "case": lambda text: text.replace("opencv-python", "OpenCV_Python").encode(),
    "spaces": lambda text: (
        text.replace(">=4.8,<5", " >= 4.8 , < 5 ").replace("1\n", "1 \n").encode()
    ),
    "no last newline": lambda text: text.rstrip().encode(),
}


def read(folder, name, content, extras=""):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return files.read(f"{folder}{extras}")


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("saved", SAVED)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, name, saved):
    plain = fingerprint(read(tmp_path, name, TEXTS[name]))
    assert fingerprint(read(tmp_path, name, SAVED[saved](TEXTS[name]))) == plain
    assert fingerprint(read(tmp_path, name, TEXTS[name].replace("<5", "<6"))) != plain


def test_requirements_keep_their_lines_hashes_and_includes(tmp_path):
    (tmp_path / "base.txt").write_text(TEXTS["requirements.txt"])
    (tmp_path / "limits.txt").write_text("numpy<2\n")
    (tmp_path / "my ops").mkdir()
    (tmp_path / "my ops/setup.py").touch()
    text = "-r base.txt\n-c limits.txt\n-e './my ops[fast]'\n"
    project = read(tmp_path, "requirements.txt", text + "git+https://git.example/a.git@v1#egg=Clip")
    torch, opencv, ipython = project.dependencies
    assert (torch.hashes, torch.origin.line, torch.origin.text) == ((DIGEST,), 3, "torch==2.1.2")
    assert (opencv.origin.line, ipython.requirement.extras) == (5, {"all"})
    assert [each.name for each in project.constraints] == ["numpy"]
    local, remote = project.sources
    assert (local.location, local.extras, local.editable) == (f"{tmp_path}/my ops", ("fast",), True)
    assert str(remote) == "clip @ git+https://git.example/a.git@v1"


def test_conda_versions_keep_their_meaning(tmp_path):
    project = read(tmp_path, "environment.yml", TEXTS["environment.yml"])
    [(python, _)], (torch, numpy) = project.pythons, project.conda
    assert ("3.10.4" in python, "3.1.0" in python) == (True, False)
    assert (torch.name, str(torch.specifier), torch.origin.line) == ("pytorch", "==1.11.*", 5)
    assert (str(numpy.specifier), project.name) == (">=1.20", "painter")


def test_a_pyproject_gives_its_extras_sources_and_lock(tmp_path):
    uv = """
[tool.uv.sources]
torch = [{ index = "cpu", marker = "sys_platform == 'darwin'" }, { index = "gpu" }]
tqdm = { git = "https://git.example/tqdm", tag = "v4" }
[[tool.uv.index]]
name = "gpu"
url = "https://wheels.example/cu118"
explicit = true
"""
    (tmp_path / "pylock.toml").write_text('[[packages]]\nname = "numpy"\nversion = "1.26.2"\n')
    project = read(tmp_path, "pyproject.toml", TEXTS["pyproject.toml"] + uv, "[train]")
    assert list(map(str, project.indexes)) == ["--find-links https://wheels.example/cu118/torch/"]
    assert list(map(str, project.sources)) == ["tqdm @ git+https://git.example/tqdm@v4"]
    assert [str(each.requirement) for each in project.locked] == ["numpy==1.26.2"]


def asked(project):
    return sorted(str(each.requirement) for each in project.dependencies)


def test_a_pyproject_from_windows_is_the_same_package(tmp_path):
    text = TEXTS["pyproject.toml"] + '[build-system]\nrequires = ["setuptools"]\n'
    for folder in ("plain", "shouted"):
        (tmp_path / folder).mkdir()
    plain = read(tmp_path / "plain", "pyproject.toml", text)
    assert fingerprint(read(tmp_path / "shouted", "pyproject.TOML", text)) == fingerprint(plain)
    read(tmp_path / "shouted", "pyproject.TOML", SAVED["notepad"](text))
    with tarfile.open(fileobj=io.BytesIO(snapshot.pack(tmp_path / "shouted"))) as sent:
        assert {e.name: sent.extractfile(e).read() for e in sent} == {
            "pyproject.toml": text.encode()
        }
    assert [snapshot.needs_copy(tmp_path / e) for e in ("plain", "shouted")] == [False, True]


def test_extras_and_groups_include_each_other_and_not_a_namesake_on_the_index(tmp_path):
    text = """optional-dependencies.All = ["Painter[train,all]"]
[dependency-groups]
dev = ["pytest", { include-group = "Lint" }]
lint = ["ruff", { include-group = "dev" }]
plots = ["seaborn"]
[tool.uv]
default-groups = ["plots"]
"""
    base = {"torch==2.1.2", "opencv-python<5,>=4.8", "seaborn"}
    for chosen, more in (("", []), ("[all]", ["tqdm"]), ("[DEV]", ["pytest", "ruff"])):
        project = read(tmp_path, "pyproject.toml", TEXTS["pyproject.toml"] + text, chosen)
        assert asked(project) == sorted([*base, *more])
    with pytest.raises(BadInput, match=r"no extra or dependency group 'gpu'. It has: train, all, "):
        files.read(f"{tmp_path}[gpu]")


def test_a_workspace_gives_its_members_from_the_root_or_from_one_of_them(tmp_path):
    system = '[build-system]\nrequires = []\n[project]\nversion = "1"\n'
    for name, needs in (("app", '"core", "tqdm"'), ("core", '"torch==2.1.2"'), ("web", '"flask"')):
        (folder := tmp_path / "parts" / name).mkdir(parents=True)
        (folder / "pyproject.toml").write_text(f'{system}name = "{name}"\ndependencies = [{needs}]')
    root = '[tool.uv]\nworkspace.members = ["parts/*"]\nsources.core.workspace = true\n'
    assert asked(read(tmp_path, "pyproject.toml", root)) == ["flask", "torch==2.1.2", "tqdm"]
    app = files.read(f"{tmp_path}/parts/app")
    assert asked(app) == ["torch==2.1.2", "tqdm"]
    assert [(each.name, each.editable) for each in app.sources] == [("app", True), ("core", True)]


POETRY = """\
[tool.poetry]
name = "painter"
extras.train = ["TQDM"]
group.dev.dependencies.pytest = "*"
source = [{ name = "gpu", url = "https://wheels.example/cu118", priority = "explicit" }]
[tool.poetry.dependencies]
python = "^3.10"
torch = { version = "~2.1", source = "gpu" }
numpy = [{ version = "^1.26", platform = "linux" }, { version = "2.0", platform = "win32" }]
tqdm = { version = "^0.4", optional = true }
clip = { git = "git@git.example:a/clip.git", branch = "main" }
[build-system]
requires = ["poetry-core"]
"""
POETRY_LOCK = f"""\
[[package]]
name = "torch"
version = "2.1.2"
files = [{{ file = "torch.whl", hash = "sha256:{DIGEST}" }}]
[[package]]
name = "clip"
version = "1.0"
source = {{ type = "git", url = "https://git.example/a/clip.git", resolved_reference = "c0ffee" }}
"""


def test_poetrys_tables_and_lock_keep_their_meaning(tmp_path):
    project = read(tmp_path, "pyproject.toml", POETRY, "[train,dev]")
    assert asked(project) == [
        'numpy<2.0,>=1.26; sys_platform == "linux"',
        'numpy==2.0; sys_platform == "win32"',
        "pytest",
        "torch<2.2,>=2.1",
        "tqdm<0.5,>=0.4",
    ]
    assert (project.lines_of("torch")[0].origin.line, project.pythons[0][0]) == (8, ">=3.10,<4.0")
    assert list(map(str, project.indexes)) == ["--find-links https://wheels.example/cu118/torch/"]
    assert list(map(str, project.sources)) == ["clip @ git+ssh://git@git.example/a/clip.git@main"]

    (tmp_path / "painter.py").touch()
    locked = read(tmp_path, "poetry.lock", POETRY_LOCK)
    assert [(str(e.requirement), e.hashes) for e in locked.locked] == [("torch==2.1.2", (DIGEST,))]
    assert [each.location for each in locked.sources] == [
        str(tmp_path),
        "git+https://git.example/a/clip.git@c0ffee",
    ]


def test_a_pylock_for_several_uses_gives_its_default_groups(tmp_path):
    row = '[[packages]]\nname = "{0}"\nversion = "1"\nmarker = "\'{0}\' in dependency_groups"\n'
    rows = map(row.format, ("main", "dev"))
    project = read(tmp_path, "pylock.toml", 'default-groups = ["main"]\n' + "".join(rows))
    assert [each.requirement.marker.evaluate() for each in project.dependencies] == [True, False]


def test_a_dockerfile_gives_its_image_and_what_pip_installs(tmp_path):
    assert asked(read(tmp_path, "Dockerfile", TEXTS["Dockerfile"])) == [
        *("einops==0.7.0", "opencv-python<5,>=4.8", "torch==2.1.2", "torchvision", "tqdm")
    ]


def test_a_conda_export_without_builds_is_read(tmp_path):
    text = "dependencies: [ca-certificates=2021.5.25, openssl=1.1.1k, jpeg=9e, vc=14.2]"
    assert [each.exported for each in read(tmp_path, "environment.yml", text).conda] == [True] * 4


def test_a_pyproject_of_tool_settings_does_not_hide_the_requirements(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.black]\nline-length = 100\n")
    assert read(tmp_path, "requirements.txt", "torch").file.endswith("requirements.txt")


@pytest.mark.parametrize(
    ("name", "content", "place", "words"),
    [
        ("requirements.txt", "tqdm\n\ntorch=2.1\n", 3, "has == where"),
        ("requirements.txt", "tqdm\ntorch>>2\n", 2, "is not a requirement"),
        ("requirements.txt", "-r requirements.txt\n", 1, "includes itself"),
        ("requirements.txt", "tqdm\n-r other.txt\n", 2, "cannot read"),
        ("requirements.txt", "./kernels\n", 1, "there is no"),
        ("requirements.txt", "--frobnicate\n", 1, "does not take"),
        ("requirements.txt", "torch --hash=md5:0\n", 1, "--hash=sha256"),
        ("requirements.txt", "-i https://me:secret@wheels.example\n", 1, "~/.netrc"),
        ("requirements.txt", b"tqdm\n# caf\xe9\n", 2, "not UTF-8"),
        ("requirements.txt", "tqdm\ntorch; 'a' in extras\n", 2, "environment marker"),
        ("Dockerfile", "FROM debian\nRUN pip install torch==$VERSION\n", 2, "not a requirement"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^^2"\n', 2, "Poetry"),
        ("environment.yml", "dependencies:\n  - a\n - b\n", 3, "not YAML"),
        ("environment.yml", "dependencies:\n  - numpy\n  - pip:\n    - a=1\n", 4, "has == where"),
        ("environment.yml", "dependencies: numpy\n", 1, "a list"),
        ("environment.yml", "dependencies:\n  - numpy>>1\n", 2, "numpy>>1"),
        ("pyproject.toml", "[project]\nname = \n", 2, "not TOML"),
        ("pyproject.toml", '[project]\nname = "a"\ndependencies = "b"\n', 3, "dependencies"),
        ("pyproject.toml", '[project]\nname = "a"\ndependencies = [\n"b=1",\n]\n', 4, "has =="),
    ],
)
def test_a_malformed_file_gets_its_name_and_line(tmp_path, name, content, place, words):
    with pytest.raises(BadInput) as caught:
        read(tmp_path, name, content)
    assert str(caught.value).startswith(f"{tmp_path / name}:{place}: ")
    assert words in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "typed",
    [
        "timm scipy>=1.10,<1.12 ray[data,tune]",
        "timm, scipy >= 1.10, < 1.12, ray[data, tune]",
        ["timm", "scipy>=1.10,<1.12", "ray[data,tune]"],
    ],
)
def test_packages_are_split_between_requirements_only(catalog, typed):
    request = settings.parse({"cuda_packages": typed}, catalog)
    assert request.packages == ("timm", "scipy>=1.10,<1.12", "ray[data,tune]")
