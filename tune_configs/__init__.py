"""Ready experiments, as YAML files."""
