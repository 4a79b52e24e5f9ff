"""Fits small workflows with the installed NVTabular release, and records what its own `transform` gives.

    python fitting.py fixtures/RELEASE.tar.xz [RECIPE ...]

It runs on Python 3.8 and up, without hps-migrate. A recipe that the release lacks or fails on is left out.
"""

import json
import logging
import os
import struct
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import dask
import numpy as np
import nvtabular as nvt
import pandas as pd
import pyarrow as pa
from nvtabular import ops

RELEASE = tuple(map(int, nvt.__version__.split(".")[:2]))
CONTS = ["I1", "I2", "I3"]
CITIES = ["Quito", "Zürich", "", "paris", "Paris", "東京", "a\0", "a", "New York City, New York, the United States"]
RECIPES = {}


def data(rows, seed, unseen):
    rng = np.random.default_rng(seed)

    def skewed(values, count=rows):
        weights = np.arange(len(values), 0, -1.0) ** 2
        return np.array(values)[rng.choice(len(values), count, p=weights / weights.sum())]

    def with_nulls(values):
        return pd.Series(values).where(rng.random(rows) > 0.15, None if values.dtype == object else np.nan)

    def lists(values):
        return [skewed(values, rng.integers(0 if row else 2, 4)).tolist() for row in range(rows)]

    cities = np.array(["Perth"] * unseen + CITIES, object)
    frame = pd.DataFrame(
        {
            "C1": skewed([-(2**31)] * unseen + [7, -5, 2**31 - 1, 0, 12, 99, 41]).astype(np.int32),
            "C2": skewed([5] * unseen + [1, 2, 3, 4]),
            "C3": with_nulls(skewed([2.5] * unseen + [10.0, 0.0, 2.0, 30.0, 44.0])),
            "user": skewed([1] * unseen + [2, 3, 4, 5, 6]) + 2**53,
            "city": with_nulls(cities[skewed(range(len(cities)))]),
            "home": cities[skewed(range(len(cities) - 2))],
            "I1": rng.integers(-3, 200, rows).astype(np.int32),
            "I2": with_nulls(rng.gamma(2, 9, rows).astype(np.float32)).astype(np.float32),
            "I3": with_nulls(rng.normal(5, 30, rows).round(2)),
            "time": rng.integers(0, 1000, rows) + 2**60,
            "same": rng.choice([3.0, 0.0, 4.0], rows) if unseen else np.full(rows, 3.0),
            "flag": rng.random(rows) > 0.3,
            "tags": lists([77] * unseen + [11, 12, 13, 14]),
            "genres": lists(["Noir"] * unseen + ["Drama", "Comédie", "Sci-Fi"]),
            "vector": [rng.gamma(2, 2, 2).tolist() for _ in range(rows)],
            "label": rng.integers(0, 2, rows).astype(np.float32),
        }
    )
    # On a CPU, these releases can't add the null's row to integers.
    if RELEASE < (0, 7):
        frame = frame.assign(user=frame["user"] - 2**53).astype(dict.fromkeys(["C1", "C2", "user"], float))
    if RELEASE < (0, 8):
        frame["tags"] = [[float(tag) for tag in tags] for tags in frame["tags"]]
    return frame


def recipe(cats, conts=(), since=(0, 0), before=(99, 0), result="compiled", says=""):
    def register(function):
        if since <= RELEASE < before:
            RECIPES[function.__name__] = function, {"cats": cats, "conts": list(conts), "result": result, "says": says}
        return function

    return register


def dense():
    return CONTS >> ops.FillMissing() >> ops.Clip(min_value=0) >> ops.Normalize()


@recipe(["C1", "C2", "C3"], CONTS)
def criteo():
    label = ["label"] >> ops.LambdaOp(lambda column: column * 2)
    return (["C1", "C2", "C3"] >> ops.Categorify(max_size=100)) + dense() + label


@recipe(["city", "home", "user"])
def strings_and_large_ids():
    return ["city", "home", "user"] >> ops.Categorify()


@recipe(["C1", "C3", "city", "home"])
def thresholds():
    limited = ["C3", "city"] >> ops.Categorify(max_size={"C3": 4, "city": 6})
    return limited + (["C1", "home"] >> ops.Categorify(freq_threshold={"C1": 25, "home": 30}, dtype=np.int32))


@recipe(["C1", "C3", "city"], since=(0, 7), before=(23, 6))
def start_index():
    return ["C1", "C3", "city"] >> ops.Categorify(start_index=2, na_sentinel=5, freq_threshold=15)


