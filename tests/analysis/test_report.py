import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from matplotlib.text import Text

from masksweep.analysis import figures, paper, write_report
from masksweep.analysis.report import gallery
from masksweep.analysis.report import page as report
from masksweep.store.folder import Folder
from masksweep.store.schemas import SCHEMAS
from tests.analysis.simulated import (
    RANGES,
    changed,
    emptied,
    nothing_passed,
    simulate,
    unfinished,
    with_settings,
)

pytestmark = pytest.mark.filterwarnings("error")
TASK, MODEL, SUBROUTINES = "<script>$\\oops$", "../A&B {{ 7 * 7 }}", ("<i>$x^$", "$_$")


class Page(HTMLParser):
    def __init__(self, results, folder, **options):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(write_report(results, Folder(folder), **options)).read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data

    def handle_endtag(self, tag):
        self.text += " " if tag == "td" else ""


@pytest.fixture
def only_deltas(monkeypatch):
    """Spares a test the time of the figures that it does not look at."""
    monkeypatch.setattr(gallery, "OF_EXPERIMENT", dict([*gallery.OF_EXPERIMENT.items()][:1]))


@pytest.fixture(scope="module")
def odd_names():
    results = simulate([TASK], [MODEL], SUBROUTINES, tensors=3)
    results = changed(results, "layers", "position == 0", tensor="$\\tensor$")
    return changed(results, "candidates", "index == 4", status="failed", reason="<u>error</u>")


def test_the_page_is_self_contained_and_keeps_names_as_text(odd_names, tmp_path):
    page = Page(odd_names, tmp_path / "out")
    assert page.tags.isdisjoint({"script", "i", "u", "link"})
    for words in [TASK, MODEL, *SUBROUTINES, "<u>error</u>", "modular (provisional)", "The rule"]:
        assert words in page.text

    files = [path for path in tmp_path.rglob("*") if path.suffix in (".pdf", ".png")]
    embedded = [link for link in page.links if link.startswith("data:image/png")]
    linked = [link for link in page.links if not link.startswith(("#", "data:"))]
    assert sorted(tmp_path / "out" / link for link in linked) == sorted(files)
    assert len(files) == 2 * len(embedded) == 18
    for path in files:
        assert path.suffix[1:].upper().encode() in path.read_bytes()[:4]


def test_a_dollar_sign_is_drawn_as_one(odd_names):
    texts = [text.get_text() for text in figures.accuracies(odd_names).findobj(Text)]
    assert r"\$_\$" in texts


def test_a_later_report_removes_its_own_stale_figures_only(modular, tmp_path, only_deltas):
    Page(modular, tmp_path)
    assert len(list(tmp_path.glob("figures/*"))) == 4
    (tmp_path / "figures/mine.png").write_bytes(b"")
    page = Page(unfinished(emptied(modular, *SCHEMAS)), tmp_path)
    assert [path.name for path in tmp_path.glob("figures/*")] == ["mine.png"]
    assert "This study is unfinished" in page.text
    assert "too few models to say (provisional)" in page.text


def test_a_study_where_nothing_passed_says_what_to_try(modular, tmp_path):
    page = Page(nothing_passed(modular), tmp_path)
    for words in ["no evidence", "The gate decided", "Lower masks.penalty", "The search grid"]:
        assert words in page.text
    assert "Beside the paper" not in page.text


def test_the_papers_models_are_set_beside_its_figures(language, tmp_path, only_deltas, monkeypatch):
    monkeypatch.setattr(report, "PAPER_EXPERIMENTS", 3)
    monkeypatch.setattr(report, "DETAILED_IF_LARGER", 1)
    text = Page(language, tmp_path).text.replace("\N{MINUS SIGN}", "-")
    assert re.search(r"with bert_small_pretrained subject \S+ \+0.72 \S+ -0.48 verb", text)
    for words in ["masks.epochs 10 90", "another vocabulary", "Pretrained against scratch"]:
        assert words in text
    assert "masks.gate 0.9 0.9" not in text  # it is no departure
    assert "cover the first 1 of 4" in text
    assert len(list(tmp_path.glob("figures/deltas*.pdf"))) == 1


def test_the_papers_own_settings_show_no_departure(modular):
    experiment = modular.study.experiments[0]
    settings = experiment.model_dump() | {
        "builtin_task": "inside_number",
        "data": {"stimuli": "paper"},
        "base": {"lr": [1e-5, 1e-4, 1e-3, 1e-2], "batch_size": [32, 64], "patience": 75},
        "masks": {"early_pruning": False},
    }
    assert paper.departures(type(experiment)(**settings)) == []
    balanced = type(experiment)(**settings | {"data": {}})
    assert paper.departures(balanced) == [("data.stimuli", "balanced", "paper")]


