import pytest

import migrate
from migrate.triton.config import read_config
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert, refusal


@pytest.mark.parametrize(
    ("most", "last_ranges"), [(1, [(1, 1)]), (48, [(17, 32), (33, 48)]), (1024, [(129, 256), (1024, 1024)])]
)
def test_every_small_batch_has_one_graph_also_after_an_update(most, last_ranges, checkpoint, repo, tmp_path):
    convert(checkpoint, repo, cuda_graphs=True, max_batch_size=most)
    migrate.update(repo, write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=1), engine="skip")
    cuda = read_config(repo / "m/config.pbtxt").optimization.cuda
    ranges = [(graph.graph_lower_bound.batch_size, graph.batch_size) for graph in cuda.graph_spec]
    assert cuda.graphs
    assert ranges[-2:] == last_ranges
    assert [rows for low, high in ranges for rows in range(low, high + 1)] == sorted(
        {*range(1, min(most, 256) + 1), most}
    )
    for graph in cuda.graph_spec:
        for shapes in graph.input, graph.graph_lower_bound.input:
            assert {name: list(shape.dim) for name, shape in shapes.items()} == {"dense": [3], "keys": [3]}


@pytest.mark.parametrize(
    ("flag", "value", "reason"),
    [("--backend", "cpu", "no GPU"), ("--plugin", "merlin", "Merlin's"), ("--redis", "127.0.0.1:1", "in Redis")],
)
def test_lookups_that_cannot_be_captured(flag, value, reason, checkpoint, repo):
    assert reason in refusal("convert", checkpoint, "-o", repo, "--cuda-graphs", flag, value)


def test_a_model_whose_rows_affect_each_other_is_never_padded(tmp_path, repo):
    layers = graphs.bare_embedding([1])["layers"]
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.graph(*layers, graphs.layer("PReLU_Dice", "out", "dice")))
    assert "pads each batch" in refusal("convert", folder, "-o", repo, "--cuda-graphs")
    assert not repo.exists()
