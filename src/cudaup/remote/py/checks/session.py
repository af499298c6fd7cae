"""One run of the checks: what has been found so far, and whether the GPU may still be used."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, List, Optional, Sequence, TypeVar

from .child import Child
from .result import FAILED, MARK, SKIPPED, Result, say, skipped

# Seconds. Eight GPUs without persistence take half a minute to start, and on a loaded machine
# TensorFlow takes a minute to import.
BRIEF, LONG = 90.0, 600.0
PARALLEL_CORES = 8  # with fewer, checks run one after another
NO_MEMORY = re.compile(r"out.of.memory|ALLOC_FAILED|RESOURCE_EXHAUSTED|MemoryAllocation", re.I)

Gpu = Dict[str, Any]
"""What CUDA and NVML say of one GPU or MIG slice."""

T = TypeVar("T")
U = TypeVar("U")


class Session:
    def __init__(self, target: Dict[str, Any], sources: Dict[str, str], scratch: str) -> None:
        self.target = target
        self.scratch = scratch
        self.env = dict(os.environ, TMPDIR=scratch)
        self.results: Dict[str, Result] = {}
        self.gpus: List[Gpu] = []  # those that checks may use
        self.busy = 0  # how many more are left to other jobs
        self.no_gpu: Optional[str] = None  # why checks that need a GPU are skipped
        self._sources = sources
        self._pool = ThreadPoolExecutor(4)

    @property
    def managed(self) -> bool:
        """Whether cudaup installed what is checked. Otherwise the checks find it themselves."""
        return bool(self.target["environments"] or self.target["cuda_home"])

    def unique(self, name: str) -> str:
        """`name`, or `name:2` and so on if a check already has it."""
        names = (name if n == 1 else f"{name}:{n}" for n in range(1, len(self.results) + 2))
        return next(name for name in names if name not in self.results)

    def deadline(self, default: float) -> float:
        return float(self.target["deadline"] or default)

    def add(self, name: str, result: Result) -> Result:
        for other, earlier in self.results.items():
            if result.cause and (result.cause, result.detail) == (earlier.cause, earlier.detail):
                result = skipped(f"{other} failed")
        self.results[name] = result
        fields = dict(result._asdict(), name=name, seconds=round(result.seconds, 3))
        fields["detail"] = " ".join(result.detail.split())
        del fields["facts"]
        # Bytes of a path that are not UTF-8 would reach the controller as unprintable surrogates.
        text = json.dumps(fields, ensure_ascii=False).encode(errors="replace").decode()
        say(MARK + json.dumps(json.loads(text)))
        return result

    def add_gpu(self, name: str, result: Result) -> None:
        """Add a check that used the GPU. One that hung leaves the GPU to no later check."""
        no_memory = result.status == FAILED and NO_MEMORY.search(result.detail + result.evidence)
        if no_memory and any(gpu["shared"] for gpu in self.gpus):
            result = skipped("busy: other jobs left too little of the GPU's memory")
        result = blame_gpu_for_hang(result)
        self.add(name, result)
        if result.cause == "gpu-hung":
            self.no_gpu = f"{name} hung"

    def add_pair(self, name: str, results: Sequence[Result]) -> None:
        """Add `name`, which needs no GPU, and `name-run`, which computes with it."""
        first = self.add(name, results[0])
        if len(results) > 1:
            self.add_gpu(f"{name}-run", results[1])
        elif first.status == FAILED:
            self.add(f"{name}-run", skipped(f"{name} failed"))
        else:
            reason = first.detail if first.status == SKIPPED else self.no_gpu
            self.add(f"{name}-run", skipped(str(reason)))

    def start(self, work: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """Begin now what is called for later, if the host and its GPUs have room to spare."""
        crowded = any(gpu["exclusive"] or gpu["shared"] or gpu["slice"] for gpu in self.gpus)
        # With no GPU, a probe only imports.
        if crowded or len(os.sched_getaffinity(0)) < (2 if self.no_gpu else PARALLEL_CORES):
            return lambda: work(*arguments)
        return self._pool.submit(work, *arguments).result

    def run(self, *command: str, deadline: float = BRIEF) -> Child:
        return Child(command, self.env).finish(self.deadline(deadline))

    def probe(
        self,
        call: str,
        count: int = 1,
        python: Optional[str] = None,
        env: Optional[Dict[str, str]] = None,
        deadline: float = BRIEF,
        **arguments: Any,
    ) -> List[Result]:
        """Run `module.function` in a framework's Python as its user would, or in a bare one."""
        command = [python, "-B"] if python else [sys.executable, "-IBS"]
        job = json.dumps({"sources": self._sources, "call": call, "arguments": arguments})
        child = Child([*command, "-c", self._sources["boot"]], {**self.env, **(env or {})}, job)
        return child.results(count, "starting Python", self.deadline(deadline))


def in_parallel(work: Callable[[T], U], items: Sequence[T]) -> List[U]:
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def blame_gpu_for_hang(result: Result) -> Result:
    """A process that stops answering while it uses the GPU means a hung GPU."""
    return result._replace(cause="gpu-hung") if result.fact("hung") else result
