import pytest

from skysweep.cluster import progress


@pytest.mark.parametrize(
    ("interval_s", "quiet", "log"),
    [(0, False, "Flying: 1,500 of 2,000\nFlying: 1,501 of 3,000\n"), (0, True, ""), (3600, False, "")],
)
def test_log_gets_progress_lines_only_for_long_tasks(monkeypatch, capsys, interval_s, quiet, log):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(progress, "LOG_INTERVAL_S", interval_s)
    with progress.ProgressBar("Flying", 2000, quiet) as bar:
        bar.advance()
        bar.show(1500)
        bar.advance(total=3000)
    assert capsys.readouterr().err == log


def test_terminal_shows_a_progress_bar(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with progress.ProgressBar("Flying", 4) as bar:
        bar.advance()
    assert "25%" in capsys.readouterr().err
