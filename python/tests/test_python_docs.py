"""The code of docs/python.md, and the example."""

import os
import re
import subprocess
import sys

from support import PATIENCE, REPOSITORY, job_name, run_python


def test_the_code_in_the_manual_runs_on_two_ranks():
    code = "\n".join(re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), flags=re.S))
    assert code
    job = {**os.environ, "HALYARD_JOB": job_name(), "HALYARD_SIZE": "2", "HALYARD_BACKEND": "host"}
    started = [subprocess.Popen([sys.executable, "-Werror", "-c", code], env={**job, "HALYARD_RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(PATIENCE) for rank in started] == [0, 0]
    finally:
        for rank in started:
            rank.kill()


def test_the_kv_cache_example():
    assert "verified" in run_python(REPOSITORY / "examples/python/kv_cache.py")
