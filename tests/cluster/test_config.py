import json

import pytest

from skysweep.cluster.config import SHIPPED_CONFIGS, load_config
from skysweep.cluster.config.effect_checks import check_settings_take_effect
from skysweep.core.errors import SkysweepError
from skysweep.envs.scene.scenario import SHIPPED_SCENARIOS


@pytest.fixture
def write(tmp_path):
    def write(text, name="mine.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED_CONFIGS.glob("*.yaml")))
def test_shipped_config_round_trips_through_its_dump(name, write):
    experiment = load_config(name)
    again = load_config(write(json.dumps(experiment.dump()), f"{name}.json"))
    assert again == experiment
    check_settings_take_effect(experiment)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED_CONFIGS.glob("*.yaml")))
def test_shipped_config_passes_the_checks_before_training(name):
    trial = load_config(name).trial
    assert trial.check({source: source for source in trial.inputs()}) is None


def test_overrides_take_precedence_over_file_and_extended_file(write):
    path = write("extends: quick\nppo: {gamma: 0.5, epochs: 9}\nstop.env_steps: 7")
    config, quick = load_config(path, ["ppo.epochs=2", "ppo.clip = 1e-1"]).trial, load_config("quick").trial
    assert (config.ppo.lr, config.ppo.gamma, config.ppo.epochs, config.ppo.clip) == (quick.ppo.lr, 0.5, 2, 0.1)
    assert config.total_steps == 7


def test_file_with_bom_and_crlf_loads_identically(write):
    path = write("extends: quick\nppo:\n  gamma: 0.5\n")
    clean = load_config(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_config(path) == clean


def test_paths_are_relative_to_their_file(write, tmp_path, monkeypatch):
    write((SHIPPED_SCENARIOS / "three-gaps.yaml").read_text().replace("name: three-gaps", "name: own"), "base/s.yaml")
    weights, typed = write("", "base/w.pt"), write("", "w.pt")
    write("scenario: s.yaml\ndetector_weights: w.pt\nstart_from: some-run", "base/base.yaml")
    path = write("extends: base/base.yaml\nscenario: {step_s: 0.25}")
    monkeypatch.chdir(tmp_path)
    config = load_config(path, ["scenario.max_steps=100"]).trial
    assert (config.scenario.name, config.scenario.step_s, config.scenario.max_steps) == ("own", 0.25, 100)
    assert config.inputs() == [str(weights), "some-run"]
    assert load_config(path, ["detector_weights=w.pt"]).trial.detector_weights == str(typed)


def test_mapping_is_loaded_like_a_file_in_the_working_directory(write, tmp_path, monkeypatch):
    write("extends: quick\nppo.gamma: 0.5", "base.yaml")
    weights = write("", "w.pt")
    monkeypatch.chdir(tmp_path)
    experiment = load_config(content := {"extends": "base.yaml", "detector_weights": "w.pt"})
    assert (experiment.name, experiment.trial.inputs()) == ("base", [str(weights)])
    assert experiment.trial == load_config(write(json.dumps(content))).trial


def test_complete_scenario_replaces_the_inherited_one(write, three_gaps):
    bare = three_gaps.model_dump(mode="json", include={"bounds", "uavs", "target"})
    path = write(json.dumps({"extends": "quick", "scenario": bare}))
    assert load_config(path).trial.scenario.no_fly_zones == ()
    assert load_config(path, ["scenario=three-gaps"]).trial.scenario == three_gaps


def test_variant_changes_only_its_fields(write):
    path = write("extends: quick\nsweep: {variants: {blind: {network: {inputs: box}, ppo.epochs: 1}, plain: {}}}")
    experiment = load_config(path)
    blind = experiment.configure({"variant": "blind"}, seed_offset=2)
    assert (blind.network.inputs, blind.ppo.epochs, blind.seed) == ("box", 1, 2)
    assert blind.network.hidden == experiment.trial.network.hidden
    assert experiment.configure({"variant": "plain"}) == experiment.trial


def test_overrides_edit_the_space_and_pin_a_searched_key():
    overrides = ["ppo.epochs=5", "sweep.space.ppo.lr.high=0.5", "sweep.space.ppo.gamma=[0.9]"]
    experiment = load_config("sweep-asha", overrides)
    space = experiment.sweep.space
    assert ("ppo.epochs" not in space, space["ppo.lr"].high, space["ppo.gamma"]) == (True, 0.5, [0.9])
    assert {config.ppo.epochs for config in experiment.corner_configs} == {5}


def test_override_applies_inside_swept_sections(write):
    path = write("sweep: {space: {scenario: [three-gaps]}, variants: {a: {ppo: {epochs: 1, clip: 0.1}}}}")
    (config,) = load_config(path, ["scenario.max_steps=9", "ppo.epochs=2"]).corner_configs
    assert (config.scenario.max_steps, config.ppo.epochs, config.ppo.clip) == (9, 2, 0.1)


def test_empty_section_changes_nothing(write):
    assert load_config(write("extends: quick\nppo:\n  # lr: 1")).trial == load_config("quick").trial


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("ppo: {gama: 0.9}", [], "mine.yaml: ppo.gama: unknown key; did you mean 'gamma'"),
        ("ppo: {lr: .nan}", [], "mine.yaml: ppo.lr: input should be a finite number"),
        ("ppo: {lr: 1}", ["ppo.lr=fast"], "override ppo.lr=fast: ppo.lr: input should be a valid number"),
        ("seed: 1", ["seed"], "write an override as key=value"),
        ("seed: 1", ["seed.x=1"], "seed.x: no such field"),
        ("seed: 1", ["scenario=nowhere"], "override scenario=nowhere: nowhere: no such scenario"),
        ("seed: 1", ["scenario.uavs.starts.0=[0,0,-1]"], "uavs.starts.0: can lie"),
        ("extends: mine.yaml", [], "extends: leads back"),
        ("extends: quik", [], "mine.yaml: extends: quik: no such config"),
        ("extends:", [], "extends: has no value"),
        ("kind: ppo", [], "kind: ppo is unknown"),
        ("kind: json:loads", [], "module:Class of a TrialConfig"),
        ("sweep: {space: {ppo.lr: {low: 1, high: 2}}}", [], "a grid needs a list"),
        ("sweep: {space: {ppo.lr: {low: 2, high: 1}}}", [], "sweep.space.ppo.lr: low must be below high"),
        ("sweep: {space: {ppo: {lr: [1]}}}", [], "give a dotted key"),
        ("sweep: {space: {ppo.rl: [1]}}", [], "mine.yaml: sweep: ppo.rl: unknown key"),
        ("sweep: {space: {ppo.gamma: [0.9, 7]}}", [], "ppo.gamma: input should be less than or equal to 1"),
        ("sweep: {space: {ppo.lr: [1]}, search: random}", [], "only a grid ends by itself"),
        ("sweep: {seeds: 2, budget: {trials: 3}}", [], "multiple of 2"),
        ("sweep: {space: {seed: [1, 2]}}", [], "use sweep.seeds"),
        ("sweep: {space: {ppo.lr: [1, 2]}, scheduler: pbt}", [], "pbt.mutate"),
        ("sweep: {metric: eval/return}", [], "sweep.mode: is required with metric: eval/return"),
        ("sweep: [1]", [], "mine.yaml: sweep: input should be"),
    ],
)
def test_invalid_config_raises_one_line_with_its_source(write, text, overrides, message):
    with pytest.raises(SkysweepError) as error:
        load_config(write(text), overrides)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