def departures(results, **sections):
    """Those that these settings add."""
    before, after = (
        paper.departures(each.study.experiments[0])
        for each in (results, with_settings(results, **sections))
    )
    return [row for row in after if row not in before]


def test_departures_read_as_in_a_study_file(modular):
    assert departures(modular, masks=RANGES | {"lr": [0.01, 0.003]}) == [
        ("masks.init", "{low: -0.1, high: 0.1}", "[0.1, 0.05, 0.0, -0.05]"),
        ("masks.penalty", "{low: 1e-07, high: 0.001, log: true}", "[1e-08]"),
        ("masks.trials", "10", "none"),
        ("masks.sampler", "tpe", "none"),
    ]
    assert departures(
        modular, precision="bf16", data={"mask_train": 64}, masks={"unit": "head"}
    ) == [
        ("precision", "bf16", "float32"),
        ("data.mask_train", "64", "9500"),
        ("masks.unit", "head", "weight"),
    ]


def test_settings_that_a_method_does_not_use_are_no_departure(magnitude):
    keys = [key for key, *_ in paper.departures(magnitude.study.experiments[0])]
    masks = [key.removeprefix("masks.") for key in keys if key.startswith("masks.")]
    assert masks == ["method", "start", "keep", "repeats"]


@pytest.fixture
def drawn(monkeypatch):
    """The figures that a report asks for, which are not drawn."""
    names = []

    def add(self, draw, heading, *_):
        names.append(draw.__name__)
        return gallery.Picture(heading, "", "", "", (1, 1))

    monkeypatch.setattr(gallery.Gallery, "add", add)
    return names


OF_BEHAVIOURS = {figures.unit_map, figures.dissociation, figures.faithfulness}


def test_a_search_of_ranges_gets_scores_and_no_grid(searched, tmp_path, drawn):
    text = Page(searched, tmp_path).text
    assert set(gallery.OF_EXPERIMENT) - {getattr(figures, name) for name in drawn} == {
        figures.grid,
        figures.damage,
        *OF_BEHAVIOURS,
    }
    mean = searched.runs.query("control == 'complement_mask' and subroutine == 'verb'").delta_abl
    assert f"Complement mask delta_abl {mean.mean():+.2f}" in text
    assert "complement mask minus trained ablation" in text


def test_one_candidate_that_was_not_trained_gets_no_scores_or_curves(tmp_path, drawn):
    results = simulate(masks={"method": "magnitude", "keep": 0.2, "start": "all"}, tensors=1)
    results = changed(results, "base_models", "selected", id="given")  # it has no epochs
    assert "learn nothing from the task" in Page(results, tmp_path).text
    assert "grid" in drawn
    assert {"scores", "learning_curves"}.isdisjoint(drawn)


def test_a_search_that_was_all_pruned_gets_no_empty_figure(modular, tmp_path, drawn):
    pruned = {"status": "pruned", "score": float("nan")}
    Page(changed(nothing_passed(modular), "candidates", "lr > 0", **pruned), tmp_path)
    assert drawn == ["compute", "grid", "scores", "learning_curves"]


def test_the_page_names_a_method_or_unit_that_is_not_the_papers(modular, tmp_path, drawn):
    assert "Masks over" not in Page(modular, tmp_path).text
    results = changed(modular, "candidates", "lr > 0", method="hard_concrete", unit="head")
    assert "over heads, learned with the method hard_concrete" in Page(results, tmp_path).text


def test_all_figures_lifts_the_limit_on_a_large_study(language, tmp_path, drawn, monkeypatch):
    monkeypatch.setattr(report, "PAPER_EXPERIMENTS", 3)
    monkeypatch.setattr(report, "DETAILED_IF_LARGER", 1)
    assert "--all-figures" not in Page(language, tmp_path, all_figures=True).text
    assert drawn.count("deltas") == 4


def test_a_report_from_the_published_tables_shows_the_papers_results(
    published, tmp_path, only_deltas
):
    language = {
        name: getattr(published, name).query("model == 'bert_small_pretrained'")
        for name in ("candidates", "runs")
    }
    text = Page(replace(published, **language), tmp_path).text.replace("\N{MINUS SIGN}", "-")
    ours_beside_theirs = "subject +0.72 +0.72 -0.48 -0.48 verb +0.48 +0.48 -0.51 -0.51"
    assert f"subject_verb with bert_small_pretrained {ours_beside_theirs}" in text
