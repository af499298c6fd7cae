"""A contract for each use of pyinfra's internals, so that an upgrade fails here first."""

from isolated import in_own_process


def test_a_failed_host_counts_as_failed_and_unreachable_only_if_never_connected(tmp_path):
    code = """
        from cudaup.deploy import engine
        from pyinfra import state
        load_inventory("@local", {})
        host = state.inventory.get_host("@local")
        engine.count_as_failed(host, True)
        first = engine.unreachable(state)
        state.activate_host(host)
        result = [first, engine.unreachable(state), len(state.failed_hosts)]
    """
    assert in_own_process(code, tmp_path) == [["@local"], [], 1]


def test_the_prompt_that_config_py_turns_off_is_still_there(tmp_path):
    code = """
        import inspect, pyinfra_cli.cli as cli
        result = list(inspect.signature(cli._set_fail_prompts).parameters)
    """
    assert in_own_process(code, tmp_path) == ["state", "config"]


def test_a_failed_lookup_prints_nothing_in_any_round_of_jobs(tmp_path):
    code = """
        import contextlib, io, socket
        from cudaup.deploy.direct import each
        def look_up(job):
            with contextlib.suppress(socket.gaierror):
                socket.getaddrinfo("no address", None, flags=socket.AI_NUMERICHOST)
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            for _ in range(2):
                each(look_up, [None])
        result = printed.getvalue()
    """
    assert in_own_process(code, tmp_path) == ""
