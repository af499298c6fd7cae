"""The answer for each log, however it was saved."""

import random
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudaup import catalog, diagnose
from cudaup.catalog.files import parse_toml
from cudaup.diagnose import logfile, rulebook
from cudaup.report.diagnosis import diagnosis_lines

HERE = Path(__file__).parent
SAMPLES = [
    (cause, text)
    for cause, texts in parse_toml((HERE / "samples.toml").read_text("utf-8")).items()
    for text in texts
]

# Real output: of TensorFlow, mostly over a stand-in driver, and of an H200 host.
CAPTURED = {
    "tf1.15.5-standin-cuda-missing": "cuda-library-missing",
    "tf1.15.5-protobuf": "protobuf-too-new",
    "tf2.10.1-loader-probe-ok": "benign",
    "tf2.10.1-no-driver-no-ldpath": "driver-not-installed",
    "tf2.10.1-numpy2": "numpy-too-new",
    "tf2.10.1-standin-cudnn-missing": "cuda-library-missing",
    "tf2.10.1-standin-no-ldpath": "cuda-library-missing",
    "tf2.10.1-standin-ok": "benign",
    "tf2.10.1-stub-library": "wrong-library-loaded",
    "tensorflow-gpu-2.12": "tensorflow-gpu-removed",
    "tf2.20.0-standin-no-nvml": "benign",
    "tf2.21.0-standin-cusolver-not-found": "cuda-library-missing",
    "tf2.21.0-standin-no-nvml": "unknown",
    "tf2.22.1-loader-probe-cudnn-missing": "cuda-library-missing",
    "tf2.22.1-loader-probe-ok": "benign",
    "tf2.22.1-no-driver": "driver-not-installed",
    "tf2.22.1-numpy2.6": "numpy-too-new",
    "tf2.22.1-shadowed-nvjitlink": "wrong-library-loaded",
    "tf2.22.1-standin-cc120": "gpu-too-new-for-build",
    "tf2.22.1-standin-cc52": "gpu-too-old-for-build",
    "tf2.22.1-standin-cudnn-missing": "cuda-library-missing",
    "tf2.22.1-standin-ok": "benign",
    "tf2.22.1-stub-library": "wrong-library-loaded",
    "h200-dropped-architecture.nvcc": "gpu-too-old-for-build",
    "h200-hidden-devices.torch": "gpu-hidden",
    "h200-nvidia-smi": "benign",
    "h200-stub-on-library-path.jax": "wrong-library-loaded",
    "h200-stub-on-library-path.torch": "wrong-library-loaded",
    "h200-wrong-architecture.nvcc": "gpu-too-new-for-build",
}


def each_line(form):
    return lambda text: "\n".join(form.format(line) for line in text.splitlines())


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "colours": lambda text: re.sub(r"(\w+)", "\x1b[1;31m\\1\x1b[0m", text),
    "journal": each_line("Mar 06 15:10:43 node-7 train[4121]: {}"),
    "journal-iso": each_line("2026-03-06T15:10:43+01:00 node-7 kernel: [  12.000431] {}"),
    "buildkit": each_line("#11 0.503 {}"),
    "quoted": each_line("> {}"),
    "one-line": lambda text: text.replace("\n", " "),
    "one-line-of-journal": lambda text: " ".join(SAVED["journal"](text).splitlines()),
    "glued": lambda text: text.replace("\n", ""),
    "wrapped": lambda text: re.sub(r"(.{30,}?) ", "\\1\n    ", text),
    "no-break-spaces": lambda text: text.replace(" ", "\u00a0"),
    "in-json": lambda text: '{"msg": "' + text.replace("\n", "\\n") + '"}',
}


def read(text):
    return diagnose.from_text(text, catalog.load())


def answer(text):
    diagnosis = read(text)
    named = diagnosis.verdict in ("fault", "not-install")
    return diagnosis.findings[0].id if named else diagnosis.verdict


def first(text):
    return read(text).findings[0]


@pytest.mark.parametrize(("cause", "text"), SAMPLES, ids=[cause for cause, _ in SAMPLES])
def test_a_sample_gets_its_cause_and_the_line_that_shows_it(cause, text):
    diagnosis = read(text)
    finding = diagnosis.findings[0]
    assert (diagnosis.verdict, finding.id) == (finding.kind, cause)
    assert finding.evidence.strip(".") in " ".join(text.split())


@pytest.mark.parametrize(("name", "expected"), CAPTURED.items())
def test_captured_output(name, expected):
    assert answer((HERE / "logs" / f"{name}.log").read_text()) == expected


@pytest.fixture(scope="module")
def answers():
    texts = [text for _, text in SAMPLES] + [log.read_text() for log in HERE.glob("logs/*")]
    return {text: answer(text) for text in texts}


