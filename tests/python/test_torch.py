"""PyTorch's side, with two processes under torchrun."""

import importlib.util
import re
import socket
import sys

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="no PyTorch; CCL_TORCH=ON installs it")


@pytest.fixture
def torchrun(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    caches = dict.fromkeys(["TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR"], tmp_path)
    env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "CCL_TIMEOUT_MS": 300000, **caches}
    env["TORCHINDUCTOR_VEC_ISA_OK"] = 0  # To try each instruction set takes a minute.
    return lambda *words: run(*launcher, f"--master-port={port}", *words, env=env, timeout=900, check=True).stdout


def test_ranks(torchrun, source_dir):
    output = torchrun("-m", "pytest", "-q", "-x", source_dir / "tests/python/ranks/test_tensors.py")
    print(output)
    assert output.count(" passed") == 2


def test_the_manual_s_snippets(torchrun, source_dir, tmp_path):
    examples = "".join(path.read_text() for path in source_dir.glob("examples/python/*.py"))
    pages = "".join(page.read_text() for page in [source_dir / "README.md", *sorted(source_dir.glob("docs/*.md"))])
    snippets = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    program = [snippet for snippet in snippets if not all(line.strip() in examples for line in snippet.splitlines())]
    (tmp_path / "manual.py").write_text("".join(program) + "print('end')")
    assert program
    assert torchrun(tmp_path / "manual.py").count("end") == 2


def test_a_kernel_of_one_s_own(torchrun, source_dir, promised_output):
    assert torchrun(source_dir / "examples/python/own_kernel.py") == promised_output("own_kernel.py")
