"""Loading a config: its file, the files that it extends, and `key=value` overrides."""

from .dotted_keys import flatten_keys, get_nested, replace_text
from .experiment import Experiment
from .layers import SHIPPED_CONFIGS, parse_overrides
from .loading import KINDS, load_config

__all__ = [
    "KINDS",
    "SHIPPED_CONFIGS",
    "Experiment",
    "flatten_keys",
    "get_nested",
    "load_config",
    "parse_overrides",
    "replace_text",
]
