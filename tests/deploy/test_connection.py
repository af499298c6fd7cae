"""Running scripts: on this machine with a stand-in sudo, and on lab hosts with the real one."""

import os

import pytest
from isolated import in_own_process

SECRET = "it's $ecret"
# Takes the password in ./password, if there is one, and logs each try and its own command line.
SUDO = r"""#!/bin/sh
echo "$@" >>words
if [ -e password ]; then
    case " $* " in *" -n "*) echo 'sudo: Ein Passwort ist notwendig' >&2; exit 1 ;; esac
    while :; do
        IFS= read -r try || { echo 'sudo: Falsches Passwort' >&2; exit 1; }
        printf '%s\n' "$try" >>tries
        [ "$try" != "$(cat password)" ] || break
    done
fi
while [ "$1" != sh ]; do shift; done
exec env -i WHO=root PATH="$PATH" "$@"
"""


@pytest.fixture
def as_user(tmp_path):
    """Runs code as a login that is not root, and has the stand-in sudo."""
    for name, text in {"sudo": SUDO, "doas": SUDO, "dzdo": SUDO, "id": "echo 1000"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SECRET": SECRET}
    return lambda code: in_own_process(code, tmp_path, env)


def test_a_script_gets_its_environment_and_gives_its_status_and_lines_as_they_come(tmp_path):
    code = r"""
        host = connect(_env={"WORD": "it's $here"})
        waits = "echo one; until [ -e one ]; do sleep 0.05; done; printf 'Gr\\374n'"
        result = [
            host.run('echo "$WORD"'),
            host.run("echo out; echo no >&2; false"),
            host.run(waits, on_line=lambda line: os.mkdir(line[:3]), timeout=30),
            error_of(host.run, "sleep 2", timeout=0.2),
        ]
    """
    assert in_own_process(code, tmp_path) == [
        [True, "it's $here"],
        [False, "no\nout"],
        [True, "one\nGr\ufffdn"],
        "Disconnected: The connection failed: no answer in 0.2 s. Run again to resume.",
    ]


def test_no_secret_is_on_a_command_line_whichever_way_leads_to_root(as_user, tmp_path):
    code = """
        secret = os.environ["https_proxy"] = os.environ["SECRET"]
        script = 'echo "$WHO $https_proxy $TOKEN"; exit 3'
        ways = [{}, {"_sudo_password": secret}, {"_doas": True}, {"_dzdo": True}]
        hosts = [connect(_env={"TOKEN": secret}, **way) for way in ways]
        result = [host.run(script, escalate=True) for host in hosts]
    """
    assert as_user(code) == [[False, f"root {SECRET} {SECRET}"]] * 4
    assert "ecret" not in (tmp_path / "words").read_text()


def test_a_wrong_password_is_tried_once_and_no_line_of_the_script_is(as_user, tmp_path):
    (tmp_path / "password").write_text(SECRET)
    code = 'result = error_of(connect(_sudo_password="wrong").run, "touch ran", escalate=True)'
    assert "cannot become root (sudo: Falsches Passwort). Use one that can" in as_user(code)
    assert (tmp_path / "tries").read_text() == "wrong\n"
    assert not (tmp_path / "ran").exists()


def test_the_password_is_asked_for_in_any_language_until_right_and_then_kept(as_user, tmp_path):
    (tmp_path / "password").write_text(SECRET)
    code = """
        host = connect()
        result = [error_of(host.run, "true", escalate=True)]
        typed = iter(["typo", os.environ["SECRET"]])
        connection.getpass = lambda prompt: next(typed)
        result += [host.run("echo $WHO", escalate=True) for _ in range(2)]
    """
    no_terminal, *rest = as_user(code)
    assert "cannot become root (sudo: Ein Passwort ist notwendig)" in no_terminal
    assert "give _sudo_password" in no_terminal
    assert rest == [[True, "root"]] * 2


def test_sudo_is_never_called_where_it_is_forbidden_or_needless(as_user, tmp_path):
    code = """
        from pyinfra import state
        by_data = connect(_sudo=False)
        connect(_sudo=True)
        by_call = connection.Connection(state.inventory.get_host("@local"), may_escalate=False)
        result = [error_of(host.run, "true", escalate=True) for host in (by_data, by_call)]
        with open("id", "w") as file:
            file.write("echo 0")
        result += [host.run("echo ran", escalate=True) for host in (by_call, connect())]
    """
    by_data, by_call, *as_root = as_user(code)
    assert by_data == by_call and "cannot become root (_sudo is false)" in by_call
    assert as_root == [[True, "ran"]] * 2
    assert not (tmp_path / "words").exists()


def test_other_connectors_run_scripts_too(as_user, tmp_path):
    (tmp_path / "chroot").write_text('shift; exec "$@"')
    (tmp_path / "chroot").chmod(0o755)
    code = """
        lines = []
        host = connect("@chroot/tree", _env={"WORD": "hello"})
        result = [host.run("echo $WHO $WORD; false", escalate=True, on_line=lines.append), lines]
    """
    assert as_user(code) == [[False, "root hello"], ["root hello"]]


def test_a_hardened_host_with_a_noisy_login(lab, tmp_path):
    host = lab.host(noexec=["/tmp"])
    inventory = lab.inventory(host)
    host.put("/home/admin/.bashrc", b"printf 'Gr\\374\\337 Gott'; read answer\n", user="admin")
    host.run("chpasswd", user="root", input=f"admin:{SECRET}\nguest:{SECRET}\n")
    assert "noexec" in host.run("grep /tmp /proc/mounts", user="root").stdout
    code = f"""
        secret, inventory = {SECRET!r}, "{inventory}"
        root = connect(inventory, ssh_user="root")
        host = connect(inventory, _sudo_password=secret, _env={{"TOKEN": secret}})
        look = "id -un; echo $TOKEN; grep -l 'ecre[t]' /proc/[0-9]*/cmdline 2>/dev/null; exit 3"
        result = []
        for change in (
            "true",
            "echo 'Defaults requiretty' >/etc/sudoers.d/tty",
            "sed -i s/NOPASSWD:// /etc/sudoers.d/*",
            "rm /etc/sudoers.d/tty",
        ):
            root.run(change)
            result.append(host.run("#" * 3_000_000 + "\\n" + look, escalate=True))
        for way in (
            dict(_sudo=True, _sudo_user="guest", _sudo_password=secret, _use_sudo_login=True),
            dict(_sudo=True, _su_user="guest", _sudo_password=secret, _su_shell="sh"),
            dict(_su_user="guest", _su_password=secret),
        ):
            result.append(connect(inventory, **way).run("id -un"))
        result.append(error_of(connect(inventory).run, "true", escalate=True))
        port = host.run("echo $SSH_CLIENT")
        host.abandon()
        host.open()
        result.append(host.run("echo $SSH_CLIENT") != port)
        result.append(error_of(host.run, "kill -9 $PPID; sleep 1"))
    """
    *ran, refused, reconnected, cut = in_own_process(code, tmp_path)
    assert ran == [[False, f"root\n{SECRET}"]] * 4 + [[True, "guest"]] * 3
    assert "cannot become root (sudo: a password is required)" in refused
    assert reconnected and cut.startswith("Disconnected")
    journal = host.run("journalctl", user="root").stdout
    assert "COMMAND=" in journal and "ecret" not in journal


@pytest.mark.slow
def test_a_hardened_host_is_installed_and_rebooted_and_keeps_no_password(stage):
    on = stage(data={"_sudo_password": SECRET, "_env": {"TOKEN": SECRET}}, noexec=["/tmp"])
    on.host.run("chpasswd", user="root", input=f"admin:{SECRET}\n")
    on.host.put("/etc/sudoers.d/tty", "Defaults requiretty\n", 0o440)
    on.host.run("sed -i 's/NOPASSWD://' /etc/sudoers.d/*", user="root")
    flags = ("--cuda", "12.6", "--cudnn", "9.3")
    on.succeeds("apply", "--driver", "570", *flags)
    on.host.use_module()
    boot = on.host.boot_id()

    ran = on.cudaup("apply", "--driver", "580", "--reboot", *flags)

    assert ran.status == 0 and on.host.boot_id() != boot and on.loaded.startswith("580."), ran
    search = "journalctl | grep -F -f /root/s; grep -rlF -f /root/s /etc /opt /tmp /var/log"
    on.host.put("/root/s", SECRET)
    assert SECRET not in ran.text and not on.host.run(search, user="root", check=False).stdout
