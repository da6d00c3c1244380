"""Tables in the terminal."""

import pytest

from rllib_models.tables import Table
from rllib_models.training.console import print_tables

ROWS = [["keep", "0.778", "own measurements"], ["sensing", "0.556", "own measurements"], ["optimum", "1", "everything"]]


@pytest.mark.parametrize(
    ("columns", "line"), [(80, "sensing 0.556 own measurements"), (20, "Knows (keep, sensing): own measurements")]
)
def test_notes_move_below_the_table_in_a_narrow_terminal(monkeypatch, capsys, columns, line):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(columns)}.items():
        monkeypatch.setenv(name, value)
    print_tables([Table("Scores", ["", "Score", "Knows"], ROWS, has_notes=True)])
    assert line in " ".join(capsys.readouterr().out.split())
