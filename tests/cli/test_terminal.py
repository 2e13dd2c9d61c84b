from streamdistill.cli.terminal import TerminalProgress

RECORD = {"loss": 2.5, "kd_loss": 2.0, "mlm_loss": 3.0, "lambda": 0.5, "tokens": 1000, "seconds": 2.0}
LINE = "step 1/31  loss 2.500  kd 2.000  mlm 3.000  λ 0.50  500 tokens/s  0:01:00 left"


def test_a_log_gets_plain_lines_but_not_one_for_every_step(capsys):
    progress = TerminalProgress()
    for step in range(1, 32):
        progress.step(RECORD | {"step": step}, 31)
    first, last = capsys.readouterr().out.splitlines()
    assert first == LINE
    assert last.startswith("step 31/31")


def test_a_terminal_gets_a_bar_that_redraws_in_place(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    progress = TerminalProgress()
    progress.step(RECORD | {"step": 1}, 31)
    progress.close()
    printed = capsys.readouterr().out
    assert LINE in printed
    assert "━" in printed
    assert printed.count("\x1b[?25l") == printed.count("\x1b[?25h") == 1  # the cursor comes back
