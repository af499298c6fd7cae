"""Real bash, zsh, fish and tcsh get the variables, and are logged in to by cudaup."""

from dataclasses import replace

from stage import SETTINGS, changes

from cudaup import catalog
from cudaup.catalog.describe import describe
from cudaup.facts.bare import bare_host
from cudaup.plan import profiles
from cudaup.plan.profiles import Export

SHELLS = {"bash": "sh", "zsh": "sh", "fish": "fish", "tcsh": "csh"}
TOOLS = ("fish", "tcsh", "zsh")
FLAGS = ("--cuda", "12.6", "--cudnn", "9.3")


def variables(output):
    return dict(line.split("=", 1) for line in output.splitlines() if "=" in line)


def bare(prefix):
    known = catalog.load()
    return bare_host(describe(known, os="rocky-9", gpu=known.gpu("T4")), prefix, known)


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
    assert "own files, a new shell's CUDA_HOME is /srv/mine" in shell_check()["detail"]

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
