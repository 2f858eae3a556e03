import re
from pathlib import Path

import pytest

from masksweep.analysis import figures
from masksweep.analysis.flagging import KINDS
from masksweep.store.schemas import SCHEMAS
from tests.analysis.simulated import write_run_folder

DOCS = Path(__file__).parents[2] / "docs"


def sections(page):
    parts = re.split(r"^#+ (.+)\n", (DOCS / page).read_text("utf-8"), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def defined(section):
    """The names in the first cell of each row of its table."""
    cells = re.findall(r"^\| (`.+?) \|", section, flags=re.MULTILINE)
    return re.findall(r"`(\w+)`", " ".join(cells))


@pytest.mark.parametrize("page", ["python.md", "report.md", "tables.md"])
def test_the_examples_run(page, modular, language, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_run_folder(modular, "runs/quickstart")
    write_run_folder(language, "runs/language")
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), flags=re.DOTALL)
    exec(compile("\n".join(examples), page, "exec"), {})
    printed = capsys.readouterr().out
    assert printed
    assert "Empty DataFrame" not in printed


@pytest.mark.parametrize("table", SCHEMAS)
def test_every_column_is_defined_and_no_other(table):
    page = sections("tables.md")
    shared = re.findall(r"`(\w+)`", re.search(r"Shared: ([^.]+)\.", page[table])[1])
    assert set(shared) <= set(defined(page["Shared columns"]))
    assert sorted(shared + defined(page[table])) == sorted(SCHEMAS[table].names)


def test_every_effect_flag_and_figure_is_listed(searched):
    assert set(defined(sections("tables.md")["The kinds of effect"])) == set(
        searched.effects.effect
    )
    assert defined(sections("report.md")["Flags"]) == list(KINDS)
    assert sorted(defined(sections("report.md")["Figures"])) == figures.__all__
