"""Deploys the sample DLRM as it would have been for the removed `hugectr` backend, the usual mistakes included.

Run it with `python sample_models/make_legacy_repository.py`.
"""

import json
import shutil
import sys
from pathlib import Path

SAMPLES = Path(__file__).parent
OLD_HOME = "/model/dlrm/1"
GRAPH, DENSE, TABLE = "dlrm.json", "dlrm_dense_2000.model", "dlrm0_sparse_2000.model"

CONFIG = f"""\
name: "dlrm"
backend: "hugectr"
max_batch_size: 64
input [
  {{ name: "DES" data_type: TYPE_FP32 dims: [ -1 ] }},
  {{ name: "CATCOLUMN" data_type: TYPE_INT64 dims: [ -1 ] }},
  {{ name: "ROWINDEX" data_type: TYPE_INT32 dims: [ -1 ] }}
]
output [ {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: [ -1 ] }} ]
instance_group [ {{ count: 1 kind: KIND_GPU gpus: [ 0 ] }} ]
parameters [
  {{ key: "config" value: {{ string_value: "{OLD_HOME}/{GRAPH}" }} }},
  {{ key: "slots" value: {{ string_value: "26" }} }},
  {{ key: "des_feature_num" value: {{ string_value: "13" }} }},
  {{ key: "embeddingkey_long_type" value: {{ string_value: "true" }} }}
]
"""
ENTRY = {
    "model": "dlrm",
    "network_file": f"{OLD_HOME}/{GRAPH}",
    "dense_file": f"{OLD_HOME}/{DENSE}",
    "sparse_files": [f"{OLD_HOME}/{TABLE}"],
    "deployed_device_list": ["0"],
    "max_batch_size": "64",
    "embedding_vecsize_per_table": ["128"],
    "maxnum_catfeature_query_per_table_per_sample": ["26"],
    "default_value_for_each_table": ["0.0"],
    "gpucache": "true",
    "gpucacheper": "0.5",
    "hit_rate_threshold": "0.9",
}
README = """\
# The sample old repository

The [sample DLRM](../dlrm/README.md) as a Triton repository for the removed `hugectr` backend.
[`../make_legacy_repository.py`](../make_legacy_repository.py) wrote every file here, and no HugeCTR server has run it.
Like real ones, its `ps.json` has another machine's paths, numbers in quotes, a wrong vector size and a hit-rate
threshold under 1.

`make demo-serve` migrates it, starts Triton, calls it as an old client would and stops it.
"""


def write_repository(folder: Path) -> None:
    version = folder / "dlrm" / "1"
    shutil.copytree(SAMPLES / "dlrm" / TABLE, version / TABLE, dirs_exist_ok=True)
    for name in GRAPH, DENSE:
        shutil.copyfile(SAMPLES / "dlrm" / name, version / name)
    (folder / "dlrm" / "config.pbtxt").write_text(CONFIG)
    (folder / "ps.json").write_text(json.dumps({"supportlonglong": "true", "models": [ENTRY]}, indent=2) + "\n")
    (folder / "README.md").write_text(README)


if __name__ == "__main__":
    write_repository(Path(sys.argv[1]) if sys.argv[1:] else SAMPLES / "legacy_repository")
