"""What NVIDIA's CUDA deep-learning base image holds, on hosts. See docs/reference/components.md."""

from cudaup import inventory

base_image = inventory.ssh(
    "gpu1.example.com",
    "gpu2.example.com",
    cuda="13",
    cuda_components=[
        "nccl",
        "tensorrt",
        "nsight",
        "compat",
        "rdma",
        # Add "gdrcopy" where a repository has it. NVIDIA's is known to only for Amazon Linux.
        "hpcx",
        "efa",
    ],
)
