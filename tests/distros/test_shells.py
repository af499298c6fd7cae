"""Real bash, zsh, fish and tcsh get the variables, and are logged in to by cudaup."""

from dataclasses import replace

import pytest
from stage import SETTINGS, changes

from cudaup import catalog, diagnose
from cudaup.catalog.describe import describe
from cudaup.facts.bare import bare_host
from cudaup.plan import profiles
from cudaup.plan.profiles import Export
from cudaup.remote.py.checks.startup import cuda_lines
from cudaup.verification import Check, Report

SHELLS = {"bash": "sh", "zsh": "sh", "fish": "fish", "tcsh": "csh"}
TOOLS = ("fish", "tcsh", "zsh")
FLAGS = ("--cuda", "12.6", "--cudnn", "9.3")


def variables(output):
    return dict(line.split("=", 1) for line in output.splitlines() if "=" in line)


def bare(prefix):
    known = catalog.load()
    return bare_host(describe(known, os="rocky-9", gpu=known.gpu("T4")), prefix, known)


@pytest.mark.slow
def test_every_login_shell_gets_the_toolkit_and_the_components_until_removal(stage):
    on = stage(tools=TOOLS)
    host = on.host
    host.run("chsh -s /usr/bin/tcsh admin", user="root")
    before = host.snapshot(SETTINGS)

    def log_in(shell):
        host.run(f"chsh -s /usr/bin/{shell} guest", user="root")
        return variables(host.run("", user="guest", input="env\n").stdout)

    def shell_check():
        return next(c for c in on.succeeds("verify")["checks"] if c["name"] == "shell")

    on.succeeds("apply", *FLAGS, "--components", "nsight")
    assert on.steps(*FLAGS, "--components", "nsight") == []
    for shell in SHELLS:
        env = log_in(shell)
        folders = env["PATH"].split(":")
        assert env["CUDA_HOME"] == "/opt/cudaup/cuda", shell
        assert {*folders[:2]} == {"/opt/cudaup/cuda/bin", "/usr/local/cuda-12.6/bin"}, shell
        assert "/usr/bin" in folders and "" not in folders, shell

    for shell in ("zsh", "fish", "bash"):
        host.run(f"chsh -s /usr/bin/{shell} admin", user="root")
        assert shell_check()["detail"] == "a new shell has nvcc and CUDA_HOME", shell
    host.put("/home/admin/.bash_profile", "export CUDA_HOME=/srv/mine\n", user="admin")
    assert ".bash_profile:1 sets CUDA_HOME to /srv/mine" in shell_check()["detail"]

    on.succeeds("remove", "--components", "nsight")
    assert not host.run("find /etc -name '*nsight*sh'", user="root").stdout
    on.succeeds("remove")
    accounts = {"/etc/passwd", "/etc/passwd-"}
    assert set(changes(before, host.snapshot(SETTINGS))) <= accounts


def test_a_prefixs_files_can_be_sourced_twice_whatever_was_set(lab):
    host, prefix = lab.host(tools=TOOLS), "/srv/my.gpu+1@lab"
    names = ("UNSET_PATH", "EMPTY_PATH", "FULL_PATH")
    exports = [Export(name, f"{prefix}/bin", prepend=True) for name in names]
    parts = [f"{prefix}/part.sh", f"{prefix}/absent.sh"]
    for file in (
        *profiles.files(bare(prefix), f"{prefix}/env.sh", exports, parts),
        *profiles.files(bare(prefix), parts[0], [Export("PART", prefix)]),
    ):
        host.put(file.path, file.content)
    for shell, suffix in SHELLS.items():
        source = f"source {prefix}/env.{suffix}"
        ran = host.run(f"EMPTY_PATH= FULL_PATH=/a:/b {shell} -c '{source} && {source} && env'")
        env, folder = variables(ran.stdout), f"{prefix}/bin"
        assert [env[name] for name in names] == [folder, folder, f"{folder}:/a:/b"], shell
        assert env["PART"] == prefix and not ran.stderr, shell


