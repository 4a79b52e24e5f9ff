import pytest

from migrate.errors import InputError
from migrate.sources.hugectr.capture import record_script
from tests.sources.hugectr.capture.scripts import SAVE, by_top
from tests.support.environment import shared

LIST_FORM = """
config = start_collection({})
config.embedding_lookup([table("z"), table("y", 4, -1)], ["a", "b"], "emb", ["concat", "average"])
config.shard([["z", "y"], ["z"]], [("mp", {})])
model.add(config)
add(L.Add, "emb emb", "t")
finish("t")
"""
SINGLE = """
config = start_collection({})
config.embedding_lookup(table("z"), "a", "x", "concat")
config.embedding_lookup(table_config=table("z"), bottom_name="b", top_name="y", combiner="sum")
"""


def test_list_form_with_column_shards(record):
    graph = record(LIST_FORM.format("", '["y", ("z", 2)]')).graph
    assert graph["layers"][1] == {
        "type": "EmbeddingCollection",
        "tables": [
            {"name": "z", "embedding_vec_size": 8, "max_vocabulary_size": 10, "column_shards": 2},
            {"name": "y", "embedding_vec_size": 4, "max_vocabulary_size": -1},
        ],
        "lookups": [
            {"bottom": "a", "table": "z", "combiner": "concat"},
            {"bottom": "b", "table": "y", "combiner": "average"},
        ],
        "top": "emb",
    }
    assert by_top(graph)["emb_slice0"]["ranges"][0] == [0, 3 * 8 + 4]


def test_single_lookups_of_a_shared_table(record):
    graph = record(SINGLE.format("") + 'model.add(config); add(L.Add, "x x", "t"); finish()').graph
    assert graph["layers"][1] == {
        "type": "EmbeddingCollection",
        "tables": [{"name": "z", "embedding_vec_size": 8, "max_vocabulary_size": 10}],
        "lookups": [
            {"bottom": "a", "table": "z", "combiner": "concat", "top": "x"},
            {"bottom": "b", "table": "z", "combiner": "sum", "top": "y"},
        ],
    }
    assert by_top(graph)["x_slice0"]["ranges"][0] == [0, 24]


def test_batch_major_of_23_02_has_one_output(record):
    graph = record(SINGLE.format("output_layout='batch_major'") + 'model.add(config); finish("x,y")').graph
    assert graph["layers"][1]["top"] == "x,y"
    assert all("top" not in lookup for lookup in graph["layers"][1]["lookups"])


def test_several_collections_keep_their_order_with_a_warning(record):
    recording = record("""
        start_collection()
        for name in "ba":
            config = hugectr.EmbeddingCollectionConfig()
            config.embedding_lookup(table(name), name, name + "_out", "sum")
            model.add(config)
        finish()""")
    assert [entry["tables"][0]["name"] for entry in recording.graph["layers"][1:3]] == ["b", "a"]
    assert "looks up every sparse input once" in recording.warnings[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (SINGLE.format("") + 'config.shard([], [("mp", [("z", 2)])]); model.add(config)', "one output per"),
        (SINGLE.format("") + 'config.embedding_lookup(table("z", 2), "a", "w", "sum")', "ev_size 8 and 2"),
        (SINGLE.format("") + 'config.embedding_lookup(table("z"), "a", "w", "mean")', "not 'mean'"),
        (SINGLE.format("") + 'config.embedding_lookup([table("z")], ["a"], "w", ["sum"])', "first lookup"),
        (SINGLE.format("") + "start(); model.add(config)", "no sparse input 'a'"),
        (SINGLE.format("") + 'start(sparse=[("a", 1, True, 2)]); model.add(config)', "one slot per input"),
        (LIST_FORM.format("", '["y", ("z", 3)]'), "can't have 3 column shards"),
        (LIST_FORM.format("", '[("z", 2)]'), "must name each of the tables"),
        ("try: hugectr.EmbeddingPlanner()\nexcept BaseException: start(); finish()", "no way to save"),
    ],
)
def test_refusals(record, body, message):
    with pytest.raises(InputError, match=message):
        record(body)


@pytest.mark.parametrize(
    ("solver", "strategy", "ending", "warning"),
    [
        ("", '["z", "y"]', "", "never saves its tables"),
        ("", '["z", "y"]', "model.embedding_dump('d')", None),
        ("", '["z", "y"]', "model.embedding_dump(path='d', table_names=['y', 'z'])", None),
        ("", '["z", "y"]', "model.embedding_dump('d', ['y'])", "wrong tables for a subset"),
        ("", '[("z", 2), "y"]', "model.embedding_dump('d', ['z', 'y'])", "['z_0', 'z_1', 'y_0']"),
        ("{'use_mixed_precision': True}", '["z", "y"]', "model.embedding_dump('d')", "mixed precision"),
        ("{'vvgpu': [[0], [0]]}", '["z", "y"]', "model.embedding_dump('d')", "several nodes"),
        ("{}, {'slot_size_array': [10, 10]}", '["z", "y"]', "model.embedding_dump('d')", "past a table's end"),
    ],
)
def test_warnings_about_tables(record, solver, strategy, ending, warning):
    warnings = record(LIST_FORM.format(solver, strategy) + SAVE + ending).warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_a_callback_may_save_the_tables(record):
    callback = """
class Saver(hugectr.TrainingCallback):
    def __init__(self):
        super().__init__()
    def on_eval_end(self, iteration, results):
        raise ZeroDivisionError
    def on_training_end(self, iteration):
        model.embedding_dump("d")
"""
    body = callback + LIST_FORM.format("{'training_callbacks': [Saver()]}", '["z", "y"]') + SAVE
    assert record(body).warnings == ()


def test_the_acceptance_case():
    recording = record_script(shared("cases", "embedding-collection", "checkpoint", "train.py"))
    layers = by_top(recording.graph)
    assert recording.warnings == ()
    assert [lookup["table"] for lookup in layers["sparse_embedding"]["lookups"]] == ["t0", "t1", "t2", "t0"]
    assert layers["cross"]["mc_param"] == {"num_layers": 3, "projection_dim": 5}
