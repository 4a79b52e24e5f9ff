import copy
import pickle

from migrate.common.notes import Notes, about, action, routine, said_of
from migrate.common.reports import Report, Verbose, noted


class Told(Report):
    notes: Notes

    def blocks(self):
        yield "Done."
        yield from noted(self.notes)
        yield Verbose("The files.")


def paragraphs(*notes, verbose=False):
    return Told(notes=notes).to_text(verbose=verbose).split("\n\n")[1:]


MIXED = routine("Tidied."), "Unmarked.", action("Check it."), routine("Swept.")


def test_actions_lead_and_only_routine_notes_are_held_back():
    held = "2 routine notes held back. --verbose and --json show them."
    assert paragraphs(*MIXED) == ["To do: Check it.", "Note: Unmarked.", held]
    assert paragraphs("Unmarked.") == ["Note: Unmarked."]
    everything = ["To do: Check it.", "Note: Unmarked.", "Note: Tidied.", "Note: Swept.", "The files."]
    assert paragraphs(*MIXED, verbose=True) == everything
    page = Told(notes=MIXED)._repr_html_()
    assert "Tidied" not in page and "to_text(verbose=True)" in page


def test_the_field_is_still_every_note_as_a_string():
    report, texts = Told(notes=MIXED), ["Tidied.", "Unmarked.", "Check it.", "Swept."]
    assert list(report.notes) == report.to_dict()["notes"] == texts
    assert {type(note) for note in report.model_dump()["notes"]} == {str}
    assert Told.model_validate_json(report.model_dump_json()) == report
    assert str(pickle.loads(pickle.dumps(report))) == str(copy.deepcopy(report)) == str(report)


def test_a_thing_is_said_once_and_names_all_that_it_holds_for():
    names = [f"m{number}" for number in range(12)]
    notes = [*(about(name, action("Check 7.")) for name in names), about("odd", action("Check 8.")), "Check 7."]
    first = f"To do: m0: Check 7. The same goes for {', '.join(names[1:])}."
    assert paragraphs(*notes) == [first, "To do: odd: Check 8.", "Note: Check 7."]
    assert paragraphs(*notes, verbose=True)[:12] == [f"To do: {name}: Check 7." for name in names]


def test_versions_of_several_models():
    notes = [about(name, said_of(f"version {n}", f"Mind version {n}.")) for name, n in (("a", 1), ("a", 2), ("b", 1))]
    assert paragraphs(*notes) == ["Note: a: Mind version 1. The same goes for version 2 of a, version 1 of b."]
