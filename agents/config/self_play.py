"""The `self_play` section of a config."""

from pydantic import Field

from ...core.settings import Settings


class SelfPlayConfig(Settings):
    """Each trained group also plays past weights of the other groups, preferring those that it beats least often."""

    snapshots: int = Field(20, ge=0, le=200)
    """How many times in the run each group's weights join its pool. With 0, groups play only the present weights."""
    scripts: dict[str, str] = Field(default_factory=dict)
    """A script for some groups, which the other groups also train against."""
    references: dict[str, str] = Field(default_factory=dict)
    """A script for each group, which the other groups' progress is measured against. By default, its first weights."""
    reference_episodes: int = Field(100, ge=1, le=10_000)
    """Episodes for each such measurement, of which a run makes ten."""

    def list_matchups(self, trained_groups: list[str]) -> list[tuple[str, dict[str, str] | None]]:
        """Return the player and its opponents' scripts for each sampler after the first. None stands for the pool."""
        matchups: list[tuple[str, dict[str, str] | None]] = []
        for player in trained_groups:
            if self.snapshots:
                matchups.append((player, None))
            if scripts := exclude_group(self.scripts, player):
                matchups.append((player, scripts))
        return matchups


def exclude_group(scripts: dict[str, str], group: str) -> dict[str, str]:
    return {name: script for name, script in scripts.items() if name != group}