@pytest.mark.parametrize("way", SAVED)
def test_the_way_a_log_was_saved_changes_nothing(way, answers):
    assert [text for text, plain in answers.items() if answer(SAVED[way](text)) != plain] == []


def test_every_cause_that_a_log_can_show_has_a_sample():
    rules = rulebook.load().rules.values()
    assert {rule.id for rule in rules if rule.signs} == {cause for cause, _ in SAMPLES}


@pytest.mark.parametrize(
    "text",
    [
        # Machine code for 12.0 runs on 12.1, whatever the warning says.
        "Found GPU0 NVIDIA GB10 which is of cuda capability 12.1.\nMinimum and Maximum cuda "
        "capability supported by this version of PyTorch is (8.0) - (12.0)",
        "TensorFlow was not built with CUDA kernel binaries compatible with compute capability 8.6",
        "Could not load dynamic library 'libcupti.so.11.2'; dlerror: libcupti.so.11.2: cannot open "
        "shared object file\nCreated device /job:localhost/replica:0/task:0/device:GPU:0",
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.1GiB. The caller indicates "
        "that this is not a failure",
        "Waiting for cache lock: Could not get lock /var/lib/dpkg/lock-frontend. It is held by "
        "process 9 (apt)\nSetting up cuda-toolkit-12-4 (12.4.1-1) ...",
        "pci 0000:00:1c.0: BAR 15: no space for [mem size 0x00200000 64bit pref]\n"
        "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06",
        "nv-fabricmanager: WARNING Nothing to do [NV_WARN_NOTHING_TO_DO]\n"
        "nvidia-fabricmanager.service: Failed with result 'exit-code'.",
        "The detected CUDA version (12.4) has a minor version mismatch with the version that was "
        "used to compile PyTorch (12.1).",
        "/usr/src/vboxhost/vboxdrv/SUPDrv.c:12:3: error: implicit declaration of function 'f'",
        "modprobe: ERROR: could not insert 'vboxdrv': Key was rejected by service",
        "sh: nvidia-smi: not found\nSetting up cuda-drivers\nGPU 0: Tesla T4 (UUID: GPU-1c2f)",
        "The command 'apt-get install -y cuda' returned a non-zero code: 100",
        "make: *** [ggml-cuda.o] Error 2",
        "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but "
        "since the APIs are compatible, accepting this combination",
        "Policy will reject signature within a year, see --audit for details\n"
        "because: SHA1 is not considered secure since 2026-02-01",
        "step 802 loss 0.34 on cuda:0, error 0.999\nvalidation error 804.2",
    ],
)
def test_what_only_looks_like_a_fault_is_not_called_one(text):
    assert read(text).verdict in ("benign", "unknown")


def test_source_shown_in_a_traceback_is_no_evidence():
    text = """
        296     raise RuntimeError(
        297         "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "
        301     raise AssertionError("Torch not compiled with CUDA enabled")
    --> 310 torch._C._cuda_init()
    RuntimeError: No CUDA GPUs are available"""
    assert {answer(save(text)) for save in (str, *SAVED.values())} == {"gpu-hidden"}


def test_noise_does_not_explain_a_crash():
    noise = "Unable to register cuDNN factory\n"
    assert read(noise + "Traceback (most recent call last):\nKeyError: 'x'").verdict == "unknown"


@pytest.mark.parametrize(
    ("line", "layer"),
    [
        ("src/op.cu(41): error: no instance of overloaded function", "compiling"),
        ("RuntimeError: NCCL group call failed on rank 3", "network"),
        ("Error response from daemon: OCI runtime hook failed", "containers"),
        ("RuntimeError: CUDA error: resource already mapped", "driver"),
        ("KeyError: 'labels'", "programs"),
    ],
)
def test_an_unknown_log_gets_its_decisive_line_its_layer_and_a_next_step(line, layer):
    echo = "subprocess.CalledProcessError: Command 'job' returned non-zero exit status 1."
    diagnosis = read(f"Could not find a checkpoint; starting anew\n{line}\n{echo}\nBye")
    (lead,) = diagnosis.findings
    assert (diagnosis.verdict, lead.evidence, lead.layer) == ("unknown", line, layer)
    assert "`" in lead.fix


@pytest.mark.parametrize(
    ("usual", "rare", "cause"),
    [
        ("step {} loss 0.{}", "CUDA out of memory", "out-of-memory"),
        ("{}.{} cuInit: error 3", "7.7 cuInit: error 802", "fabric-manager-not-running"),
        ("NVRM: Xid (PCI:{}:{}): 45, x", "NVRM: Xid (PCI:0:1): 48, x", "gpu-hardware-error"),
    ],
)
def test_one_line_is_found_among_thousands_like_it(monkeypatch, usual, rare, cause):
    monkeypatch.setattr(logfile, "WINDOW", 1 << 15)
    lines = [usual.format(n, n * 7) for n in range(6000)]
    assert answer("\n".join([*lines, rare, *lines])) == cause


