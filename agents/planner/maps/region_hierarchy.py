"""A multi-resolution map abstraction that preserves connectivity.

Level 0 cuts the map into blocks of 8x8 cells, and each level above joins four blocks. A *region* is a connected piece
of one block's free space. A *portal* (a door, in the manual) joins two regions of adjacent blocks of one level.
"""

from typing import NamedTuple

import numpy as np

from ....core.arrays import BoolArray, ByteArray, IntArray
from ....core.jit import kernel, unmanaged
from ....envs.maps.grid import Cell

BLOCK = 8
EAST, SOUTH = range(2)
# Columns of `levels`: its size in blocks, and where its rows start in the flat tables.
ROWS, COLUMNS, FIRST_BLOCK, FIRST_REGION, FIRST_PORTAL = range(5)
# Columns of `regions`. SIDES has a bit for each side that it reaches: west, east, north, south.
# AREA is its fraction of the block's cells, times UNIT.
PARENT, SIDES, AREA = range(3)
# Columns of `portals`: the regions west or north and east or south of it, its width, and its centre in half cells.
NEAR, FAR, WIDTH, MIDDLE = range(4)
UNIT = 16384
ENCLOSED = 65535  # regions that reach no side of their block have no row, and are numbered down from here
SOLID, UNVISITED = 255, 254  # labels of cells that belong to no region


