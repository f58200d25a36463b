"""Resuming a sweep that an earlier release started, with other defaults, shipped configs and shipped scenarios."""

import json
import shutil
from importlib.metadata import version

import pytest

from skysweep.cluster.config import load_config
from skysweep.cluster.storage import open_storage
from skysweep.cluster.sweep.store.sweep_manifest import MANIFEST, migrate_experiment, register_sweep
from skysweep.cluster.sweep.store.sweep_state import Journal
from skysweep.core.errors import SkysweepError
from skysweep.core.settings import set_dotted
from skysweep.envs.scene.scenario import SHIPPED_SCENARIOS

USER_CONFIG = "extends: quick\nscenario: three-gaps\nppo: {gamma: 0.5}\nsweep: {space: {ppo.clip: [0.1, 0.2]}}"
STORED_VALUES = {"ppo.lr": 0.123, "scenario.max_steps": 77, "stop.env_steps": 999, "evaluation.episodes": 3}


@pytest.fixture
def store_sweep(tmp_path):
    path, storage = tmp_path / "mine.yaml", open_storage(str(tmp_path / "sweep"))

    def resume(*overrides, config=path):
        experiment, migrated_keys = migrate_experiment(storage, load_config(config, overrides))
        register_sweep(storage, experiment, {}, has_started=True)
        return experiment, migrated_keys

    def store_sweep(text=USER_CONFIG, stored_values=STORED_VALUES, stores_overrides=False, **release):
        path.write_text(text)
        config = load_config(path).dump()
        for key, value in stored_values.items():
            set_dotted(config, key, value)
        if stores_overrides:
            release["user_overrides"] = load_config(path).user_overrides.model_dump()
        storage.write_json(MANIFEST, {"id": "1", "config": config, "inputs": {}} | release)
        Journal(storage, lambda: None).flush()
        return resume

    return store_sweep


def test_keys_that_the_user_did_not_set_keep_their_stored_values(store_sweep):
    resume = store_sweep(stored_values=STORED_VALUES | {"sweep.concurrency": 1})
    experiment, migrated_keys = resume()
    assert (experiment.trial.ppo.lr, experiment.trial.scenario.max_steps) == (0.123, 77)
    assert (set(migrated_keys), experiment.sweep.concurrency) == (set(STORED_VALUES), None)
    assert resume("stop.env_steps=2000")[0].trial == experiment.trial.changed({"stop.env_steps": 2000})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("ppo.lr=0.2", "ppo.lr: 0.123 -> 0.2"),
        ("ppo.gamma=0.6", "ppo.gamma: 0.5 -> 0.6"),
        ("ppo.clip=0.1", "sweep.space"),
        ("scenario=open-field", "scenario.name"),
        ("scenario.max_steps=78", "scenario.max_steps: 77 -> 78"),
        ("sweep=null", "began with another config"),
    ],
)
def test_change_by_the_user_is_rejected(store_sweep, change, message):
    with pytest.raises(SkysweepError, match=message):
        store_sweep()(change)


def test_only_the_written_fields_of_a_user_scenario_are_compared(store_sweep, tmp_path):
    field = shutil.copy(SHIPPED_SCENARIOS / "open-field.yaml", tmp_path / "field.yaml")
    resume = store_sweep("scenario: field.yaml", {"scenario.ground.texture_seed": 5})
    assert resume()[0].trial.scenario.ground.texture_seed == 5
    field.write_text(field.read_text() + "\nground: {texture_seed: 6}")
    with pytest.raises(SkysweepError, match="texture_seed: 5 -> 6"):
        resume()


def test_submitted_job_resumes_with_stored_values(store_sweep, tmp_path):
    resume = store_sweep()
    (tmp_path / "job.json").write_text(json.dumps(load_config(tmp_path / "mine.yaml").dump_for_job()))
    assert resume(config=tmp_path / "job.json")[0].trial.ppo.lr == 0.123


def test_removed_line_is_a_change_within_one_release(store_sweep):
    with pytest.raises(SkysweepError, match=r"ppo\.lr: 0\.123"):
        store_sweep(release=version("skysweep"))()


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("ppo: {gamma: 0.5}", "", r"\(ppo\.gamma: 0\.5 -> [\d.]+\)"),
        ("extends: quick", "extends: open-field", "began with another config"),
    ],
)
def test_removed_line_is_a_change_after_an_upgrade(store_sweep, tmp_path, old_text, new_text, message):
    resume = store_sweep(stores_overrides=True)
    assert resume()[0].trial.ppo.lr == 0.123
    (tmp_path / "mine.yaml").write_text(USER_CONFIG.replace(old_text, new_text))
    with pytest.raises(SkysweepError, match=message):
        resume()


def test_new_keys_with_defaults_do_not_prevent_a_resume(store_sweep, tmp_path):
    resume, storage = store_sweep(stored_values={}, release=version("skysweep")), open_storage(str(tmp_path / "sweep"))
    manifest = storage.read_json(MANIFEST)
    del (
        manifest["config"]["sweep"]["metric"],
        manifest["config"]["sweep"]["mode"],
        manifest["config"]["ppo"]["grad_clip"],
    )
    storage.write_json(MANIFEST, manifest)
    assert resume()[0].objective.final_metric == "eval/success_rate"


def test_line_removed_from_a_config_of_release_0_2_0_is_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "9.0.0")
    storage, experiment = open_storage(str(tmp_path)), load_config("forest", ["ppo.epochs=7", "variation=false"])
    storage.write_json(MANIFEST, {"id": "1", "config": experiment.dump(), "inputs": {}, "release": "0.2.0"})
    Journal(storage, lambda: None).flush()
    assert migrate_experiment(storage, experiment)[0] == experiment
    without_line, _ = migrate_experiment(storage, load_config("forest", ["variation=false"]))
    with pytest.raises(SkysweepError, match=r"\(ppo\.epochs: 7 -> \d+\)"):
        register_sweep(storage, without_line, {}, has_started=True)