def test_a_fault_is_found_in_the_middle_of_lines_that_never_repeat(monkeypatch):
    monkeypatch.setattr(logfile, "WINDOW", 1 << 13)
    rng = random.Random(0)
    words = ["the", "error", "of", "memory", "found", "version", "device", "model", "is", "not"]
    prose = "\n".join(" ".join(rng.choices(words, k=12)) for _ in range(600))
    for cause, text in rng.sample(SAMPLES, 10):
        assert read(f"{prose}\n{text}\n{prose}").findings[0].id == cause


@pytest.mark.parametrize(
    "wording",
    [
        "cuInit(0) failed: {}",
        "cudaGetDeviceCount returned {}",
        "numba.cuda.cudadrv.driver.CudaAPIError: [{}] Call to cuInit",
        "misc/init.cc:44 NCCL WARN Cuda failure {}",
        "[TRT] CUDA initialization failure with error: {}.",
        "RuntimeError: cuda runtime error ({})",
        "before calling NumCudaDevices() that might have already set an error? Error {}:",
    ],
)
def test_an_error_number_means_the_same_in_every_wrappers_wording(wording):
    assert [answer(wording.format(number)) for number in (35, 802, 803)] == [
        "driver-too-old-for-cuda",
        "fabric-manager-not-running",
        "driver-library-mismatch",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "nvcc fatal : Unsupported gpu architecture 'compute_70'",
        "system has unsupported display driver / cuda driver combination",
        "ImportError: libcudnn.so.9: cannot open shared object file",
        "A module that was compiled using NumPy 1.x cannot be run in NumPy 2.1.0",
        "Unable to register cuFFT factory\nThe job could not be started",
        "TF-TRT Warning: Could not find TensorRT",
        "Error 34: CUDA driver is a stub library",
    ],
)
def test_a_message_with_several_causes_is_not_certain(text):
    assert first(text).confidence == "likely"


def test_a_symptom_with_several_causes_is_ranked():
    findings = read("NVIDIA-SMI has failed because it couldn't communicate with it.").findings
    assert [(each.id, each.confidence) for each in findings[:3]] == [
        ("no-module-for-kernel", "usual"),
        ("secure-boot-untrusted-module", "possible"),
        ("gpu-claimed-by-other-driver", "possible"),
    ]


def test_a_symptom_gets_no_guesses_beside_its_cause():
    symptom = "CUDA available: False"
    assert len(read(symptom).findings) > 1
    findings = read(f"Error 802: system not yet initialized\n{symptom}").findings
    assert [each.id for each in findings] == ["fabric-manager-not-running"]


def test_the_cusolver_of_another_cuda_is_not_answered_with_installing_nvjitlink():
    finding = first(next(text for cause, text in SAMPLES if cause == "wrong-library-loaded"))
    assert finding.cause.startswith("CUDA 12's cuSOLVER was loaded into a CUDA 11 stack")
    assert "install" not in finding.fix.lower()


def test_fixes_take_their_versions_from_the_catalog():
    old = first("driver on your system is too old (found version 11040)\ntorch 2.6.0+cu124")
    assert old.cause == "This build needs CUDA 12.4, but the driver supports only CUDA 11.4."
    assert "550.54.14" in old.fix
    assert "3.7-3.10" in first("No matching distribution found for tensorflow==2.10.1").fix
    assert "+cu126" in first("torch: no kernel image is available\nGeForce GTX 1080").fix


def test_a_message_is_found_wherever_a_window_ends(monkeypatch):
    monkeypatch.setattr(logfile, "WINDOW", 1 << 15)
    for filler in ("x", "step 1 done\n"):
        for offset in range(-300, 30, 13):
            before = (filler * logfile.WINDOW)[: logfile.WINDOW + offset]
            after = filler * (logfile.WINDOW // len(filler))
            assert answer(f"{before} cuInit: error 34 {after}") == "wrong-library-loaded"
            assert answer(f"{before} cuInit: error 3456 {after}") == "unknown"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([text for _, text in SAMPLES]) | st.text(), max_size=6), st.data())
def test_any_mixture_gets_a_printable_answer(parts, data):
    text = re.sub(r"\d+", lambda _: str(data.draw(st.integers(0, 999))), "\n".join(parts), count=4)
    for line in diagnosis_lines(read(text)):
        assert len(line) <= 80
        assert not re.search(r"[\x00-\x1f\x7f-\x9f]", line)
