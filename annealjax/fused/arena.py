"""Where a rolled program's own buffers lie. Reusing their memory keeps a step in the cache."""

from collections.abc import Mapping

from annealjax.fused.stages import Repeat, Stage, flattened


def packed(body: list[Stage | Repeat], sizes: Mapping[int, int]) -> dict[int, range]:
    """The bytes of each of these buffers that is used. Two overlap only if their lives do not."""
    # A loop counts as one moment, since its buffers may carry values from turn to turn.
    uses = [
        sorted({view.buffer for stage in flattened([item]) for view in stage.views} & sizes.keys())
        for item in body
    ]
    last_use = {number: moment for moment, numbers in enumerate(uses) for number in numbers}
    places: dict[int, range] = {}
    alive: list[int] = []
    for moment, numbers in enumerate(uses):
        alive = [number for number in alive if last_use[number] >= moment]
        for number in numbers:
            if number not in places:
                places[number] = _first_gap([places[each] for each in alive], sizes[number])
                alive.append(number)
    return places


def _first_gap(taken: list[range], size: int) -> range:
    start = 0
    for place in sorted(taken, key=lambda place: place.start):
        if place.start - start >= size:
            break
        start = place.stop
    return range(start, start + size)
