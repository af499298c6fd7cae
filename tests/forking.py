"""Runs `cudaup` and `pyinfra` in forks of a process that has imported them already.

The imports take a second, which is longer than most commands in these tests. Run as a script,
this file is that process: it reads a request on each line, and answers with the exit status.
"""

import atexit
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRELOADED = (
    *("pyinfra_cli.main", "pyinfra.operations.server", "pyinfra.connectors.ssh"),
    *("cudaup.cli.apply", "cudaup.deploy.direct", "cudaup.runner.route", "cudaup.artifacts.tools"),
)
_idle = []


def run(arguments, env, cwd):
    """Run `python ARGUMENTS`, with -m or -c, and no terminal. Gives the status and the output."""
    try:
        server = _idle.pop()
    except IndexError:
        pipe = subprocess.PIPE
        server = subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, text=True)
        atexit.register(server.communicate)
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/stdout", f"{folder}/stderr"]
        print(json.dumps([arguments, dict(env), str(cwd), paths]), file=server.stdin, flush=True)
        try:
            status = int(server.stdout.readline())
        except BaseException:  # Ctrl-C, or the test's time limit.
            server.terminate()
            raise
        _idle.append(server)
        return status, *(Path(path).read_text() for path in paths)


def _serve():
    """Returns only in a fork, with its request."""
    fork, waitpid = os.fork, os.waitpid  # gevent is about to replace these.
    import signal

    from gevent import monkey

    monkey.patch_all()
    import gc
    from importlib import import_module

    for name in PRELOADED:
        import_module(name)
    gc.freeze()
    for line in sys.stdin:
        if not (child := fork()):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            return json.loads(line)
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, lambda *_: (os.kill(child, signal.SIGKILL), os._exit(1)))
        print(os.waitstatus_to_exitcode(waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def _become(arguments, env, cwd, outputs):
    import runpy

    os.setsid()
    for number, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.path[0] = cwd
    kind, target, *sys.argv[1:] = arguments
    if kind == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        exec(target, {"__name__": "__main__"})


if __name__ == "__main__":
    _become(*_serve())