class RegionHierarchy(NamedTuple):
    """A block of side s has at most 2s regions that reach its sides and s/2 portals a side, so each has fixed rows."""

    blocked: BoolArray
    labels: ByteArray  # each cell's region at level 0
    levels: IntArray
    counts: IntArray  # (blocks, 3): portals to the east, portals to the south, regions
    regions: IntArray
    portals: IntArray

    @classmethod
    def build(cls, blocked: BoolArray) -> RegionHierarchy:
        rows, columns = (-(-side // BLOCK) for side in blocked.shape)
        labels = np.full((rows * BLOCK, columns * BLOCK), SOLID, np.uint8)
        levels, blocks, portals = [], 0, 0
        for level in range((max(rows, columns) - 1).bit_length() + 1):
            levels.append((rows, columns, blocks, 2 * portals, portals))
            blocks, portals = blocks + rows * columns, portals + rows * columns * (BLOCK << level)
            rows, columns = (rows + 1) // 2, (columns + 1) // 2
        tables = (np.zeros(shape, np.uint16) for shape in ((blocks, 3), (2 * portals, 3), (portals, 4)))
        hierarchy = cls(blocked, labels, np.array(levels), *tables)
        hierarchy.update(0, 0, blocked.shape[1] - 1, blocked.shape[0] - 1)
        return hierarchy

    def update(self, left: int, top: int, right: int, bottom: int) -> None:
        """Update the blocks that cover the given cells, bounds inclusive, after a change to `blocked`."""
        for level in range(len(self.levels)):
            x0, y0, x1, y1 = (edge // (BLOCK << level) for edge in (left, top, right, bottom))
            if level == 0:
                _label_cells(self, x0, y0, x1, y1)
                _find_portals(self, max(x0 - 1, 0), max(y0 - 1, 0), x1, y1)
            else:
                _merge_regions(self, level, x0, y0, x1, y1)
                _merge_portals(self, level, max(x0 - 1, 0), max(y0 - 1, 0), x1, y1)

    def is_connected(self, a: Cell, b: Cell) -> bool:
        """Return whether a path joins the free cells `a` and `b`."""
        ends = [(x // BLOCK, y // BLOCK, int(self.labels[y, x])) for x, y in (a, b)]
        if ends[0] == ends[1] or any(
            region >= self.counts[get_block_row(self.levels, 0, x, y), 2] for x, y, region in ends
        ):
            return ends[0] == ends[1]
        for level in range(len(self.levels) - 1):
            ends = [
                (x // 2, y // 2, int(self.regions[get_region_row(self.levels, level, x, y) + region, PARENT]))
                for x, y, region in ends
            ]
            if ends[0] == ends[1]:
                return True
            if any(region >= self.counts[get_block_row(self.levels, level + 1, x, y), 2] for x, y, region in ends):
                break
        return False


@unmanaged
def get_block_row(levels: IntArray, level: int, x: int, y: int) -> int:
    return levels[level, FIRST_BLOCK] + y * levels[level, COLUMNS] + x


@unmanaged
def get_region_row(levels: IntArray, level: int, x: int, y: int) -> int:
    return levels[level, FIRST_REGION] + (y * levels[level, COLUMNS] + x) * (2 * BLOCK << level)


@unmanaged
def get_portal_row(levels: IntArray, level: int, x: int, y: int, side: int) -> int:
    return levels[level, FIRST_PORTAL] + ((y * levels[level, COLUMNS] + x) * 2 + side) * (BLOCK // 2 << level)


@kernel
def _label_cells(hierarchy: RegionHierarchy, x0: int, y0: int, x1: int, y1: int) -> None:
    """Regions that reach a side are numbered from 0 and counted; enclosed ones are numbered down from the top."""
    blocked, labels, levels, counts, regions, _ = hierarchy
    for y in range(y0 * BLOCK, min((y1 + 1) * BLOCK, blocked.shape[0])):
        for x in range(x0 * BLOCK, min((x1 + 1) * BLOCK, blocked.shape[1])):
            labels[y, x] = SOLID if blocked[y, x] else UNVISITED
    found = np.empty(BLOCK * BLOCK, np.int64)
    for by in range(y0, y1 + 1):
        for bx in range(x0, x1 + 1):
            left, top, count, enclosed = bx * BLOCK, by * BLOCK, 0, UNVISITED
            for seed in range(BLOCK * BLOCK):
                if labels[top + seed // BLOCK, left + seed % BLOCK] != UNVISITED:
                    continue
                labels[top + seed // BLOCK, left + seed % BLOCK], found[0] = count, seed
                done, area, sides = 0, 1, 0
                while done < area:
                    y, x = divmod(found[done], BLOCK)
                    done += 1
                    for nx, ny, bit in ((x - 1, y, 1), (x + 1, y, 2), (x, y - 1, 4), (x, y + 1, 8)):
                        if not (0 <= nx < BLOCK and 0 <= ny < BLOCK):
                            sides |= bit
                        elif labels[top + ny, left + nx] == UNVISITED:
                            labels[top + ny, left + nx], found[area] = count, ny * BLOCK + nx
                            area += 1
                if sides:
                    row, scale = get_region_row(levels, 0, bx, by) + count, UNIT // BLOCK**2
                    regions[row, SIDES], regions[row, AREA] = sides, area * scale
                    count += 1
                else:
                    enclosed -= 1
                    for index in range(area):
                        labels[top + found[index] // BLOCK, left + found[index] % BLOCK] = enclosed
            counts[get_block_row(levels, 0, bx, by), 2] = count


@kernel
def _find_portals(hierarchy: RegionHierarchy, x0: int, y0: int, x1: int, y1: int) -> None:
    """At level 0, a portal is a run of cells that are free on both sides."""
    _, labels, levels, counts, _, portals = hierarchy
    for by in range(y0, y1 + 1):
        for bx in range(x0, x1 + 1):
            for side in range(2):
                first, count, width = get_portal_row(levels, 0, bx, by, side), 0, 0
                inside = bx + 1 - side < levels[0, COLUMNS] and by + side < levels[0, ROWS]
                for along in range(BLOCK if inside else 0):
                    x = bx * BLOCK + (BLOCK - 1 if side == EAST else along)
                    y = by * BLOCK + (along if side == EAST else BLOCK - 1)
                    near, far = labels[y, x], labels[y + side, x + 1 - side]
                    width = 0 if near == SOLID or far == SOLID else width + 1
                    if width:
                        count += width == 1
                        row = first + count - 1
                        portals[row, NEAR], portals[row, FAR] = near, far
                        portals[row, WIDTH], portals[row, MIDDLE] = width, 2 * along + 2 - width
                counts[get_block_row(levels, 0, bx, by), side] = count


@unmanaged
def _find_root(parents: IntArray, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@kernel
def _merge_regions(hierarchy: RegionHierarchy, level: int, x0: int, y0: int, x1: int, y1: int) -> None:
    """Merge the regions of each block's four children by union-find over their portals."""
    _, _, levels, counts, regions, portals = hierarchy
    below, capacity = level - 1, BLOCK << level  # each child has `capacity` rows
    parents, number = np.empty(4 * capacity, np.int64), np.empty(4 * capacity, np.int64)
    members, rows, totals = (
        np.empty(4 * capacity, np.int64),
        np.empty(4 * capacity, np.int64),
        np.empty((4 * capacity, 2), np.int64),
    )
    for by in range(y0, y1 + 1):
        for bx in range(x0, x1 + 1):
            used = 0
            for child in range(3, -1, -1):  # backwards, so that the children east and south of each are ready
                x, y = 2 * bx + child % 2, 2 * by + child // 2
                if x >= levels[below, COLUMNS] or y >= levels[below, ROWS]:
                    continue
                for region in range(counts[get_block_row(levels, below, x, y), 2]):
                    member = child * capacity + region
                    members[used], rows[used] = member, get_region_row(levels, below, x, y) + region
                    parents[member], number[member] = member, -1
                    totals[member, 0] = totals[member, 1] = 0
                    used += 1
                for side in range(2):
                    first = get_portal_row(levels, below, x, y, side)
                    for row in range(first, first + counts[get_block_row(levels, below, x, y), side]):
                        if not child >> side & 1:
                            near, far = (
                                child * capacity + portals[row, NEAR],
                                (child + 1 + side) * capacity + portals[row, FAR],
                            )
                            parents[_find_root(parents, near)] = _find_root(parents, far)
            for index in range(used):
                child, root = members[index] // capacity, _find_root(parents, members[index])
                totals[root, 0] |= regions[rows[index], SIDES] & (1 << child % 2 | 4 << child // 2)
                totals[root, 1] += regions[rows[index], AREA]
            count, enclosed = 0, ENCLOSED
            for index in range(used):
                root = _find_root(parents, members[index])
                if number[root] < 0 and totals[root, 0]:
                    number[root], row = count, get_region_row(levels, level, bx, by) + count
                    regions[row, SIDES], regions[row, AREA] = totals[root, 0], totals[root, 1] // 4
                    count += 1
                elif number[root] < 0:
                    number[root], enclosed = enclosed, enclosed - 1
                regions[rows[index], PARENT] = number[root]
            counts[get_block_row(levels, level, bx, by), 2] = count


@kernel
def _merge_portals(hierarchy: RegionHierarchy, level: int, x0: int, y0: int, x1: int, y1: int) -> None:
    """Merge portals that join the same two regions, and sort them by descending region area."""
    _, _, levels, counts, regions, portals = hierarchy
    below, half = level - 1, BLOCK << level - 1
    joined = np.empty((half, 5), np.int64)  # a door, with its middle weighted by its width, and then its rank
    for by in range(y0, y1 + 1):
        for bx in range(x0, x1 + 1):
            for side in range(2):
                count = 0
                for part in range(2):
                    x, y = 2 * bx + (1 if side == EAST else part), 2 * by + (part if side == EAST else 1)
                    if x >= levels[below, COLUMNS] or y >= levels[below, ROWS]:
                        continue
                    first = get_portal_row(levels, below, x, y, side)
                    for row in range(first, first + counts[get_block_row(levels, below, x, y), side]):
                        near = regions[get_region_row(levels, below, x, y) + portals[row, NEAR], PARENT]
                        far = regions[get_region_row(levels, below, x + 1 - side, y + side) + portals[row, FAR], PARENT]
                        same = 0
                        while same < count and (joined[same, NEAR] != near or joined[same, FAR] != far):
                            same += 1
                        if same == count:
                            joined[same, NEAR], joined[same, FAR] = near, far
                            joined[same, WIDTH] = joined[same, MIDDLE] = 0
                            joined[same, 4] = min(
                                regions[get_region_row(levels, level, bx, by) + near, AREA],
                                regions[get_region_row(levels, level, bx + 1 - side, by + side) + far, AREA],
                            )
                            count += 1
                        joined[same, WIDTH] += portals[row, WIDTH]
                        joined[same, MIDDLE] += portals[row, WIDTH] * (portals[row, MIDDLE] + 2 * half * part)
                for index in range(count):
                    row = get_portal_row(levels, level, bx, by, side)
                    for other in range(count):
                        row += (joined[other, 4], index) > (joined[index, 4], other)
                    for column in range(4):
                        portals[row, column] = joined[index, column] // (
                            joined[index, WIDTH] if column == MIDDLE else 1
                        )
                counts[get_block_row(levels, level, bx, by), side] = count
