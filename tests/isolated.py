"""Runs code in a process of its own: pyinfra keeps globals, and gevent patches the library."""

import inspect
import json
import os

import forking

PREAMBLE = """
import json, os, time
from cudaup.deploy import connection
from cudaup.deploy.inventory import load_inventory
from cudaup.errors import CudaupError

def connect(name="@local", **data):
    [host] = load_inventory(name, data)
    host.open()
    return host

def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except CudaupError as error:
        return f"{type(error).__name__}: {error}"
"""


def in_own_process(code, cwd, env=None):
    """Returns what the code leaves in `result`. It has no terminal."""
    program = f"{PREAMBLE}\n{inspect.cleandoc(code)}\nprint(json.dumps(result))"
    status, stdout, stderr = forking.run(["-c", program], env or os.environ, cwd)
    assert status == 0 and "Traceback" not in stderr, stderr
    return json.loads(stdout)
