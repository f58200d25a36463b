from hypothesis import example, given
from hypothesis import strategies as st

from skysweep.cluster.sweep.recording.run_metadata import format_yaml
from skysweep.core.settings import parse_yaml

WORDS = st.text() | st.text("01.e+-_:ox", max_size=5)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS


@given(st.dictionaries(WORDS, SCALARS | st.lists(SCALARS, max_size=3), max_size=5))
@example({"name": "1e-3", "texts": ["0o7", "09", "1.e3", "no", "null", "a:b", "é界"], "lr": 1e-5, "large": 1e22})
def test_config_yaml_round_trips(config):
    assert list(parse_yaml(format_yaml(config), "config.yaml").items()) == list(config.items())
