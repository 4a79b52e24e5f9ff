import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.common.reports import Command, Report, command_line

AWKWARD = [*"a /\t\n\r'\"\\$`!%-0\x1b\u00a0\u202e\u3000\u00e9", os.fsdecode(b"\xff"), "\\c", "\\n"]


class Advice(Report):
    line: str

    def blocks(self):
        yield Command(self.line)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@given(words=st.lists(st.lists(st.sampled_from(AWKWARD)).map("".join), min_size=1))
def test_a_printed_command_gives_the_shell_the_same_words(shell, words):
    printed = str(Advice(line=command_line("printf", "%s\\0", *words)))
    assert printed.replace("\n", "").isprintable()
    received = subprocess.run([shell, "-c", printed], capture_output=True, check=True).stdout
    assert received.split(b"\0")[:-1] == list(map(os.fsencode, words))


def test_ordinary_words_stay_readable():
    assert command_line("ls", "a b", "caf\u00e9", 3) == "ls 'a b' 'caf\u00e9' 3"
