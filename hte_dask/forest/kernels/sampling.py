"""The random choices of a tree: its rows, and each node's candidate columns."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import kernel, signed
from hte_dask.forest.kernels.records import BAGGED, MIRRORED, TREATMENT, Half, Scratch, Training, TreePlan
from hte_dask.forest.kernels.vectors import load, short_loop, store

UNDRAWN, FILLING, SPLITTING = 0, 1, 2
_FEW_CODES = 40


@kernel
def random_bits(key: np.uint64, number: int) -> np.uint64:
    """The `number`-th output of the SplitMix64 stream `key`, which can key a further stream."""
    bits = key + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _scaled(bits: np.uint64, limit: int | np.uint64) -> np.uint64:
    """A whole number below `limit`, from 32 random bits."""
    return (np.uint64(np.uint32(bits)) * np.uint64(limit)) >> np.uint64(32)


@kernel
def _shuffle(items: Ints, start: int, stop: int, end: int, key: np.uint64) -> None:
    """Fill `items[start:stop]` at random from `items[start:end]`."""
    for i in range(start, stop):
        short_loop()
        here = np.uint64(i)
        other = here + _scaled(random_bits(key, i), end - i)
        items[here], items[other] = items[other], items[here]


@kernel
def tree_key(plan: TreePlan, tree: int) -> np.uint64:
    """The random stream of one tree, which depends on no other tree."""
    return random_bits(plan.seed, 2 * tree)


@kernel
def fill_with_bits(key: np.uint64, draws: Ints) -> None:
    for i in range(len(draws)):
        draws[i] = random_bits(key, i)


@kernel
def _draw_bag(plan: TreePlan, bag: int, draws: Ints, in_bag: Ints) -> np.uint64:
    """Mark the half-sample that the bag's trees share, and say how large it is."""
    fill_with_bits(random_bits(plan.seed, 2 * bag + 1), draws)
    bits = draws.view(np.uint32)
    places = size = np.uint64(max(plan.n_units // 2, plan.n_drawn))
    for unit in range(plan.n_units):
        in_bag[unit] = drawn = np.uint64(_scaled(bits[unit], plan.n_units - unit) < places)
        places -= drawn
    return size


@kernel
def _draw_units(plan: TreePlan, tree: int, scratch: Scratch) -> None:
    """Give each unit in turn its role, with the chance (places left) / (units left), and list it."""
    role, bits, bagged = scratch.role, scratch.draws.view(np.uint32), plan.pairing == BAGGED
    splitting, filling = scratch.splitting.order[0], scratch.filling.order[0]
    units_left = np.uint64(plan.n_units)
    if bagged:
        units_left = _draw_bag(plan, tree // 2, scratch.draws, role)
    fill_with_bits(random_bits(tree_key(plan, tree), 0), scratch.draws)
    places, splitting_places = np.uint64(plan.n_drawn), np.uint64(plan.n_splitting)
    for unit in range(plan.n_units):
        eligible = np.uint64(role[unit]) if bagged else np.uint64(1)
        ticket = _scaled(bits[unit], units_left) | (eligible - np.uint64(1))
        drawn, splits = np.uint64(ticket < places), np.uint64(ticket < splitting_places)
        role[unit] = drawn + splits
        # The lists fill from the end. A unit that is not drawn is overwritten, or lands in the spare slot 0.
        splitting[splitting_places] = filling[places - splitting_places] = unit
        units_left -= eligible
        places -= drawn
        splitting_places -= splits


@kernel
def role_of(training: Training, role: Ints, row: int) -> int:
    """A row's role, which is its cluster's if there are clusters."""
    return role[training.cluster[row]] if len(training.cluster) else role[row]


@kernel
def _merge_rows(training: Training, n_rows: int, sample: Half, tally: Floats) -> int:
    """Replace the listed rows by their cells, note those cells' values, and count them."""
    listed, n_cells = sample.order[0][1:], 0
    for i in range(n_rows):
        cell = training.cell[listed[i]]
        tally[cell, 0] += 1
        tally[cell, 1] += training.y[listed[i]]
    for cell in range(len(tally)):
        listed[n_cells] = cell
        n_cells += tally[cell, 0] > 0
    for i in range(n_cells):
        counted, values = tally[listed[i]], sample.values[i]
        values[0], values[1], values[2] = counted[1] / counted[0], training.w[listed[i]], counted[0]
        counted[0] = counted[1] = 0
    return n_cells


@kernel
def _copy_cells(training: Training, n_rows: int, sample: Half, tally: Floats) -> int:
    """Fill the sample from the rows that its order lists, and count its cells."""
    listed, n_columns, n_cells = sample.order[0][1:], training.codes.shape[1], n_rows
    if len(training.cell):
        n_cells = _merge_rows(training, n_rows, sample, tally)
    else:
        for i in range(n_rows):
            short_loop()
            row, values = listed[i], sample.values[i]
            values[0], values[1], values[2] = training.y[row], training.w[row], 1
    # The last 32 columns spill into the next cell's first, so they are copied before those.
    for column in range((n_columns - 1) // 32 * 32, -1, -32):
        for i in range(n_cells):
            store(sample.codes, i * n_columns + column, load(training.codes, listed[i] * n_columns + column, 32))
    return n_cells


@kernel
def _list_rows(training: Training, role: Ints, wanted: int, sample: Half) -> int:
    listed, n_rows = sample.order[0][1:], np.uint64(0)
    for row in range(len(training.y)):
        listed[n_rows] = row
        n_rows += np.uint64(role_of(training, role, row) == wanted)
    return signed(n_rows)


@kernel
def _fill_samples(training: Training, plan: TreePlan, tree: int, scratch: Scratch) -> None:
    _draw_units(plan, tree, scratch)
    n_splitting, n_filling = plan.n_splitting, plan.n_drawn - plan.n_splitting
    if len(training.cluster) or plan.target == TREATMENT:
        filling_role = SPLITTING if plan.target == TREATMENT else FILLING  # splits that never saw the outcome
        n_splitting = _list_rows(training, scratch.role, SPLITTING, scratch.splitting)
        n_filling = _list_rows(training, scratch.role, filling_role, scratch.filling)
    scratch.held[0] = tree
    scratch.held[1] = _copy_cells(training, n_splitting, scratch.splitting, scratch.tally)
    scratch.held[2] = _copy_cells(training, n_filling, scratch.filling, scratch.tally)


@kernel
def draw_samples(training: Training, plan: TreePlan, tree: int, scratch: Scratch) -> tuple[Half, int, Half, int]:
    """The tree's splitting sample and its filling sample, each with its number of cells."""
    swapped = plan.pairing == MIRRORED and tree % 2 == 1 and plan.n_splitting > 0
    if scratch.held[0] != tree - swapped:
        _fill_samples(training, plan, tree - swapped, scratch)
    first, n_first, second, n_second = scratch.splitting, scratch.held[1], scratch.filling, scratch.held[2]
    for i in range(max(n_first, n_second)):
        first.order[0, i] = second.order[0, i] = i
    return (second, n_second, first, n_first) if swapped else (first, n_first, second, n_second)


@kernel
def draw_candidates(training: Training, plan: TreePlan, scratch: Scratch, key: np.uint64) -> tuple[int, int]:
    """List a node's columns in `scratch.candidates[0]`; say where the binary ones start, and where they end.

    The others are searched four at a time, at the cost of the one with most codes, so those with many go
    first. Otherwise the order is random, since it settles ties.
    """
    covariates = scratch.covariates
    many, few, binary = scratch.candidates[0], scratch.candidates[1], scratch.candidates[2]
    n_covariates = plan.n_favoured + signed(plan.candidate_counts[_scaled(key, len(plan.candidate_counts))])
    _shuffle(covariates, 0, plan.n_favoured, plan.n_favoured, key)
    _shuffle(covariates, plan.n_favoured, n_covariates, len(covariates), key)
    n_many = n_few = n_binary = np.uint64(0)
    for i in range(n_covariates):
        for column in range(training.first_column[covariates[i]], training.first_column[covariates[i] + 1]):
            short_loop()
            many[n_many] = few[n_few] = binary[n_binary] = column
            n_codes = training.n_codes[column]
            n_many += np.uint64(n_codes > _FEW_CODES)
            n_few += np.uint64((n_codes > 2) & (n_codes <= _FEW_CODES))
            n_binary += np.uint64(n_codes == 2)
    n_ordered = _append(many, signed(n_many), few, signed(n_few))
    return n_ordered, _append(many, n_ordered, binary, signed(n_binary))


@kernel
def _append(items: Ints, n_items: int, more: Ints, n_more: int) -> int:
    for i in range(0, max(n_more, 1), 16):
        short_loop()
        store(items, n_items + i, load(more, i, 16))
    return n_items + n_more
