"""Passes over a matrix: summarise each panel in a task, and merge in a fixed order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Protocol, TypeVar

from chunkpca.core.block import Block, runs
from chunkpca.data import Box
from chunkpca.engine import interrupts, progress, scheduler
from chunkpca.engine.boxes import overlap
from chunkpca.engine.budget import give_back
from chunkpca.engine.graph import Builder, DaskBlocks, Job, Needs
from chunkpca.engine.loading import Buffers, Panel, Pieces, fetch, load
from chunkpca.engine.matrix import Matrix, Region
from chunkpca.engine.scheduler import Workers
from chunkpca.engine.tiling import Tiling, lines_in, pieces, slabs

T = TypeVar("T")
Stage = Callable[[Block], Block]

GRAPH_CHUNKS = 4096
"""The most blocks of a user's Dask array in one graph."""
PIECE_CELLS = 1 << 20
"""Smaller chunks are read together into a slab."""


_BLANK: tuple[int | None, Any] = 0, None


class Page(Protocol):
    """What a checkpoint holds of one pass."""

    def load(self) -> tuple[int | None, Any]:
        """How many leaves are done, or None for all, and their merged summary."""

    def save(self, done: int | None, summary: Any) -> None: ...


Journal = Callable[[Any, Any], Page]
"""Opens the next pass's page, given what is computed and how the matrix is cut for it."""


@dataclass(frozen=True)
class _Work:
    fill: Stage | None
    prepare: Stage | None
    step: Callable[[Block], Any] | None = None
    merge: Callable[[Any, Any], Any] | None = None

    def ready(self, block: Block) -> Block:
        for stage in filter(None, (self.fill, self.prepare)):
            block = stage(block)
        return block


