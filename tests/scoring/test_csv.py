"""CSV is read rightly or refused."""

import gzip

import pyarrow as pa
import pytest

import migrate
from migrate.verification import csv_file
from migrate.verification.column_file import Cells
from migrate.verification.csv_cells import parse_cells
from tests.scoring.samples import NAMED, assert_close, assert_right

PLAIN = "note,x,y,tags,user\na,0.5,1,[1 2],10\nb,1.25,2,[],11\nc,-2,3,3,12\nd,1234,4,[4 4],13\ne,0,5,[0],14\n"
SEMICOLONS = PLAIN.replace(",", ";")
pytestmark = pytest.mark.usefixtures("small_batches")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_file, "_BLOCK", 7)


@pytest.fixture
def score(model, tmp_path):
    def run(text, name="in.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return migrate.predict(model, tmp_path / name, **NAMED | options)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "\n" + PLAIN.replace("\n", "\n\n"),
        PLAIN.rstrip(),
        SEMICOLONS,
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", ", "),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("\nb,", '\n"two\nlines, ""b""",').replace("[1 2]", '"[1, 2]"'),
        PLAIN.replace(",10\n", ",10.0\n").replace(",11\n", ",+011\n").replace("1234", "1.234E+03"),
        PLAIN.replace("0.5,1,", ".5,True,"),
        PLAIN.replace("\nb,", "\né,").encode("latin-1"),
    ],
)
def test_other_spellings_give_the_same_scores(text, score, model):
    assert_right(model, score(text).outputs["label"])


def test_compression_and_decimal_commas(score, model):
    assert_right(model, score(gzip.compress(PLAIN.encode()), "in.csv.gz").outputs["label"])
    with pytest.raises(migrate.InputError, match=r"in\.csv\.gz"):
        score(gzip.compress(PLAIN.encode())[:-20], "in.csv.gz")
    assert_right(model, score(SEMICOLONS.replace(".", ","), decimal_mark="comma").outputs["label"])
    with pytest.raises(migrate.InputError, match="should have no point"):
        score(SEMICOLONS.replace(".", ",").replace("1234", "1.234"), decimal_mark="comma")
    assert score("x;y;tags;user\n1.234;1;1;10\n", decimal_mark="point").rows == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN.replace(",13\n", ",1.23457E+11\n"), r"'user', row 4 after the header, has '1.23457E\+11'.* rounded"),
        (PLAIN.replace(",13\n", ",9007199254740992.0\n"), "rounded"),
        (PLAIN.replace(",13\n", ",13.000\n"), "plain digits"),
        (PLAIN.replace(",13\n", ",0x0D\n"), "Expected integers"),
        (PLAIN.replace(",13\n", f",{2**64}\n"), "don't fit 64 bits"),
        (PLAIN.replace(",13\n", ",\n"), "row 4 after the header, is empty"),
        (PLAIN.replace("1234", "NA"), "missing value"),
        (PLAIN.replace("1234", "inf"), "infinity"),
        (PLAIN.replace("1234", '"1,234"'), "--decimal-mark comma"),
        (PLAIN.replace("1234", "1 234"), "Expected numbers"),
        (PLAIN.replace("[4 4]", "[4 ... 4]"), "row 4 after"),
        (PLAIN.replace("[4 4]", "4 4"), "has '4 4'"),
        (PLAIN.replace("1.25", "1,25"), "doesn't fit its header"),
        (SEMICOLONS.replace(".", ","), "has '0,5'.* --decimal-mark comma"),
        ("x;y;tags;user\n12;1;1;10\n1.234;1;1;10\n", "may group thousands"),
        (PLAIN.replace("\nb,", '\n"b,'), "isn't closed"),
        (PLAIN.replace("\nb,", '\n"b,').replace("\nc,", '\nc",'), "whole rows"),
        (PLAIN + ",,,,\n", "only empty cells"),
        (PLAIN + PLAIN, "row 6 after the header, has 'x'"),
        (PLAIN.partition("\n")[2], "first line should name"),
        (PLAIN.replace("note", "x"), "more than one column"),
        (PLAIN.partition("\n")[0], "has no rows"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        ("", "is empty"),
    ],
)
def test_what_could_be_misread_is_refused(text, words, score):
    with pytest.raises(migrate.InputError, match=words):
        score(text)


@pytest.mark.parametrize("ids", [[2**63 - 1, -(2**63), 2**53 + 1], [2**64 - 1, 2**53 + 1]])
def test_ids_never_pass_through_floats(ids):
    cells = pa.array([*map(str, ids), None, "7.0"])
    assert parse_cells(cells, Cells("integers", may_be_missing=True), "point").to_pylist() == [*ids, None, 7]
    assert parse_cells(cells[: len(ids)], Cells("integers"), "point").to_pylist() == ids


def test_kept_cells_stay_as_they_were_written(score):
    cells = ["007", "1e5", "NA", '""', ""]
    text = "x,y,tags,user,note\n" + "".join(f"1,1,1,010,{cell}\n" for cell in cells)
    table = score(text, keep_columns=["note", "user"]).to_arrow().to_pydict()
    assert (table["note"], table["user"]) == (["007", "1e5", "NA", "", None], ["010"] * 5)


def test_raw_cells_get_trainings_types_and_gaps_are_noted(clicks, tmp_path):
    (path := tmp_path / "raw.csv").write_text(text := "user,item,site,age,price\n3,,007,30,\n4,5,,40.0,2.5\n")
    table = pa.table({"user": [3, 4], "item": [None, 5], "site": ["007", None], "age": [30, 40], "price": [None, 2.5]})
    result = migrate.predict(clicks, path, name="clicks_ens")
    assert_close(result.outputs["OUTPUT0"], migrate.predict(clicks, table).outputs["label"])
    assert "taken as missing" in result.notes[0]
    assert all(f"1 of {name}" in result.notes[0] for name in ("item", "site", "price"))
    path.write_text(text.replace(",007", ", 007"))
    with pytest.raises(migrate.InputError, match="Remove the spaces"):
        migrate.predict(clicks, path, name="clicks_ens")
