"""A lab host with the stand-in mirror and wheels, and the commands to run against it."""

import time
from dataclasses import dataclass
from pathlib import Path

import driving
from standin import wheels

WHEELS = "/srv/wheels"
SETTINGS = ("/etc", "/opt", "/usr/local")
TORCH = ("2.6.0", "2.7.1")


@dataclass
class Stage:
    host: object
    inventory: Path
    env: dict

    @classmethod
    def of(cls, lab, mirror, folder, *, user="admin", data=None, **kind):
        host = lab.host(**({"distro": "ubuntu-24.04", "gpu_answers": True} | kind))
        wheels.index(host.root / WHEELS.lstrip("/"), *TORCH)
        data = {"cuda_mirror": mirror.url, "_env": wheels.use(WHEELS)} | (data or {})
        inventory = lab.inventory(host, user=user, data=data)
        return cls(host, inventory, driving.trusting(mirror, folder))

    def cudaup(self, command, *flags):
        asks = () if command in ("plan", "status", "verify", "history") else ("-y",)
        return driving.cudaup(command, self.inventory, *asks, "--json", *flags, env=self.env)

    def apply(self, *flags):
        """Returns the host's part of the answer. Checks may fail, but the change must stand."""
        ran = self.cudaup("apply", *flags)
        answer = ran.hosts[self.host.name]
        assert "checks" in answer, ran
        latest = self.succeeds("history")["generations"][-1]
        assert {change["part"] for change in answer["changes"]} <= {
            change["part"] for change in latest["changes"]
        }, ran
        return answer

    def succeeds(self, command, *flags):
        ran = self.cudaup(command, *flags)
        assert ran.status == 0, ran
        return ran.hosts[self.host.name]

    def error(self, command, *flags, status=1):
        ran = self.cudaup(command, *flags)
        assert ran.status == status, ran
        return ran.hosts[self.host.name]["error"]

    def steps(self, *flags):
        ran = self.cudaup("plan", *flags)
        assert ran.status == 0, ran
        return [step["name"] for step in ran.hosts[self.host.name]["steps"]]

    def start(self, *flags):
        return driving.start("cudaup", "apply", self.inventory, "-y", *flags, env=self.env)

    @property
    def loaded(self):
        return self.host.run("cat /sys/module/nvidia/version", check=False).stdout.strip()

    def driver_versions(self):
        packages = self.host.packages().items()
        return {v.split(":")[-1].split("-")[0] for name, v in packages if "nvidia" in name}

    def driver_computes(self):
        checks = self.cudaup("verify").hosts[self.host.name]["checks"]
        return any(c["name"] == "kernel" and c["status"] == "passed" for c in checks)


def wait_for(process, words):
    """Read a running command's progress up to the line that has these words."""
    seen = []
    for line in process.stderr:
        seen.append(line)
        if words in line:
            return
    raise AssertionError(f"never printed {words!r}:\n{''.join(seen)}")


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def changes(before, after):
    return sorted(
        path for path in before.keys() | after.keys() if before.get(path) != after.get(path)
    )


def difference(before, after):
    """What each changed path now is, so that two hosts' changes can be compared."""
    return {path: after.get(path) for path in changes(before, after)}