@recipe(["city", "home", "C1", "C2", "C3"])
def joint():
    return [("city", "home"), ("C1", "C2"), "C3"] >> ops.Categorify()


@recipe(["C1_C2", "C3_city", "I1_home_same", "user"])
def combo():
    crossed = [("C1", "C2"), ("C3", "city"), ("I1", "home", "same")] >> ops.Categorify(encode_type="combo")
    return crossed + (["user"] >> ops.Categorify())


def both_branches(cross_first):
    cross, cats = [("C1", "C2")] >> ops.Categorify(encode_type="combo"), ["C1"] >> ops.Categorify()
    return cross + cats if cross_first else cats + cross


@recipe(["C1_C2", "C1"], result="refused" if (23, 4) <= RELEASE < (23, 8) else "compiled", says="raw column")
def cross_then_cats():
    return both_branches(True)


@recipe(["C1_C2", "C1"], result="refused" if RELEASE >= (23, 8) else "compiled", says="raw column")
def cats_then_cross():
    return both_branches(False)


@recipe(["C2", "tags", "genres"], ["I1"])
def lists():
    return (["C2", "tags", "genres"] >> ops.Categorify()) + ["I1"]


@recipe(["tags", "genres"], ["vector", "I1"], since=(0, 7))
def sliced_and_dense_lists():
    sliced = (["tags"] >> ops.Categorify() >> ops.ListSlice(-2)) + (
        ["genres"] >> ops.Categorify() >> ops.ListSlice(1, 3)
    )
    return sliced + (["vector"] >> ops.LogOp()) + (["I1"] >> ops.Normalize())


@recipe(["C2", "I2_filled"], ["I1", "I2", "I3", "I3_filled", "same"])
def medians_and_logs():
    filled = ["I2", "I3"] >> ops.FillMedian(add_binary_cols=True)
    logs = filled["I2", "I3"] >> ops.Clip(min_value=0.1, max_value=40.7) >> ops.LogOp() >> ops.Normalize()
    rest = ["I1", "same"] >> ops.Normalize() >> ops.Clip(max_value=0.3)
    return (["C2"] >> ops.Categorify()) + logs + filled["I2_filled", "I3_filled"] + rest


@recipe(["C2"], ["I1", "I2", "I3", "same"])
def min_max():
    return (["C2"] >> ops.Categorify()) + ([*CONTS, "same"] >> ops.FillMissing(0.1) >> ops.NormalizeMinMax())


@recipe(["I2", "I2_c"], ["I2_f"])
def constants_that_float32_lacks():
    filled, clipped = ["I2"] >> ops.FillMissing(0.1), ["I2"] >> ops.Clip(min_value=9.1) >> ops.Rename(postfix="_c")
    return (filled + clipped >> ops.Categorify(max_size=9)) + (filled >> ops.Rename(postfix="_f") >> ops.Normalize())


@recipe(["C2"], ["time", "I2"])
def min_max_of_large_integers():
    return (["C2"] >> ops.Categorify()) + (["time"] >> ops.NormalizeMinMax()) + (["I2"] >> ops.NormalizeMinMax())


@recipe(["C2"], CONTS, since=(1, 3))
def out_dtype():
    return (["C2"] >> ops.Categorify()) + (CONTS >> ops.Normalize(out_dtype=np.float32) >> ops.NormalizeMinMax())


@recipe(["C2"], ["I1"])
def fractional_clip():
    return (["C2"] >> ops.Categorify()) + (["I1"] >> ops.Clip(min_value=0.5, max_value=100))


@recipe(["I1_b", "b_I2", "b_I3", "town"], ["I1"])
def buckets_and_names():
    first = ["I1"] >> ops.Bucketize([0, 10, 50]) >> ops.Rename(postfix="_b")
    others = ["I3", "I2"] >> ops.Bucketize({"I2": [0.1, 9.3, 20.0], "I3": [50, 0]}) >> ops.Rename(f=lambda n: "b_" + n)
    town = ["city"] >> ops.FillMissing("none") >> ops.Rename(name="town") >> ops.Categorify()
    return (
        first
        + (others >> ops.Categorify() if RELEASE >= (0, 7) else others)
        + town
        + (["I1"] >> ops.Clip(min_value=0) >> ops.LogOp())
    )


@recipe(["C2"], ["I1", "I3"], before=(0, 7))
def subtraction():
    """Later releases fail on it."""
    return (["C2"] >> ops.Categorify()) + (dense() - ["I2"])


