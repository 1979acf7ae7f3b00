"""What a call must not do to the process around it."""

import pytest

pytestmark = pytest.mark.needs("torch")


def test_a_tensor_costs_no_compiler_and_no_thread_that_torch_forbids(python):
    printed = python(
        """
        import os, sys, torch, cuttpy

        def threads():
            return len(os.listdir("/proc/self/task")) if sys.platform == "linux" else None

        torch.set_num_threads(1)
        x, before = torch.ones(1000, 1000), threads()
        cuttpy.transpose(x), cuttpy.transpose(x, "ab->ba", alpha=2), cuttpy.transpose_many([x[:99]] * 50)
        cuttpy.transpose(x.clone().requires_grad_()).sum().backward()
        print("torch._dynamo" in sys.modules, threads() == before)
        cuttpy.transpose(x.numpy())
        print(before is None or threads() > before)
        """,
        CUTTPY_NUM_THREADS="2",
    )
    assert printed.split() == ["False", "True", "True"]