class Passes:
    """Reads a matrix as often as a solver asks, keeping in memory what the tiling allows.

    `fill` is applied to every block as it is read.
    """

    def __init__(
        self,
        matrix: Matrix,
        tiling: Tiling,
        workers: Workers,
        journal: Journal | None = None,
        fill: Stage | None = None,
    ) -> None:
        self.matrix, self.tiling, self.count = matrix, tiling, 0
        self._workers, self._journal, self._fill = workers, journal, fill
        self._chunks, self._light = DaskBlocks(matrix), matrix.for_tasks()
        self._unit = workers.processes * tiling.threads
        grouped = list(slabs(matrix, tiling))
        regions = [region for _, panels in grouped for region in panels]
        self._slabs = [slab for slab, panels in grouped for _ in panels]
        self._starts = list(
            accumulate((lines_in(r, tiling.by_columns) for r in regions), initial=0)
        )
        self._panels = list(map(partial(Panel.of, matrix), regions, self._starts))
        self._held: dict[int, Any] = {}
        self._held_as: Stage | None = None
        self._slab: tuple[Region | None, Pieces] = None, []
        # On a cluster a leaf reads several panels, so that fewer summaries travel.
        own_reads = workers.remote and not (self._chunks.arrays or tiling.slab or tiling.held)
        rounds = max(len(regions) // (16 * self._unit), 1 if journal is None else 4)
        most = -(-len(regions) // (rounds * self._unit)) if own_reads else 1
        self._leaves = [range(run.start, run.stop) for run in runs(len(regions), most)]

    def fold(
        self,
        name: str,
        step: Callable[[Block], T],
        merge: Callable[[T, T], T],
        prepare: Stage | None = None,
        pilot: Callable[[T], None] | None = None,
    ) -> T:
        """Merge ``step(block)`` over all the panels, after `prepare` if that is given.

        `pilot` sees the summary of the first few panels, and may raise to save the rest.
        """
        job = Job(self._light, self.tiling, _Work(self._fill, prepare, step, merge))
        page = self._page(job)
        done, summary = page.load() if page else _BLANK
        total = len(self._leaves)
        if done is not None:
            report = _Counter(name, done, total)
            self._hold(prepare)
            save = (lambda done: page.save(done, summary)) if page else None
            first = self._unit if pilot and done == 0 and total >= 8 * self._unit else 0
            for stretch in self._stretches(done, first, save):
                summary = self._fold(name, job, stretch, summary, report)
                if pilot and stretch.stop == first:
                    pilot(summary)
            if page:
                page.save(None, summary)
                interrupts.exit_if_terminated()
        self.count += self.tiling.reads
        result: T = summary
        return result

    def scan(self, name: str, step: Callable[[T, Block], T], state: T, prepare: Stage) -> T:
        """Thread `state` through the panels, one after another."""
        work = _Work(self._fill, prepare, partial(step, state), _latest)
        page = self._page(Job(self._light, self.tiling, work))
        done, saved = page.load() if page else _BLANK
        self.count += self.tiling.reads
        if done is None:
            result: T = saved
            return result
        self._hold(prepare)
        state, report = saved if done else state, _Counter(name, done, len(self._panels))
        save = (lambda done: page.save(done, state)) if page else None
        for stretch in interrupts.stretches(done, len(self._panels), 1, save):
            for i in stretch:
                job = Job(self._light, self.tiling, replace(work, step=partial(step, state)))
                state = self._merged(name, job, [range(i, i + 1)], None, report)
        if page:
            page.save(None, state)
        return state

    def forget(self, growth: int) -> None:
        """Let go of the panels in memory, which will come back `growth` times as large."""
        self._held, self._held_as = {}, None
        give_back()
        self.tiling = replace(self.tiling, held=self.tiling.held // growth)

    def _page(self, job: Job) -> Page | None:
        layout = self._starts, [leaf.stop for leaf in self._leaves]
        return self._journal and self._journal((job.work, self.tiling.by_columns), layout)

    def _stretches(
        self, done: int, first: int, save: Callable[[int], None] | None
    ) -> Iterator[range]:
        if first:
            yield range(first)
        chunks = max(len(self._chunks.of_region(self._panels[0].region)), 1)
        most = min(interrupts.LONGEST_STRETCH // 2, GRAPH_CHUNKS // chunks)
        yield from interrupts.stretches(first or done, len(self._leaves), self._unit, save, most)

    def _fold(self, name: str, job: Job, stretch: range, summary: Any, report: _Counter) -> Any:
        """One graph for each slab, so that a slab is let go before the next is read."""
        leaves = self._leaves[stretch.start : stretch.stop]
        while leaves:
            slab = self._slabs[leaves[0].start]
            count = sum(self._slabs[leaf.start] is slab for leaf in leaves)
            summary = self._merged(name, job, leaves[:count], summary, report)
            leaves = leaves[count:]
        return summary

    def _merged(
        self, name: str, job: Job, leaves: Sequence[range], summary: Any, report: _Counter
    ) -> Any:
        slab = self._read_slab(self._slabs[leaves[0].start])
        if len(leaves) == 1 and not (self._chunks.arrays or self._workers.remote):
            return self._inline(job, leaves[0].start, slab, summary, report)
        build = Builder(name.split()[0].lower(), job, self._chunks)
        shared = [
            (i, box, build.value(("slab", build.token, j), v)) for j, (i, box, v) in enumerate(slab)
        ]
        last = None if summary is None else build.value(("start", build.token), summary)
        # Local threads could run far ahead of a slow panel, piling up summaries. A gate stops that.
        gated = not (self._workers.remote or self._chunks.arrays)
        fan, ticks = -(-self._unit // 4), []
        gates: list[Any] = []
        for group in (leaves[i : i + fan] for i in range(0, len(leaves), fan)):
            lag = self._unit // fan + 1
            gate = gates[-lag] if gated and len(gates) >= lag else None
            keys = [self._leaf(build, leaf, shared, gate) for leaf in group]
            ticks += keys
            while len(keys) > 1:
                pairs = [keys[i : i + 2] for i in range(0, len(keys), 2)]
                keys = [self._merge(build, *pair) for pair in pairs]
            last = keys[0] if last is None else self._merge(build, last, keys[0])
            if gated:
                gates.append(
                    build.call((f"gate-{build.token}", len(gates)), scheduler.nothing, last)
                )
        return self._run(build, [last], ticks=ticks, tick=report)[0]

    def _inline(self, job: Job, i: int, slab: Pieces, summary: Any, report: _Counter) -> Any:
        """A single panel needs no scheduler."""
        with job.turn():
            if i in self._held:
                own = _step_held(job, self._held[i])
            else:
                own = _step(job, Buffers(), [self._panels[i]], slab)
        report()
        return own if summary is None else _merge(job, summary, own)

    def _leaf(self, build: Builder, leaf: range, slab: Needs, gate: Any) -> Any:
        key = (build.name, leaf.start)
        if leaf.start in self._held:
            held = build.value((f"held-{build.token}", leaf.start), self._held[leaf.start])
            return build.task(key, _step_given, None, [(0, (), held)], gate)
        panels = self._panels[leaf.start : leaf.stop]
        return build.task(key, _step, panels, self._needs(panels[0].region, slab), gate)

    def _needs(self, region: Region, slab: Needs) -> Needs:
        if not slab:
            return self._chunks.of_region(region)
        boxes = {i: self.matrix.fields[i].box(region.samples, part) for i, part in region.parts}
        return [need for need in slab if need[0] in boxes and overlap(need[1], boxes[need[0]])]

    @staticmethod
    def _merge(build: Builder, *keys: Any) -> Any:
        if len(keys) == 1:
            return keys[0]
        return build.call((f"merge-{build.token}", len(build.graph)), _merge, build.job, *keys)

    def _read_slab(self, slab: Region | None) -> Pieces:
        if slab is not self._slab[0]:
            self._slab = None, []
            if slab is not None:
                give_back()
                build = Builder("slab", Job(self._light, self.tiling, None), self._chunks)
                boxes = [
                    (i, box)
                    for i, part in slab.parts
                    for field in [self.matrix.fields[i]]
                    for box in pieces(field, field.box(slab.samples, part), PIECE_CELLS)
                ]
                keys = [
                    build.task((build.name, j), _piece, place, self._chunks.of_box(*place))
                    for j, place in enumerate(boxes)
                ]
                values = self._run(build, keys, gather=False)
                self._slab = slab, [(*b, v) for b, v in zip(boxes, values, strict=True)]
        return self._slab[1]

    def _hold(self, prepare: Stage | None) -> None:
        """Bring the panels that stay in memory to the form that this pass wants."""
        if self._held and prepare is self._held_as:
            return
        if self._held_as is not None:
            self._held = {}
        # A pass over raw values that are in memory anyway gains nothing from a copy.
        if self.tiling.slab or (prepare is None and self.matrix.in_memory and not self._fill):
            return
        raw, self._held, self._held_as = self._held, {}, prepare
        count = sum(stop <= self.tiling.held for stop in self._starts[1:])
        job = Job(self._light, self.tiling, _Work(self._fill, prepare))
        report = _Counter("Preparing" if raw else "Reading", 0, count)
        # Raw panels are given up a few at a time, so that both forms never fill the memory.
        copies = raw and (
            self._workers.remote or not all(map(_changes_in_place(prepare), raw.values()))
        )
        for some in runs(count, self._unit if copies else 16 * self._unit):
            interrupts.exit_if_terminated()
            build = Builder("hold", job, self._chunks)
            keys = []
            for i in range(some.start, some.stop):
                if i in raw:
                    needs: Needs = [(0, (), build.value(("raw", build.token, i), raw.pop(i)))]
                    keys.append(build.task((build.name, i), _prepare, self._workers.remote, needs))
                else:
                    needs = self._chunks.of_region(self._panels[i].region)
                    keys.append(build.task((build.name, i), _keep, self._panels[i], needs))
            values = self._run(build, keys, ticks=keys, tick=report, gather=False)
            self._held |= dict(zip(range(some.start, some.stop), values, strict=True))
            if copies and not self._workers.remote:
                del build
                give_back()

    def _run(self, build: Builder, keys: Sequence[Any], **how: Any) -> list[Any]:
        threads, here = self.tiling.threads, self.matrix.in_memory
        return scheduler.run(build.complete(), keys, threads=threads, here=here, **how)


class _Counter:
    def __init__(self, name: str, done: int, total: int) -> None:
        self._name, self._done, self._total = name, done, total
        if total:
            progress.report(name, done, total)

    def __call__(self) -> None:
        self._done += 1
        progress.report(self._name, self._done, self._total)


def _changes_in_place(prepare: Any) -> Callable[[Block], bool]:
    return lambda block: block.owned and not block.sparse and block.values.dtype == prepare.dtype


def _step(job: Job, buffers: Buffers, panels: Sequence[Panel], pieces: Pieces) -> Any:
    def summary(panel: Panel) -> Any:
        with job.block(buffers, panel, pieces) as block:
            return job.work.step(job.work.ready(block))

    return reduce(job.work.merge, map(summary, panels))


def _step_held(job: Job, block: Block) -> Any:
    return job.work.step(replace(block, owned=False))


def _step_given(job: Job, buffers: Buffers, _: None, pieces: Pieces) -> Any:
    return _step_held(job, pieces[0][2])


def _merge(job: Job, one: Any, other: Any) -> Any:
    with job.turn():
        return job.work.merge(one, other)


def _latest(_: T, state: T) -> T:
    return state


def _keep(job: Job, buffers: Buffers, panel: Panel, pieces: Pieces) -> Any:
    block = job.work.ready(load(job.matrix, panel, pieces))
    if block.owned or block.sparse or job.work.prepare:
        return block
    # A copy frees a Dask block's memory for the next block, and can be prepared in place.
    return replace(block, values=block.values.copy(), owned=True)


def _prepare(job: Job, buffers: Buffers, may_repeat: bool, pieces: Pieces) -> Any:
    block = pieces[0][2]
    return job.work.prepare(replace(block, owned=False) if may_repeat else block)


def _piece(job: Job, buffers: Buffers, place: tuple[int, Box], pieces: Pieces) -> Any:
    given = [(box, values) for _, box, values in pieces]
    values, owned = fetch(job.matrix.fields[place[0]], place[1], given)
    # A view would keep all of its chunk in memory.
    return values if owned or [box for box, _ in given] in ([], [place[1]]) else values.copy()
