"""`--deep`: measures every idle GPU at once, and compares each with its model and its like."""

import os
import re
import statistics
from typing import Callable, List, Optional, Tuple

from .loader import library_path
from .result import FAILED, PASSED, Result, skipped
from .session import Gpu, Session, in_parallel

NAMES = ("bandwidth", "matmul", "memory")
# Operations of one multiprocessor's tensor cores in a cycle, in 16 bits with 32-bit sums. Where
# the models of one compute capability differ, the slowest one's.
PER_CYCLE = {70: 1024, 75: 512, 80: 2048, 86: 512, 89: 512, 90: 4096, 100: 8192, 120: 512}
# Shares of a GPU, and models whose tensor cores are cut down or absent.
UNRATED = re.compile(r"MIG|GRID|-\d+[ABCQ]\b|\bH20\b|GTX|MX\d|\bT\d{3,4}\b|CMP")
# Healthy cards reach three quarters of their peak, and those short of power about half.
OF_NEIGHBOURS, OF_BANDWIDTH, OF_MATMUL = 0.8, 0.55, 0.4


def check(session: Session, cublas: Optional[str]) -> None:
    idle = [] if session.no_gpu else [gpu for gpu in session.gpus if not gpu["shared"]]
    if not idle:
        for name in NAMES:
            session.add(name, skipped(session.no_gpu or "every GPU is in use by other jobs"))
        return
    path = ":".join([*library_path(session.env), *([os.path.dirname(cublas)] if cublas else [])])

    def measure(gpu: Gpu) -> List[Result]:
        env = {"LD_LIBRARY_PATH": path, "CUDA_VISIBLE_DEVICES": gpu["selector"]}
        arguments = {"cublas": cublas, "capability": gpu["capability"]}
        return session.probe("speed.measure", len(NAMES), None, env, **arguments)

    answers = in_parallel(measure, idle)
    left_out = len(session.gpus) - len(idle) + session.busy
    for step, (name, judge) in enumerate(zip(NAMES, (_bandwidth, _matmul, _memory))):
        results = [(gpu, each[step]) for gpu, each in zip(idle, answers) if len(each) > step]
        result = _combined(results, judge)
        if result.status == PASSED and left_out:
            result = result._replace(detail=f"{result.detail}; {left_out} in use and left alone")
        session.add_gpu(name, result)


def _combined(results: List[Tuple[Gpu, Result]], judge: Callable[[List[Gpu]], Result]) -> Result:
    for gpu, result in results:
        if result.status == FAILED:
            return result._replace(detail=f"{gpu['label']}: {result.detail}")
    measured = [{**gpu, **result.facts} for gpu, result in results if result.status == PASSED]
    if not measured:
        return results[0][1] if results else skipped("an earlier measurement failed")
    return judge(measured)._replace(seconds=max(result.seconds for _, result in results))


def _memory(gpus: List[Gpu]) -> Result:
    return Result(PASSED, f"{_figures(gpus, 'GiB')} held every pattern")


def _bandwidth(gpus: List[Gpu]) -> Result:
    return _compared(gpus, "GB/s", lambda gpu: gpu["peak"], OF_BANDWIDTH)


def _matmul(gpus: List[Gpu]) -> Result:
    def peak(gpu: Gpu) -> float:
        return float(gpu["cycles"] * PER_CYCLE.get(gpu["capability"], 0) / 1e12)

    return _compared(gpus, "TFLOP/s", peak, OF_MATMUL)


def _compared(gpus: List[Gpu], unit: str, peak: Callable[[Gpu], float], share: float) -> Result:
    slow = []
    for gpu in gpus:
        like = [each["value"] for each in gpus if each["name"] == gpu["name"] and each is not gpu]
        usual, has = statistics.median(like or [0]), f"{gpu['label']} has {gpu['value']:.0f} {unit}"
        if gpu["value"] < OF_NEIGHBOURS * usual:
            slow.append(f"{has}, and its neighbours {usual:.0f}")
        elif gpu["value"] < share * peak(gpu) and not UNRATED.search(gpu["name"]):
            slow.append(f"{has}, and its model's peak is {peak(gpu):.0f}")
    return (
        Result(FAILED, "; ".join(slow), "gpu-slow")
        if slow
        else Result(PASSED, _figures(gpus, unit))
    )


def _figures(gpus: List[Gpu], unit: str) -> str:
    low, high = (f"{end(gpu['value'] for gpu in gpus):.0f}" for end in (min, max))
    where = f" on each of {len(gpus)} GPUs" if len(gpus) > 1 else ""
    return f"{low if low == high else f'{low} to {high}'} {unit}{where}"
