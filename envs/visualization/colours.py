"""The colours that plots, videos and replays share."""

from ..scene.scenario import Scenario

ZONE_COLOUR, TARGET_COLOUR, FAILURE_COLOUR = "#d9534f", "#ffd21f", "#e5191f"
# There is no red, which marks zones and failures.
_UAV_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#9467bd", "#17becf", "#e377c2", "#8c564b", "#a3a420", "#3b4cc0")


def get_uav_colours(scenario: Scenario) -> list[str]:
    """Return each UAV's colour. In a scenario with several groups, a group's UAVs share one."""
    groups = scenario.agent_groups
    indices = [index for index, group in enumerate(groups) for _ in range(group.count)]
    return [_UAV_COLOURS[index % len(_UAV_COLOURS)] for index in (indices if len(groups) > 1 else range(len(indices)))]
