from skysweep.cluster.sweep.execution.display import Display
from skysweep.cluster.sweep.store.sweep_state import SweepState, Trial


def test_terminal_shows_a_bar_for_each_running_trial(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm", "COLUMNS": "160"}.items():
        monkeypatch.setenv(name, value)
    trial = Trial(number=0, setting=0, seed_offset=0, values={"variant": "[/odd]"}, state="running", total_steps=2000)
    state = SweepState(trials={0: trial})
    with Display("train/success_rate") as display:
        display.show_progress(state, 4)
        trial.steps, trial.latest = 1000, 0.5
        display.show_progress(state, 4)
        trial.state = "finished"
        display.show_progress(state, 4)
    output = capsys.readouterr().err
    for text in ("trial 0 [/odd]", "starting", "1,000 of 2,000 steps, train/success_rate 0.5", "1 finished of 4"):
        assert text in output


def test_bar_of_a_trial_that_waited_for_resources_gets_its_total(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    trial = Trial(number=0, setting=0, seed_offset=0, values={}, waits_for="waiting for 1 GPU")
    state = SweepState(trials={0: trial})
    with Display("train/success_rate") as display:
        display.show_progress(state, 1)
        trial.state, trial.waits_for, trial.steps, trial.total_steps = "running", None, 500, 2000
        display.show_progress(state, 1)
        assert [task.percentage for task in display._bars.tasks] == [25]
