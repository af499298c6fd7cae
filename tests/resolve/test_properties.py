"""Random requests on random machines, judged by rules written apart from the solver's."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version as V

from cudaup.errors import Conflict
from cudaup.model.machine import Driver
from cudaup.report.stack import conflict_lines, stack_lines

GPUS = ["K80", "GTX 750 Ti", "M60", "P100", "GTX 1080", "V100", "T4", "A100", "RTX 3090", "L4"]
GPUS += ["H100", "GH200", "B200", "B300", "RTX 5090", "T4+P100", "A100+RTX 5090"]
SYSTEMS = ["ubuntu-20.04", "ubuntu-22.04", "ubuntu-24.04", "ubuntu-26.04", "debian-11", "debian-12"]
SYSTEMS += ["debian-13", "centos-7", "rocky-9", "rhel-10", "fedora-44", "wsl2-ubuntu-22.04"]
DRIVERS = ["418.87.00", "470.182.03", "525.60.13", "550.144.03", "580.95.05", "620.70.10"]
CONSTRAINTS = {
    "tensorflow": ["latest", "1.4", "1.15", "2.3", "2.4", "2.10", "2.14", "2.16", "2.19", ">=2.20"],
    "torch": ["latest", "1.13", "2.1", "2.4", "2.7", "2.8", "2.11", "2.16", "<2.6"],
    "jax": ["latest", "0.4.28", "0.5", "0.8"],
    "julia": ["latest", "1.9"],
    "cuda": ["10.1", "11.8", "12", "12.6", "12.8", "13"],
    "cuda_toolkits": ["11.8", "12.4,13.0", "12.6,12.8"],
    "cudnn": ["8", "8.9", "9", "9.10"],
    "cuda_python": ["3.7", "3.10", "3.12", "3.14"],
    "cuda_driver": ["keep", "470", "535", "580", "620"],
    "cuda_module": ["open", "proprietary"],
    "cuda_driver_source": ["nvidia", "distro"],
    "cuda_source": ["nvidia", "archive", "conda", "wheels"],
    "cuda_prefix": ["/gpu"],
}
REQUESTS = st.lists(
    st.one_of(
        [st.tuples(st.just(key), st.sampled_from(each)) for key, each in CONSTRAINTS.items()]
    ),
    max_size=4,
).map(dict)
FLOORS = {8: 375, 9: 384, 10: 410, 11: 450, 12: 525, 13: 580}
TENSORFLOW = {"1.0": "8.0", "1.5": "9.0", "1.13": "10.0", "2.1": "10.1", "2.4": "11.0"}
TENSORFLOW |= {"2.5": "11.2", "2.12": "11.8", "2.15": "12.2", "2.16": "12.3", "2.18": "12.5"}


def check_libraries(cuda, cudnn, capability, branch, pinned=False):
    cuda = V(cuda)
    assert capability >= {11: 3.5, 12: 5, 13: 7.5}.get(cuda.major, 2)
    assert cuda >= V(
        {7: "9.0", 8: "11.0", 9: "11.8", 10: "12.8", 12: "12.8"}.get(int(capability), "8")
    )
    assert branch is None or branch >= FLOORS[cuda.major]
    if cudnn:
        cudnn = V(cudnn)
        assert cudnn < V("8.8") or (capability >= 5 and cuda.major >= 11)
        assert cudnn < V("9.11") or (capability >= 7.5 and cuda.major >= 12)
        assert cudnn >= V("8.8") or cuda.major < 12
        assert cudnn >= V("9.12") or cuda.major < 13
        assert cudnn >= V("9.7") or capability < 10
        assert cudnn < V("9.26") or cuda.major < 13 or pinned or (branch or 615) >= 615


def check_driver(driver, machine, capability, data):
    if machine.kind == "wsl" or "cuda_prefix" in data or (machine.driver and machine.driver.busy):
        assert driver.action != "install"
    if driver.action == "keep":
        assert driver.version == machine.driver.version
    if driver.branch:
        assert driver.branch <= (470 if capability < 5 else 580 if capability < 7.5 else 999)
        assert driver.branch >= (570 if capability >= 10 else 520 if capability >= 8.9 else 0)
    if driver.module == "open":
        assert capability >= 7.5
        assert driver.branch >= 515
    if driver.module == "proprietary":
        assert capability < 10
        assert driver.branch < 620


def check_framework(each, capability, machine):
    release = V(each.version)
    if each.name == "tensorflow":
        built = V(TENSORFLOW[max((v for v in TENSORFLOW if V(v) <= release), key=V)])
        assert V(each.cuda).major == built.major
        assert V(each.cuda) == built if built <= V("11.0") else V(each.cuda) >= built
        assert capability >= (6 if release >= V("2.17") else 3)
        assert capability < 12
        assert machine.arch == "x86_64"
        assert machine.glibc >= V("2.27") or release < V("2.21")
    if each.name == "torch":
        assert each.variant == "cu" + each.cuda.replace(".", "")
        assert capability >= 7 or V(each.cuda) <= V("12.6")
        assert machine.glibc >= V("2.28") or release < V("2.7")


def check_pins(stack, data):
    def holds(key, found):
        text = data.get(key, "latest")
        if text != "latest" and found:
            assert found in SpecifierSet(f"=={text}.*" if text[0].isdigit() else text)

    assert [each.name for each in stack.frameworks] == [
        k for k in list(CONSTRAINTS)[:4] if k in data
    ]
    holds("cuda", stack.cuda.version)
    holds("cudnn", stack.cudnn and stack.cudnn.version)
    for each in stack.frameworks:
        holds(each.name, each.version)
        holds("cuda", each.cuda)
        holds("cudnn", each.cudnn)
        holds("cuda_python", each.python)
    assert data.get("cuda_source", stack.cuda.source) == stack.cuda.source
    toolkits = [*[stack] * stack.has_toolkit, *stack.toolkits]
    releases = [each.cuda.version for each in toolkits]
    assert len(set(releases)) == len(releases)
    assert set(data.get("cuda_toolkits", "").split(",")) - {""} <= set(releases)
    packaged = [each for each in toolkits if each.cudnn.source == "nvidia"]  # They may share it.
    assert len({(each.cudnn.version, V(each.cuda.version).major) for each in packaged}) <= 1
    driver = stack.driver
    if driver.action == "install":
        assert data.get("cuda_driver", str(driver.branch)) == str(driver.branch)
        assert data.get("cuda_module", driver.module) == driver.module
        assert data.get("cuda_driver_source", driver.source) == driver.source
    if driver.action == "keep":
        assert data.get("cuda_driver", "keep") in ("keep", str(driver.branch))


@settings(derandomize=True, max_examples=800, deadline=None, database=None)
@given(
    gpus=st.sampled_from(GPUS),
    os=st.sampled_from(SYSTEMS),
    installed=st.none() | st.sampled_from(DRIVERS),
    oddity=st.sampled_from(["", "", "", "", "arm", "busy", "secure_boot"]),
    data=REQUESTS,
)
@pytest.mark.thorough
def test_an_answer_breaks_no_rule_and_every_suggestion_works(
    gpus, os, installed, oddity, data, host, ask, refused
):
    machine = host(gpus, os, installed, secure_boot=oddity == "secure_boot")
    if oddity == "arm":
        machine = replace(machine, arch="aarch64")
    if oddity == "busy" and installed:
        machine = replace(machine, driver=replace(machine.driver, busy=True))
    try:
        stack = ask(machine, **data)
    except Conflict:
        lines = conflict_lines(refused(machine, **data))
    else:
        lines = stack_lines(stack)
        check_pins(stack, data)
        for gpu in machine.gpus:
            capability, branch = float(str(gpu.capability)), stack.driver.branch
            check_driver(stack.driver, machine, capability, data)
            check_libraries(
                stack.cuda.version, stack.cudnn and stack.cudnn.version, capability, branch
            )
            for beside in stack.toolkits:
                check_libraries(beside.cuda.version, beside.cudnn.version, capability, branch)
            for each in stack.frameworks:
                check_libraries(each.cuda, each.cudnn, capability, branch, each.name == "torch")
                check_framework(each, capability, machine)
        if stack.driver.action == "install":
            # Once it is installed, a second run wants nothing else.
            done = Driver(f"{stack.driver.branch}.999", stack.driver.module, stack.driver.source)
            again = ask(replace(machine, driver=done), **data)
            assert again.driver.action == "keep"
            assert (again.cuda, again.cudnn) == (stack.cuda, stack.cudnn)
            assert again.frameworks == stack.frameworks
    assert max(map(len, lines)) <= 80
    assert "None" not in " ".join(lines).replace("None is available", "")
