"""Inventories, as the `cudaup` command reads them."""

from isolated import in_own_process


def test_flags_outrank_host_data_which_outranks_group_data(tmp_path):
    (tmp_path / "group_data").mkdir()
    (tmp_path / "group_data/gpus.py").write_text('torch = "1"\njax = "1"\ncuda = "1"\n')
    (tmp_path / "fleet.py").write_text('gpus = [("@local", {"jax": "2", "cuda": "2"})]\n')
    code = """
        [host] = load_inventory("fleet.py", {"cuda": "3"})
        result = [host.data[key] for key in ("torch", "jax", "cuda")]
    """
    assert in_own_process(code, tmp_path) == ["1", "2", "3"]


def test_limit_takes_groups_and_globs_and_each_must_match(tmp_path):
    (tmp_path / "fleet.py").write_text('train = ["a1", "b1"]\nserve = ["a2", "b2"]\n')
    code = """
        limits = [[], ["serve"], ["a*"], ["b2", "train", "a1"]]
        result = [[host.name for host in load_inventory("fleet.py", {}, each)] for each in limits]
        result.append(error_of(load_inventory, "fleet.py", {}, ["a1", "c*"]))
    """
    assert in_own_process(code, tmp_path) == [
        ["a1", "b1", "a2", "b2"],
        ["a2", "b2"],
        ["a1", "a2"],
        ["a1", "b1", "b2"],
        "BadInput: --limit c* matches no group or host of the inventory.",
    ]


def test_config_py_is_read_with_an_inventory_file_and_only_if_it_is_pyinfras(tmp_path):
    (tmp_path / "fleet.py").write_text('gpus = ["@local"]\n')
    code = """
        def word(config, inventory):
            with open("config.py", "w") as file:
                file.write(config)
            return connect(inventory).run("echo $WORD")[1]
        ours = "from pyinfra import config\\nconfig.ENV = {'WORD': 'read'}"
        result = [word(ours, "fleet.py"), word(ours, "@local"), word("1 / 0", "fleet.py")]
        result.append(error_of(word, "import cudaup\\n1 / 0", "fleet.py"))
    """
    broken = "BadInput: config.py does not load: division by zero"
    assert in_own_process(code, tmp_path) == ["read", "", "", broken]


def test_a_bad_inventory_is_bad_input_and_only_python_files_are_run(tmp_path):
    harmful = "open('ran', 'w')\nhosts = ['@local']"
    cases = {
        "syntax.py": ("hosts = [", "never closed"),
        "raises.py": ("raise KeyError", "KeyError"),
        "port.py": ('hosts = [("a", {"ssh_port": "22"})]', "ssh_port"),
        "env.py": ('hosts = [("a", {"_env": "A=1"})]', "a: _env must be a dictionary"),
        "name.py": ('hosts = [("a", {"_env": {"A;B": "1"}})]', "not the name of a variable"),
        "password.py": ('hosts = [("a", {"_sudo_password": 1})]', "one line of text"),
        "data.py": ('hosts = [("a", [1])]', "does not load"),
        "dots.py": ('hosts = ["gpu1..example"]', "is not a host name"),
        "blank.py": ('hosts = [""]', "does not load"),
        "requirements.txt": (harmful, "is not an inventory"),
        "me@pyproject.toml": (harmful, "is not an inventory"),
        "hosts": (harmful, "is not an inventory"),
        "environment.yml": (None, "There is no inventory file"),
    }
    (tmp_path / "environment.py").write_text(harmful)
    for name, (text, _) in cases.items():
        if text:
            (tmp_path / name).write_text(text)
    code = f"result = [error_of(load_inventory, name, {{}}) for name in {list(cases)}]"
    for error, (_, words) in zip(in_own_process(code, tmp_path), cases.values(), strict=True):
        assert error.startswith("BadInput") and words in error, error
    assert not (tmp_path / "ran").exists()