@recipe(["C2"], ["I1", "I3"])
def subtraction_of_a_branch():
    return (["C2"] >> ops.Categorify()) + (dense() - (["I2"] >> ops.FillMissing()))


@recipe(["C2", "kind", "shelf", "grade"], ["year", "weight", "I1"])
def join():
    table = {"key": [4.0, 1, 2, 9], "kind": ["é", "b", None, "c"], "year": np.float32([1999, 2001, np.nan, 5])}
    table.update(shelf=[8.0, 6, 8, 7], weight=[1.5, 2.25, 0.1, 4], grade=list("abcd"))
    joined = ["C2", "I1"] >> ops.JoinExternal(pd.DataFrame(table), on=["C2"], on_ext=["key"])
    cats = joined["C2", "kind", "shelf", "grade"] >> ops.Categorify()
    return cats + (joined["year", "weight", "I1"] >> ops.FillMissing(-1) >> ops.Normalize())


@recipe(["C2", "topics"], ["score"])
def join_of_lists_on_two_keys():
    pairs = [(number, flag) for number in range(1, 6) for flag in (False, True)]
    table = pd.DataFrame(pairs, columns=["C2", "flag"])
    table["topics"] = [["a", "bé", "c"][row % 2 : 2 + row % 3] for row in range(len(pairs))]
    table["score"] = np.arange(len(pairs)) / 7
    joined = ["C2", "flag"] >> ops.JoinExternal(table, on=["C2", "flag"])
    return (joined["C2", "topics"] >> ops.Categorify()) + joined["score"]


@recipe(["shelf", "C2"], ["stock"])
def join_of_a_file_of_integers():
    table = {"C2": [1, 2, 2, 3], "shelf": [8, 6, 6, 8], "stock": np.int32([1, 5, 5, 9]), "note": list("abcd")}
    pd.DataFrame(table).to_parquet("table.parquet")
    chosen = {"columns_ext": ["C2", "shelf", "stock"], "drop_duplicates_ext": True}
    joined = ["C2"] >> ops.JoinExternal(nvt.Dataset("table.parquet", cpu=True), on=["C2"], **chosen)
    return (joined["shelf", "C2"] >> ops.Categorify()) + (joined["stock"] >> ops.FillMedian() >> ops.NormalizeMinMax())


def join_with_an_arrow_cache(key_type):
    """On a GPU, the operator caches its table as Arrow's, and that is all of it that can be read without cuDF."""
    table = pa.table(
        {
            "C2": pa.array([9, 5, 4, 3, 2, 1], key_type),
            "topics": [["z"], ["a"], ["bé", "a"], [], ["c"], ["a", "c"]],
            "kind": ["z", "é", None, "b", "b", "c"],
            "year": pa.array([0, 1999, None, 2001, 5, 7], "float32"),
        }
    )
    table.to_pandas().to_parquet("table.parquet")
    operator = ops.JoinExternal(nvt.Dataset("table.parquet", cpu=True), on=["C2"])
    operator._ext_cache = pa.concat_tables([table.slice(1, 2), table.slice(3)])
    return ["C2"] >> operator


@recipe(["C2", "topics", "kind"], ["year"], since=(0, 7))
def join_as_on_a_gpu():
    joined = join_with_an_arrow_cache("int64")
    return (joined["C2", "topics", "kind"] >> ops.Categorify()) + (joined["year"] >> ops.FillMissing(-1))


@recipe(["C2"], since=(0, 7), result="refused", says="another type in its table")
def cudf_hash_of_a_joined_key():
    return join_with_an_arrow_cache("int32")["C2"] >> ops.HashBucket(5)


@recipe(
    ["C2"], ["I1"], since=(0, 7), result="compiled" if RELEASE >= (23, 8) else "refused", says="trained on raw values"
)
def raw_branch_then_cats():
    return (["C2", "I1"] >> ops.FillMissing()) + (["C2"] >> ops.Categorify())


@recipe(["C1", "C1_clipped"], since=(0, 7), result="refused", says="into one file")
def one_name_in_two_folders():
    """Both have equally many ids."""
    clipped = ["C1"] >> ops.Clip(max_value=100) >> ops.Categorify(out_path="second") >> ops.Rename(postfix="_clipped")
    return (["C1"] >> ops.Categorify(out_path="first")) + clipped


@recipe(["C1", "C2"], ["I1", "I3"], since=(1, 3))
def chosen_by_tags():
    return (nvt.ColumnSelector(tags=["key"]) >> ops.Categorify()) + (["I1", "I3"] >> ops.FillMedian())


