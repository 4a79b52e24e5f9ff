"""What a user reads: what must be done comes first, and nothing that matters is held back."""

import json
import re
import runpy

import pytest

import migrate
from migrate.engine import toolkit
from tests.sources.old_repository.old import add_old_model, edit_ps
from tests.support.cases import cli
from tests.support.converting import SAMPLE
from tests.support.environment import PROJECT

EXPORTS = PROJECT / "sample_models/ensemble"


def paragraphs(*words, status=0):
    result = cli(*words)
    assert result.exit_code == status, result.output
    return result.stdout.strip().split("\n\n")


def test_a_migration_leads_with_the_offsets_and_keeps_every_note_for_those_who_ask(repo):
    words = "convert", EXPORTS / "day1", "-o", repo, "--backend", "cpu", "--replace"
    brief, verbose = paragraphs(*words), paragraphs(*words, "--verbose")
    notes = json.loads(cli(*words, "--json").stdout)["notes"]
    assert brief[1].startswith("To do: ") and "slot_size_array" in brief[1]
    assert brief[2:4] == ["Next, start Triton:", f"    hps-migrate serve {repo}"]
    held = [note for note in notes if note not in "".join(brief)]
    assert brief[-1].startswith(f"{len(held)} routine notes held back.") and len(held) == 4
    assert all(note in "".join(verbose) for note in notes)
    assert "manifest.json" in "".join(verbose) and "manifest.json" not in "".join(brief)

    added = paragraphs("update", repo, EXPORTS / "day2")
    assert added[1].startswith("To do: ") and added[2].startswith("The repository now serves version 2.")


def test_a_problem_comes_before_everything(repo, tmp_path):
    old = add_old_model(tmp_path / "old", "m", versions=(1, 2))
    (old / "m/1/model_dense_1000.model").write_bytes(b"cut")
    first, *rest = paragraphs("convert", old, "-o", repo, "--backend", "cpu", status=1)
    assert first.startswith("Problem: m version 1") and "--replace" in rest[1]


def test_several_models_share_what_is_said_and_lost_rows_are_never_held_back(repo, tmp_path):
    for name in "a", "b":
        old = add_old_model(tmp_path / "old", name, entry={"default_value_for_each_table": [1.0]})
    edit_ps(old, update_source={"type": "kafka_message_queue"})
    printed = paragraphs("convert", old, "-o", repo, "--backend", "cpu")
    assert printed[1].startswith("To do: The old server took updates from Kafka")
    (default,) = [each for each in printed if "default value" in each]
    assert default.startswith("Note: a: ") and default.endswith("The same goes for b.")
    assert "".join(printed).count("The numbers match") == 1


def test_having_no_gpu_is_no_failure_but_a_broken_tensorrt_is_told(checkpoint, repo, monkeypatch):
    def convert_where(error):
        def find():
            raise error

        monkeypatch.setattr("migrate.deploy.engines.find_toolkit", find)
        return str(migrate.convert(checkpoint, repo, max_batch_size=8, replace=True))

    plain = convert_where(toolkit.NotGpuHostError("TensorRT is not installed."))
    assert plain.startswith("Converted ") and "Next, build the TensorRT engine" in plain and "--backend cpu" in plain
    assert not [word for word in ("can't", "not installed", "No engine") if word in plain]
    assert "bindings don't load" in convert_where(toolkit.EngineUnavailableError("Its bindings don't load."))


def test_a_switch_between_versions_with_no_tables_does_not_speak_of_their_memory():
    fields = {"name": "m", "withdrawn_version": 2, "served_version": 1, "loaded": False, "notes": ()}
    assert "memory: 1.0 kB" in str(migrate.Rollback(repository="repo", overlap_bytes=1000, **fields))
    assert "memory" not in str(migrate.Rollback(repository="repo", overlap_bytes=0, **fields))


def test_inspect_has_one_line_for_all_slots():
    printed = paragraphs("inspect", SAMPLE)
    assert printed[1].startswith("To do: ") and "--slot-sizes" in printed[1]
    assert sum("1500, 400, 170" in each for each in printed) == 1 and "1500 to 1899" not in "".join(printed)


def says_what_it_is_for(text):
    """It opens with a sentence about the option, and not with a default, one of its values or half a sentence."""
    first = re.split(r"(?<=\.) ", text or "")[0]
    return (
        bool(re.fullmatch(r"(?!Default|Of |From |One for |Those )[A-Z][a-z]* .*\.", first)) and len(first.split()) > 3
    )


def test_the_help_of_every_option_and_argument_says_what_it_is_for():
    commands = runpy.run_path(PROJECT / "docs/generate.py")["leaf_commands"]()
    helps = {f"{name} {param.name}": param.help for name, command in commands for param in command.params}
    assert {"convert source", "tables push verbose"} <= set(helps)
    assert {name: text for name, text in helps.items() if not says_what_it_is_for(text)} == {}


@pytest.mark.parametrize(
    "text", [None, "Default: the old one, or 1024.", "0 picks a free one.", "cuda needs that too.", "The graph JSON."]
)
def test_help_that_does_not_say_it(text):
    assert not says_what_it_is_for(text)
