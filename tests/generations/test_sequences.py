"""Seeded random sequences of commands, failures, kills and users' edits."""

import random

import pytest
from local import BROKEN, RELEASES
from standin import wheels

from cudaup.model.task import Apply, Clean, Remove, Rollback

NAMES = ("torch", "model")


class Scenario:
    def __init__(self, prefix, seed):
        self.prefix, self.random = prefix, random.Random(seed)
        self.files = set()
        """The content of each file that the user has saved."""
        wheels.wheel(prefix.index, "theirs", "1.0")
        wheels.torch(prefix.index, "2.5.1", BROKEN)

    def recorded(self):
        installed = self.prefix.host.installed
        return {each.name: each.frameworks[0].version for each in installed.environments}

    def request(self, *releases):
        name, release = self.random.choice(NAMES), self.random.choice(releases)
        return {"torch": release, "cuda_env": name, "cuda_gpu": "T4"}

    def an_environment(self):
        names = [name for name in NAMES if (self.prefix.path / "envs" / name / "lib").exists()]
        return self.random.choice(names) if names else None

    def assert_works(self, expected):
        assert self.recorded() == expected
        assert {name: self.prefix.release(name) for name in expected} == expected

    def apply(self):
        request, before = self.request(*RELEASES), self.recorded()
        self.prefix.do(Apply(), **request)
        self.assert_works(before | {request["cuda_env"]: request["torch"].partition("+")[0]})

    def failed_apply(self):
        before = self.recorded()
        assert self.prefix.attempt(Apply(), **self.request("2.5.1+cu124")).error
        assert self.recorded() == before

    def kill(self):
        name = self.random.choice(NAMES)
        task = self.random.choice([Apply(), Apply(), Rollback(), Clean(), Remove((name,))])
        request = self.request(*RELEASES) if task == Apply() else {}
        self.prefix.killed(self.random.randrange(16 if request else 7), task, **request)

    def rollback(self):
        runs = [each.run.id for each in self.prefix.host.generations]
        job = self.prefix.attempt(Rollback(self.random.choice([None, None, *runs[-1:]])))
        assert not job.error or "no run left" in str(job.error), job.error
        for change in job.plan.changes if job.plan else ():
            name = change.part.removeprefix("environment ")
            release = change.after and change.after.split()[1]
            assert self.recorded().get(name) == self.prefix.release(name) == release

    def clean(self):
        before = self.recorded()
        job = self.prefix.attempt(Clean(keep=self.random.randrange(2)))
        assert not job.error or "has put nothing" in str(job.error), job.error
        assert self.recorded() == before

    def save_a_file(self):
        if name := self.an_environment():
            self.files.add(content := f"result {len(self.files)}".encode())
            folder = self.random.choice([self.prefix.path / "envs" / name, self.prefix.site(name)])
            (folder / f"{len(self.files)}.ckpt").write_bytes(content)

    def add_a_package(self):
        if name := self.an_environment():
            self.prefix.pip("install", self.random.choice(["theirs", "torch==2.6.0"]), name=name)

    def lose_a_file(self):
        if name := self.an_environment():
            (self.prefix.site(name) / "torch/__init__.py").unlink(missing_ok=True)

    def step(self):
        edits = [self.save_a_file, self.save_a_file, self.add_a_package, self.lose_a_file]
        commands = [self.apply, self.failed_apply, self.kill, self.kill, self.rollback, self.clean]
        action = self.random.choice([*commands, self.apply, self.rollback, *edits])
        print(action.__name__)
        action()
        assert self.files <= set(self.prefix.snapshot().values())


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(0, marks=pytest.mark.thorough),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 30)),
    ],
)
def test_whatever_happens_one_apply_gives_working_environments_and_no_file_is_lost(prefix, seed):
    scenario = Scenario(prefix, seed)
    scenario.apply()
    for _ in range(16):
        scenario.step()
    scenario.apply()

    assert prefix.verifies()
    before = prefix.snapshot()
    assert not prefix.do(Apply()).plan.steps
    assert prefix.snapshot() == before
    prefix.do(Remove())
    assert set(prefix.snapshot().values()) == scenario.files
