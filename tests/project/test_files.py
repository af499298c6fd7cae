"""Reading projects as people save them."""

import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup import settings as table
from cudaup.errors import BadInput
from cudaup.project import files
from cudaup.project.solve import fingerprint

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


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    at=st.integers(0, 200),
    cut=st.integers(0, 9),
    text=st.text("-=<>[]{}'\"\\;@#:,./ \n\t\0ae1*", max_size=4),
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, name, at, cut, text):
    folder = tmp_path_factory.getbasetemp() / name
    folder.mkdir(exist_ok=True)
    try:
        project = read(folder, name, TEXTS[name][:at] + text + TEXTS[name][at + cut :])
    except BadInput as error:
        assert name in str(error)
    else:
        assert project.file.endswith(name)


@pytest.mark.parametrize(
    "typed",
    [
        "timm scipy>=1.10,<1.12 ray[data,tune]",
        "timm, scipy >= 1.10, < 1.12, ray[data, tune]",
        ["timm", "scipy>=1.10,<1.12", "ray[data,tune]"],
    ],
)
def test_packages_are_split_between_requirements_only(catalog, typed):
    request = table.parse({"cuda_packages": typed}, catalog)
    assert request.packages == ("timm", "scipy>=1.10,<1.12", "ray[data,tune]")