@recipe(["C2"], ["count"])
def join_of_pandas_types():
    table = {"C2": [1, 2, 3], "count": pd.array([4, None, 6], "Int64")}
    joined = ["C2"] >> ops.JoinExternal(pd.DataFrame(table), on="C2")
    return (joined["C2"] >> ops.Categorify()) + (joined["count"] >> ops.FillMissing())


@recipe(["C1", "C2", "city"], since=(23, 6))
def single_table():
    return ["C1", "C2", "city"] >> ops.Categorify(single_table=True, out_path="fitted")


@recipe(["C1", "home"], since=(23, 6))
def split_files():
    return ["C1", "home"] >> ops.Categorify(split_out=2)


@recipe(["C2", "home"], since=(0, 7))
def given_vocabulary():
    return ["C2", "home"] >> ops.Categorify(out_path="fitted", vocabs={"home": pd.Series(["paris", "Oslo", "Quito"])})


@recipe(["C2", "C1"], ["I3", "I1"], since=(0, 11))
def tagged():
    conts = ["I3", "I1"] >> ops.AddMetadata(tags=["continuous"]) >> ops.FillMissing() >> ops.Normalize()
    return (["C2", "C1"] >> ops.Categorify() >> ops.AddMetadata(tags=["item"])) + conts


@recipe(["C1", "home", "user", "I3", "C2_X_flag"], since=(0, 7))
def cudf_hash_bucket():
    cross = ["C2", "flag"] >> ops.HashedCross(17)
    return (["C1", "home"] >> ops.HashBucket(13)) + (["user", "I3"] >> ops.HashBucket({"user": 7, "I3": 11})) + cross


@recipe(["C1", "C3", "city", "C2_home", "user"])
def cudf_categorify():
    rare = ["C1", "city"] >> ops.Categorify(num_buckets={"C1": 5, "city": 3}, freq_threshold=20)
    cross = [("C2", "home")] >> ops.Categorify(encode_type="combo", num_buckets=6, freq_threshold=10)
    return (
        rare
        + (["C3"] >> ops.Categorify(num_buckets=9))
        + cross
        + (["user"] >> ops.Categorify(num_buckets=3, max_size=7))
    )


@recipe(["C1"])
def cudf_rare_values():
    return ["C1"] >> ops.Categorify(num_buckets=5, freq_threshold=20)


@recipe(["C2", "C3"], CONTS, result="fallback", says="LambdaOp runs Python code (for I1)")
def feature_lambda():
    halved = ["I1"] >> ops.LambdaOp(lambda column: column / 2)
    label = ["label"] >> ops.LambdaOp(lambda column: column * 2)
    return (["C2", "C3"] >> ops.Categorify()) + halved + (["I2", "I3"] >> ops.FillMissing()) + label


@recipe(["C2", "tags"], ["TE_C2_label"], result="fallback", says="TargetEncoding")
def target_encoding():
    return (["C2", "tags"] >> ops.Categorify()) + (["C2"] >> ops.TargetEncoding("label", kfold=1))


@recipe(["I1"], result="fallback", says="Bucketize has a function")
def boundaries_function():
    return ["I1"] >> ops.Bucketize(lambda name: [1, 2]) >> ops.Categorify()


@recipe(["C2", "shelf"], result="fallback", says="inner join")
def inner_join():
    return (
        ["C2"] >> ops.JoinExternal(pd.DataFrame({"C2": [1], "shelf": [3]}), on=["C2"], how="inner") >> ops.Categorify()
    )


@recipe(["C2", "shelf"], result="fallback", says="more than once")
def repeated_keys():
    return ["C2"] >> ops.JoinExternal(pd.DataFrame({"C2": [1, 1], "shelf": [3.0, 4]}), on=["C2"]) >> ops.Categorify()


@recipe(["C2"])
def search_sorted():
    """A fit on a CPU turns it off."""
    return ["C2"] >> ops.Categorify(search_sorted=True)


@recipe(["C2"], ["I1"], result="fallback", says="the custom operator Normalize")
def custom_operator():
    class Normalize(ops.Normalize):
        pass

    return (["C2"] >> ops.Categorify()) + (["I1"] >> Normalize())


@recipe(["C2"], since=(23, 8), result="fallback", says="the custom operator Doubled")
def custom_operator_beside():
    """Only running it tells whether it passes C2 on, in place of the ids."""

    class Doubled(ops.Operator):
        def transform(self, selector, frame):
            return pd.DataFrame({"twice": frame["C2"] * 2})

        def column_mapping(self, selector):
            return {"twice": ["C2"]}

    return (["C2"] >> ops.Categorify()) + (["C2"] >> Doubled())