def test_the_system_gets_a_file_only_for_the_shells_that_it_has():
    def written(*startup_files):
        host = replace(bare(None), startup_files=frozenset(startup_files))
        paths = [file.path for file in profiles.files(host, "/etc/profile.d/cudaup.sh", [])]
        assert set(paths) <= set(profiles.paths(host.layout, paths[0]))
        return paths[1:]

    assert written() == []
    assert written("/etc/csh.login") == ["/etc/profile.d/cudaup.csh"]
    assert written("/etc/csh.login", "/etc/csh/login.d") == ["/etc/csh/login.d/cudaup.csh"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".bashrc", 'export LD_LIBRARY_PATH="{old}/lib64${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'),
        (".profile", "ROOT={old}; export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:${{ROOT}}/lib64/ # old"),
        (".zshrc", "export LD_LIBRARY_PATH=~/old/lib64"),
        (".cshrc", "setenv LD_LIBRARY_PATH /a:{old}/lib64"),
        (".config/fish/config.fish", "set -gx LD_LIBRARY_PATH $HOME/old/lib64 $LD_LIBRARY_PATH"),
        ("sourced.sh", "[ -d {old} ] && LD_LIBRARY_PATH={old}/lib64"),
    ],
)
def test_the_line_is_found_however_it_is_written(tmp_path, file, text):
    old, path = tmp_path / "old", tmp_path / file
    (old / "lib64").mkdir(parents=True)
    (old / "lib64/libcudart.so.11.0").touch()
    (tmp_path / ".bash_profile").write_text('. "$HOME/sourced.sh"\nsource ~/.bash_profile\n')
    path.parent.mkdir(parents=True, exist_ok=True)
    line = text.format(old=old)
    path.write_bytes(
        f"# {line}\r\n\xe9\n{line}\nLD_LIBRARY_PATH=$LD_LIBRARY_PATH:/b\n".encode("latin-1")
    )
    found = [each for each in cuda_lines({"HOME": str(tmp_path)}) if str(tmp_path) in each.place]
    assert found == [(f"{path}:3", "LD_LIBRARY_PATH", f"{old}/lib64")]


@pytest.mark.slow
def test_stale_settings_are_named_and_fail_only_what_they_break(stage):
    on = stage(tools=TOOLS)
    host, old = on.host, "/usr/local/old-11.8"
    host.put(f"{old}/bin/nvcc", "#!/bin/sh\n", 0o755)
    host.put(f"{old}/lib64/libcudart.so.11.0", "")
    host.put("/etc/profile.d/cuda.sh", f"export LD_LIBRARY_PATH={old}/lib64\n")
    bashrc = f"case $- in *i*) ;; *) return ;; esac\nexport PATH={old}/bin:$PATH\n"
    host.put("/home/admin/.bashrc", bashrc, user="admin")

    def shell_check(ran):
        return next(c for c in ran.hosts[host.name]["checks"] if c["name"] == "shell")

    def diagnosis(ran):
        fields = ("name", "status", "detail", "evidence", "cause")
        checks = (Check(*map(each.get, fields)) for each in ran.hosts[host.name]["checks"])
        return diagnose.from_report(Report(tuple(checks)), catalog.load())

    ran = on.cudaup("apply", "--torch", "2.7")
    assert ran.status == 0 and shell_check(ran)["status"] == "passed", ran
    [finding] = diagnosis(ran).findings
    assert f"/etc/profile.d/cuda.sh:1 puts {old}/lib64 on LD_LIBRARY_PATH" in finding.evidence
    assert f"/home/admin/.bashrc:2 puts {old}/bin on PATH" in shell_check(ran)["detail"]
    assert host.run("cat .bashrc").stdout == bashrc

    for shell, file, line in (
        ("zsh", ".zshrc", f"path=({old}/bin $path)"),
        (
            "fish",
            ".config/fish/config.fish",
            f"status is-interactive; and set -gx PATH {old}/bin $PATH",
        ),
        ("tcsh", ".tcshrc", f"if ($?prompt) set path = ({old}/bin $path)"),
    ):
        host.run(f"chsh -s /usr/bin/{shell} admin", user="root")
        host.put(f"/home/admin/{file}", f"{line}\n", user="admin")
        assert f"{file}:1" in shell_check(on.cudaup("verify"))["detail"], shell
    host.run("chsh -s /usr/bin/bash admin", user="root")

    # Every login gets the old compiler.
    host.put("/etc/profile.d/zz-cuda.sh", f"\nPATH={old}/bin:$PATH\n")
    ran = on.cudaup("verify")
    assert ran.status == 1 and diagnosis(ran).findings[0].id == "stale-setting"
    assert "/etc/profile.d/zz-cuda.sh:2" in shell_check(ran)["detail"]
    host.run("rm /etc/profile.d/zz-cuda.sh", user="root")

    # An old library takes the place of one that PyTorch loads.
    host.put(f"{old}/lib64/libcudnn.so.9", "not a library")
    module = host.run("/opt/cudaup/envs/torch/bin/python -c 'import torch; print(torch.__file__)'")
    loads = "import ctypes; ctypes.CDLL('libcudnn.so.9')\n"
    host.run(f"cat >>{module.stdout.strip()}", user="root", input=loads)
    ran = on.cudaup("verify")
    assert ran.status == 1 and "cuda.sh:1 puts" in ran.hosts[host.name]["error"], ran
    assert "with that, torch fails" in shell_check(ran)["detail"]