ASHA = "sweep.scheduler={name: 'ray.tune.schedulers:ASHAScheduler', args: {metric: %s}}"
PB2 = "sweep.scheduler={name: 'ray.tune.schedulers.pb2:PB2', args: {hyperparam_bounds: {ppo: {%s: [0.1, 0.2]}}}}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sweep.space.ppo.batch=[8192,64,256]"], "sweep.space.ppo.batch: 64 and 256 give identical trials"),
        (["sweep.space.ppo.sequence=[8,16]"], "sweep.space.ppo.sequence: 8 and 16"),
        (["sweep.space.airsim.clock_speed=[1,2]"], "sweep.space.airsim.clock_speed"),
        (["sweep.space.detector=[yolo,truth]"], "sweep.space.detector"),
        (["sweep.variants={a: {}, b: {ppo.kl_target: 0.5}}"], 'sweep.variants: "a" and "b"'),
        (["sweep.variants={slow: {ppo.lr: 1e-5}, fast: {ppo: {lr: 1e-2}}}"], "slow: sets ppo.lr, which sweep.space"),
        (["sweep.asha.grace_share=0.5"], "sweep.asha: has no effect"),
        (["sweep.scheduler=asha", "sweep.pbt.every_steps=100"], "sweep.pbt: has no effect"),
        (["evaluation.episodes=0", "sweep.search=optuna", "sweep.budget.trials=4"], "no trial is evaluated"),
        (["evaluation.episodes=0", "sweep.metric=eval/return", "sweep.mode=max"], "sweep.metric: needs eval/return"),
        ([ASHA % "eval/success_rate"], "eval/success_rate is reported only after training"),
        ([ASHA % "uav/uav_0/value_loss"], "args.mode is required"),
        ([PB2 % "gama"], "mutates ppo.gama"),
    ],
)
def test_setting_without_effect_is_rejected(overrides, message):
    with pytest.raises(SkysweepError, match=message):
        check_settings_take_effect(load_config("smoke", overrides))


@pytest.mark.parametrize(
    ("name", "overrides", "corner_count"),
    [
        ("smoke", ["sweep.space.ppo.sequence=[8,16]", "sweep.variants={a: {}, b: {network.memory: gru}}"], 6),
        ("smoke", ["sweep.space.scenario.max_steps=[8,9]", "sweep.variants={a: {}, b: {scenario: dense-forest}}"], 6),
        ("smoke", ["evaluation.episodes=0", "sweep.metric=train/return", "sweep.mode=max", PB2 % "gamma"], 2),
        ("sweep-asha", ["sweep.scheduler=none"], 4),
    ],
)
def test_setting_with_effect_in_some_trial_is_accepted(name, overrides, corner_count):
    check_settings_take_effect(experiment := load_config(name, overrides))
    assert len(experiment.corner_configs) == corner_count


@pytest.mark.parametrize(
    ("metric", "progress_metric"),
    [("eval/mission/lap_s", "train/mission/lap_s"), ("perf/learn_s", "perf/learn_s"), ("train/return", "train/return")],
)
def test_objective_pairs_an_evaluation_metric_with_its_training_metric(metric, progress_metric):
    objective = load_config("smoke", [f"sweep.metric={metric}", "sweep.mode=min"]).objective
    assert (objective.final_metric, objective.progress_metric, objective.sign) == (metric, progress_metric, -1)
