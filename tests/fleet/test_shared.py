"""One prefix for a cluster: its modulefiles, its own Python, and its group of administrators."""

import subprocess

import driving
import pytest
from distros.archives import Archives
from standin import wheels

from cudaup.model.task import Remove, Rollback

PREFIX = "/sw/gpu"
USERS = """
groupadd gpu-admins
for user in ada ben; do useradd -m -p '*' -s /bin/bash -G gpu-admins $user; done
useradd -m -p '*' -s /bin/bash cy
"""
SHOW = """nvcc --version | grep -o 'release [0-9.]*'
python -c 'import torch; print(torch.__version__)'"""
INIT = {
    "lmod": "/usr/share/lmod/lmod/init/bash",
    "environment-modules": "/usr/share/modules/init/bash",
}


def modules(prefix):
    folder = prefix.path / "modulefiles"
    return sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))


@pytest.mark.thorough
def test_the_modulefiles_follow_what_is_installed(prefix):
    prefix.apply("2.7.0", cuda_env="old")
    prefix.apply("2.7.1", cuda_env="new")
    assert modules(prefix) == ["env/new", "env/old"] and prefix.steps() == []

    (prefix.path / "modulefiles/env/mine").write_text("#%Module\n")
    (prefix.path / "modulefiles/env/old").unlink()
    prefix.do(Rollback())
    assert modules(prefix) == ["env/mine", "env/old"]
    prefix.do(Remove())
    assert modules(prefix) == ["env/mine"]


def test_only_a_prefix_that_may_be_shared_shuns_the_hosts_python(prefix):
    prefix.path.mkdir()
    assert prefix.host.machine.pythons
    prefix.path.chmod(0o2775)
    assert any("Python 3" in step and "conda-forge" in step for step in steps(prefix))

    # An environment that is on the host's Python already is not built again for that.
    prefix.path.chmod(0o755)
    prefix.apply("2.7.1")
    prefix.path.chmod(0o2775)
    assert steps(prefix) == []


def steps(prefix):
    return prefix.steps(torch="2.7.1", cuda_gpu="T4")


def test_a_groups_folder_that_anyone_could_have_made_is_not_shared(installed):
    prefix = installed("2.6.0+cu124")
    prefix.home.chmod(0o1777)
    subprocess.run(["chmod", "2775", prefix.path, prefix.path / ".cudaup"], check=True)
    prefix.apply("2.7.1")
    assert not (prefix.path / "envs/torch/bin").stat().st_mode & 0o020


@pytest.mark.slow
def test_two_administrators_install_and_two_users_load_on_other_hosts(lab, mirror, tmp_path):
    archives = Archives(mirror, tmp_path)
    archives.cuda("12.4.1"), archives.cuda("12.6.3")
    archives.cudnn("9.1.1.17", "12"), archives.cudnn("9.5.1.17", "12")
    login = lab.host(distro="ubuntu-24.04", gpus=())
    login.run(f"{USERS}install -d -g gpu-admins -m 2775 {PREFIX}", "root")
    wheels.index(login.root / "srv/wheels", "2.6.0", "2.7.1")
    data = {"cuda_prefix": PREFIX, "cuda_gpu": "T4", "cuda_mirror": mirror.url}
    data["_env"] = wheels.use("/srv/wheels")

    def cudaup(user, command, *flags, status=0):
        inventory = lab.inventory(login, user=user, data=data)
        yes = () if command in ("plan", "history") else ("-y",)
        env = {"CUDAUP_CATALOG": str(tmp_path)}
        ran = driving.cudaup(command, inventory, *yes, "--json", *flags, env=env)
        assert ran.status == status, ran
        return ran.hosts[login.name]

    toolkit = ("--source", "archive", "--cuda")
    old, new = (
        ("--env", "old", "--torch", "2.6.0+cu124", *toolkit, "12.4"),
        ("--env", "new", "--torch", "2.7.1", *toolkit, "12.6"),
    )
    cudaup("ada", "apply", *old)
    cudaup("ben", "apply", *new)
    assert cudaup("ada", "plan", *new)["steps"] == []
    first = cudaup("ben", "history")["generations"][0]["run"]["id"]
    assert "PyTorch 2.6.0" in cudaup("ben", "history", "--run", first)["log"]
    assert "may not write" in cudaup("cy", "remove", "--env", "old", status=1)["error"]
    assert "installed by the user ada" in cudaup("root", "rollback", status=1)["error"]
    open_to_others = rf"find {PREFIX} ! -type l -perm /022 \( -perm -002 -o ! -group gpu-admins \)"
    assert not login.run(open_to_others).stdout

    for tool, init in INIT.items():
        node = lab.host(tools=[tool], gpus=(), shared={PREFIX: login.root / PREFIX[1:]})
        node.run("rm -rf /usr/bin/python* /usr/lib/python*", "root")  # Debian's Modules brings one.

        def shell(user, script, node=node, init=init):
            start = f". {init}; module use {PREFIX}/modulefiles\n"
            return node.run("bash -e", user, input=start + script).stdout.split("\n")[:-1]

        assert shell("admin", f"module load cuda/12.4 env/old\n{SHOW}") == ["release 12.4", "2.6.0"]
        assert shell("guest", f"module load env/new cuda/12.6\n{SHOW}") == ["release 12.6", "2.7.1"]
        swap = "module load env/new; module switch env/new env/old"
        assert shell("guest", f"{swap}\n{SHOW}") == ["release 12.4", "2.6.0"]
        assert shell("guest", "module load cuda; echo $CUDA_HOME") == [f"{PREFIX}/toolkits/12.6"]
        cycle = "module load cuda/12.4 env/old; module purge"
        left = f"env | grep -v -e MODULEPATH -e ModuleTable -e LMOD | grep {PREFIX} || true"
        assert shell("guest", f"{cycle}; {left}") == []

    # Each can undo, and delete, what the other made, even with the other's own files in it.
    login.run(f"{PREFIX}/envs/old/bin/python -m compileall -qf {PREFIX}/envs/old/lib", "ben")
    cudaup("ada", "rollback")
    assert cudaup("ada", "clean", "--older-than", "0")["frees"] > 0
    cudaup("ben", "remove")
    assert login.run(f"ls -A {PREFIX}").stdout == ""
