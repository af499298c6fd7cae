"""The probe of CUDA.jl, in Julia. It answers as the Python probes do."""

from typing import List

from .child import Child
from .result import MARK, Result
from .session import LONG, Session

PROGRAM = r"""
say(fields) = (println("\n", ARGS[1], "{", fields, "}"); flush(stdout))
doing(step) = say("\"doing\": \"$step\"")
answer(status, detail, more="") = say("\"status\": \"$status\", \"detail\": \"$detail\"$more")

doing("using CUDA")
using CUDA
answer("passed", "CUDA.jl loads in Julia $VERSION")

if ARGS[2] == "compute"
    doing("starting CUDA.jl")
    CUDA.functional(true) || exit(1)
    CUDA.allowscalar(false)
    a = Float32[(7i + j) % 11 - 5 for i in 1:16, j in 1:16]
    doing("a matmul")
    product = Array(CuArray(a) * CuArray(a))
    doing("a compiled kernel")
    stepped = Array(CuArray(a) .- cos.(CuArray(a)))
    if isapprox(product, a * a) && isapprox(stepped, a .- cos.(a))
        v = CUDA.runtime_version()
        answer("passed", "a matmul and a compiled kernel are right on the GPU",
               ", \"cuda\": \"$(v.major).$(v.minor)\"")
    else
        answer("failed", "CUDA.jl gave a wrong result", ", \"cause\": \"wrong-result\"")
    end
end
"""


def probe(session: Session, julia: str) -> List[Result]:
    compute = not session.no_gpu
    command = [julia, "--startup-file=no", "-e", PROGRAM, MARK, "compute" if compute else "load"]
    child = Child(command, session.env)
    return child.results(1 + compute, "starting Julia", session.deadline(LONG))