@recipe(["C2", "home"], result="refused", says="pandas' hash")
def pandas_hash():
    return (["C2"] >> ops.Categorify()) + (["home"] >> ops.HashBucket(5))


@recipe(["C1"], ["I1"], result="refused", says="would hash C1 differently")
def cudf_hash_and_lambda():
    return (["C1"] >> ops.HashBucket(5)) + (["I1"] >> ops.LambdaOp(lambda column: column / 2))


def murmur3(data):
    def rotated(word, bits):
        return (word << bits | (word & 0xFFFFFFFF) >> 32 - bits) & 0xFFFFFFFF

    state = 0
    for start in range(0, len(data), 4):
        block = data[start : start + 4]
        state ^= rotated(int.from_bytes(block, "little") * 0xCC9E2D51, 15) * 0x1B873593 & 0xFFFFFFFF
        state = rotated(state, 13) * 5 + 0xE6546B64 & 0xFFFFFFFF if len(block) == 4 else state
    state ^= len(data)
    state = (state ^ state >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    state = (state ^ state >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return state ^ state >> 16


def simulated_cudf_hash(series):
    """As read from cuDF's source. It stands in for a GPU, and is no output of one."""

    def one(value):
        if pd.isna(value):
            return 0xFFFFFFFF
        return murmur3(value.encode() if isinstance(value, str) else struct.pack(series.dtype.char, value + 0))

    hashes = np.array([(one(value) + 0x9E3779B9) % 2**32 for value in series.tolist()], np.uint32)
    return pd.Series((hashes if RELEASE >= (1, 3) else hashes.view(np.int32)).astype(np.int64))


def plain(series):
    cells = [np.asarray(cell).tolist() if isinstance(cell, (list, np.ndarray, np.generic)) else cell for cell in series]
    return [cell if isinstance(cell, list) or not pd.isna(cell) else None for cell in cells]


def dataset(frame):
    made = nvt.Dataset(frame, cpu=True)
    for name in ("C2", "C1") if RELEASE >= (0, 11) else ():
        made.schema.column_schemas[name] = made.schema[name].with_tags(["key"])
    return made


def fit(name):
    build, case = RECIPES[name]
    training = data(200, 0, unseen=False)
    # To 23.05, hashed ids are right only in a partition that holds every known value.
    request = pd.concat([data(40, 1, unseen=True), training], ignore_index=True)
    workflow = nvt.Workflow(build())
    workflow.fit_transform(dataset(training)).to_ddf().compute()
    workflow.save(f"{name}/workflow")
    if name.startswith("cudf"):
        metadata = json.loads(Path(name, "workflow/metadata.json").read_text())
        metadata["versions"]["cudf"] = "22.12.00" if RELEASE >= (1, 3) else "21.08.03"
        del metadata["versions"]["pandas"]
        Path(name, "workflow/metadata.json").write_text(json.dumps(metadata))
    transformed = workflow.transform(dataset(request)).to_ddf().compute()[:40]
    raw = [column for column in request if column in workflow.input_dtypes and column != "label"]
    leaves = {column: request[column].explode().dropna().infer_objects() for column in raw}
    case["types"] = {column: values.dtype.name for column, values in leaves.items()}
    case["request"] = {column: plain(request[column][:40]) for column in raw}
    case["transformed"] = {column: plain(transformed[column]) for column in case["cats"] + case["conts"]}
    Path(name, "case.json").write_text(json.dumps(case))


def main(archive, *names):
    warnings.simplefilter("ignore")
    logging.disable()
    dask.config.set(scheduler="synchronous")
    dispatch = sys.modules.get("merlin.core.dispatch") or sys.modules["nvtabular.dispatch"]
    real_hash = dispatch.hash_object_dispatch
    with tarfile.open(archive, "w:xz") as packed:
        for name in names or RECIPES:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                forget_cached_files()
                dispatch.hash_object_dispatch = simulated_cudf_hash if name.startswith("cudf") else real_hash
                try:
                    fit(name)
                    packed.add(name)
                except Exception as error:
                    print(f"{nvt.__version__} fails on {name}: {error!r} {error.__cause__ or ''}"[:200])


def forget_cached_files():
    """NVTabular keeps category files by their relative path, which is the same for each recipe."""
    (sys.modules.get("merlin.io.worker") or sys.modules["nvtabular.worker"]).clean_worker_cache()


if __name__ == "__main__":
    main(*sys.argv[1:])
