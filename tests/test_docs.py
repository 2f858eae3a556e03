"""The manual's study files are valid, its settings are complete, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from masksweep.core.settings import DataSettings
from masksweep.datasets.problems import compose
from masksweep.masks.settings import CircuitSettings, MaskSettings
from masksweep.study import document
from masksweep.study.loading import load_study
from masksweep.study.written import WrittenStudy
from tests.analysis.test_docs import DOCS, defined, sections
from tests.studies import LANGUAGE, run_here
from tests.sweep.processes import write_study

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), flags=re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            assert anchor in [title.lower().replace(" ", "-") for title in sections(file)], anchor


def test_every_setting_is_listed_and_no_other():
    page, fields = sections("studies.md"), WrittenStudy.model_fields
    kinds = {name: type(fields[name].default) for name in fields if name in page}
    parts = {name: kind.model_fields for name, kind in (kinds | {"masks": MaskSettings}).items()}
    assert sorted([*defined(page["The study file"]), *parts]) == sorted(fields)
    for name, keys in parts.items():
        assert sorted(defined(page[name])) == sorted(keys)


@pytest.mark.parametrize("page", ["studies.md", "own-models.md", "search.md", "behaviours.md"])
def test_the_first_study_file_is_valid(page):
    assert load_study(document.parse(examples(page, "yaml")[0], page)).experiments


def test_the_own_module_and_the_mask_learner_work(tmp_path):
    module, learner = examples("own-models.md", "python")
    exec(learner, names := {})
    assert all(kept.any() for kept in names["masker"].mask.values())

    Path(tmp_path, "my_model.py").write_text(module)
    study = LANGUAGE | {"models": {"name": "reader", "python": "my_model:Reader"}}
    results = run_here(write_study(tmp_path, study), tmp_path / "run")
    assert set(results.candidates.status) == {"passed"}


def test_the_own_task_draws_what_it_says():
    [code] = [code for code in examples("own-data.md", "python") if "class Numbers" in code]
    exec(code, names := {})
    for problem in compose(names["Numbers"](DataSettings()), "mask_a", "test", 0, 20):
        assert [(int(n) % 2 == 0, int(n) > 5000) for n in problem.items] == problem.cells


@pytest.mark.parametrize(
    ("page", "table"), [("guide.md", "messages.csv"), ("pretrained.md", "pronouns.csv")]
)
def test_a_tutorials_study_reads_the_table_that_it_shows(page, table, monkeypatch):
    monkeypatch.chdir(DOCS)
    [experiment] = load_study(document.parse(examples(page, "yaml")[0], page)).experiments
    assert len(experiment.subroutines) == 2
    assert set(examples(page, "csv")[0].splitlines()) <= set(
        (DOCS / table).read_text().splitlines()
    )


def test_every_setting_of_behaviours_is_listed():
    assert sorted(defined(sections("behaviours.md")["Settings"])) == sorted(
        CircuitSettings.model_fields
    )
