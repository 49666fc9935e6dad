"""Jobs of the programs in programs/ported.py, which the tests of isotrain.torch share."""

import os
import runpy
import sys

import torch
from support import BUILD, ISOTRAIN, ROOT, finish, start

PROGRAM = ROOT / "tests" / "programs" / "ported.py"


def launcher(name):
    """Of a job such as `run2` or `torchrun3`."""
    if name.startswith("run"):
        return [ISOTRAIN, "run", "-n", name[-1], "--", sys.executable]
    local = "--standalone", "--local-addr", "127.0.0.1"
    return [sys.executable, "-m", "torch.distributed.run", *local, "--nproc-per-node", name[-1]]


def run_jobs(folder, pets):
    """What each rank found, by job. `1`, `2` and `3` run all programs, and resume from the files of the
    earlier ones. The others run the example alone."""
    runpy.run_path(PROGRAM)["main"](folder, pets, "1")
    kinds = ["run", "torchrun"] if (BUILD / "isotrain-ucx.so").exists() else ["run"]
    whole = {f"{kinds[-1]}2": "2", "run3": "3"}
    names = [f"{kind}{count}" for kind in kinds for count in (1, 2, 3)]
    # Compiling PyTorch's modules takes longer than the program, so let the first job keep the result.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def launch(name):
        words = [whole[name]] if name in whole else [name, "example"]
        return start(*launcher(name), PROGRAM, folder, pets, *words, env=environment)

    first, second = whole
    for together in [first], [second, *(name for name in names if name not in whole)]:
        for done in [finish(process) for process in [launch(name) for name in together]]:
            assert done.returncode == 0, done.stderr
            assert "different batches" not in done.stderr
    files = {name: sorted(folder.glob(f"{whole.get(name, name)}-?.pt")) for name in [*"123", *names]}
    return {name: [torch.load(file) for file in ranks] for name, ranks in files.items()}


def results(jobs, key):
    found = [rank[key] for name in "123" for rank in jobs[name] if key in rank]
    assert len(found) >= 5
    return found


def assert_equal(found, expected):
    for each in found:
        torch.testing.assert_close(each, expected, rtol=0, atol=0)


def assert_close(found, expected):
    for each in found:
        torch.testing.assert_close({key: each[key] for key in expected}, dict(expected), rtol=1e-4, atol=1e-5)
