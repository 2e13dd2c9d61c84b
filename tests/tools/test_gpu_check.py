import re
import sys

from tests.support.running import ROOT, run


def test_the_check_passes_on_cpu_with_no_network():
    output = run(
        sys.executable,
        ROOT / "tools/gpu_check.py",
        "--small",
        "--devices=2",
        env={"HF_HUB_OFFLINE": "1", "COLUMNS": "200"},
    )
    figures = [float(figure) for figure in re.findall(r"^passed: .*: (\S+) \(at most", output, re.MULTILINE)]
    assert len(figures) == 11
    assert not re.search(r"16 against fp32.*: 0 ", output)  # half precision is not quietly fp32
    assert re.search(r"before [1-9]\d* for their metrics", output)  # and waits are seen where there are some
    assert all(
        line in output
        for line in ("usual recipe, stored logits", "streamdistill, defaults", "2 ranks against one", "all-reduce")
    )
