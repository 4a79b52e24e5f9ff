"""Counting keys, and dividing a budget."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.tables import key_counts
from migrate.tables.gpu_budget import Footprint, divide
from migrate.tables.key_counts import KeyCounter, Ranking, read_ranked, write_levels
from migrate.tables.table import open_folder
from tests.support.checkpoints import write_table


def counter_of(keys, folder):
    return KeyCounter(open_folder(write_table(folder / "table", keys, np.zeros((len(keys), 1))), 1), folder / "scratch")


def ranking_of(*levels):
    return Ranking(np.array(levels, np.int64).reshape(-1, 2), np.empty((0, 2)))


@pytest.mark.parametrize("part_keys", [7, 1 << 20])
def test_counts_are_exact_in_any_number_of_parts(part_keys, tmp_path, monkeypatch):
    monkeypatch.setattr(key_counts, "PART_KEYS", part_keys)
    rng = np.random.default_rng(0)
    stored = np.array([*rng.integers(-(2**63), 2**63 - 1, 97), -(2**63), 2**63 - 1, 0])
    asked = rng.choice([*stored[10:], 5, 6], (10, 100))
    counter = counter_of([*stored, stored[20]], tmp_path)
    for number, batch in enumerate(asked):
        counter.add(batch, held_out=number == 9)
    write_levels(tmp_path / "counts", ranking := counter.rank(tmp_path / "keys"))

    keys, counts = map(np.concatenate, zip(*read_ranked(tmp_path / "keys", tmp_path / "counts"), strict=True))
    assert sorted(keys) == sorted(set(stored) & set(asked.ravel()))
    assert counts.tolist() == sorted(counts, reverse=True) == [(asked == key).sum() for key in keys]
    assert ranking.held_out_hits(101) == ranking.held_out_lookups == np.isin(asked[9], stored).sum()


def test_memory_follows_neither_the_table_nor_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(key_counts, "PART_KEYS", 1 << 15)
    monkeypatch.setattr("migrate.tables.table._READ_BYTES", 1 << 18)

    def peak(rows):
        counter = counter_of(np.arange(rows) * 7, tmp_path / str(rows))
        tracemalloc.start()
        try:
            for start in range(0, rows, 1 << 15):
                counter.add(np.arange(start, start + (1 << 15)) * 7)
            assert counter.rank(tmp_path / "keys").lookups == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1 << 20) < 1.3 * peak(1 << 17)


def test_small_tables_are_whole_and_the_others_share_the_rest():
    tables = [Footprint(10_000, 64, 400), Footprint(3, 64, 0), Footprint(10_000, 32, 0)]
    assert divide(tables, 400 + 3 * 64 + 12_800) == [100, 3, 200]


def test_requests_decide_between_large_tables():
    tables = [Footprint(10_000, 64, 0), Footprint(3, 64, 0), Footprint(10_000, 64, 0)]
    rankings = [ranking_of((9, 150), (2, 500)), ranking_of(), ranking_of((5, 20), (1, 500))]
    assert divide(tables, 203 * 64, rankings) == [180, 3, 20]


@given(st.lists(st.tuples(st.integers(1, 999), st.integers(1, 99)), min_size=1), st.integers(0, 10**5), st.booleans())
def test_a_budget_is_kept_and_used(sizes, budget, ranked):
    tables = [Footprint(rows, row_bytes, 0) for rows, row_bytes in sizes]
    rankings = [ranking_of((3, -(-table.rows // 2))) for table in tables if ranked]
    taken = divide(tables, budget, rankings)
    assert all(0 <= rows <= table.rows for rows, table in zip(taken, tables, strict=True))
    used = sum(rows * table.row_bytes for rows, table in zip(taken, tables, strict=True))
    assert min(budget - 99 * len(tables), sum(table.vector_bytes for table in tables)) <= used <= budget
