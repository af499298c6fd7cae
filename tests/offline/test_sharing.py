"""A prefix's cache, with real uv."""

import pytest
from standin import wheels

from cudaup.model.task import Clean, Remove

LIBRARY = "torch/lib/libtorch.so"


@pytest.mark.thorough
def test_environments_share_libraries_and_no_change(prefix):
    wheels.torch(prefix.index, "2.7.1", files={LIBRARY: "x" * (2 << 20)}, hashed=True)
    first, second = (prefix.apply("2.7.1", cuda_env=name).plan for name in "ab")
    assert second.download_mb < 100 < first.download_mb
    a, b = prefix.site("a"), prefix.site("b")
    assert (a / LIBRARY).samefile(b / LIBRARY) and not (a / LIBRARY).stat().st_mode & 0o222

    with (a / "torch/__init__.py").open("a") as file:
        file.write("\n__version__ = 'edited'\n")
    prefix.apply("2.7.1", cuda_env="c")
    assert [prefix.release(name) for name in "abc"] == ["edited", "2.7.1", "2.7.1"]

    # Whoever forces a write to a shared file gets whole environments back from one more run.
    (a / LIBRARY).chmod(0o644)
    (a / LIBRARY).write_text("y" * (2 << 20))
    prefix.apply("2.7.1", cuda_env="b")
    assert {(prefix.site(name) / LIBRARY).read_text()[0] for name in "abc"} == {"x"}

    prefix.do(Clean())
    prefix.apply("2.7.1", cuda_env="d")
    assert (prefix.site("d") / LIBRARY).samefile(prefix.site("b") / LIBRARY)
    prefix.do(Remove(environments=tuple("abcd")))
    assert not list(prefix.path.glob(".cudaup/cache/**/libtorch.so"))
