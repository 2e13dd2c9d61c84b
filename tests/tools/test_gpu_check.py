import re
import sys

from tests.support.running import ROOT, run


def test_the_check_passes_on_cpu_with_no_network():
    output = run(sys.executable, ROOT / "tools/gpu_check.py", "--small", env={"HF_HUB_OFFLINE": "1", "COLUMNS": "200"})
    figures = [float(it) for it in re.findall(r"^passed: .*: (\S+) \(at most", output, re.MULTILINE)]
    assert len(figures) == 5 and min(figures[:2]) > 0  # half precision is not quietly fp32
    assert re.search(r"before [1-9]\d* for its metrics", output)  # and waits are seen where there are some
    assert all(it in output for it in ("usual recipe, stored logits", "streamdistill, defaults", "4 teachers"))
