from typing import get_args

import numpy as np
import pytest
from PIL import Image

from masksweep.cli.preview import preview
from masksweep.core.errors import MasksweepError
from masksweep.core.settings import DataSettings
from masksweep.datasets.problems import Dataset, ProblemSet

FEW = DataSettings(test=1, partition_test=20, image_size=32)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def colours(image):
    return {colour for _, colour in image.getcolors(1 << 16)}


def test_the_sheet_shows_every_dataset(tmp_path):
    preview("inside_number", FEW, None)
    with Image.open(tmp_path / "inside_number.png") as sheet:
        on_sheet = colours(sheet)
    for dataset in get_args(Dataset):
        problem = next(ProblemSet("inside_number", FEW, dataset, "test").generate())
        assert colours(Image.fromarray(np.hstack(problem.items))) <= on_sheet


def test_the_check_flags_shortcuts_under_their_partition(tmp_path, capsys):
    out = tmp_path / "new folder" / "sheet.png"
    preview("number_contact", FEW.model_copy(update={"stimuli": "paper"}), out)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [out]
    _, number, contact = capsys.readouterr().out.split("Partition that needs ")
    assert number.startswith("number, 20 test problems")
    [number_colours] = [line for line in number.splitlines() if "colours" in line]
    [contact_colours] = [line for line in contact.splitlines() if "colours" in line]
    assert number_colours.endswith("100.0%  shortcut: over 45%")
    assert contact_colours.split()[-3:] == ["25.0%"] * 3


def test_sentences_are_printed_with_their_cells(tmp_path, capsys):
    preview("subject_verb_singular", FEW, None)
    printed = capsys.readouterr().out
    problem = next(ProblemSet("subject_verb_singular", FEW, "partition_a", "test").generate())
    assert f"+subject +verb  {problem.items[0]}\n" in printed
    assert f"-subject +verb  {problem.items[-1]}\n" in printed
    assert "words ending in s" in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("task", "out", "message"),
    [
        ("inside_contcat", "sheet.png", "Did you mean 'inside_contact'"),
        ("inside_contact", "sheet.txt", r"sheet\.txt should end in \.png"),
        ("inside_contact", "a file/sheet.png", "Cannot write .*a file"),
        ("anaphora_plural", "sheet.png", "has no images"),
    ],
)
def test_bad_input_is_refused(tmp_path, task, out, message):
    (tmp_path / "a file").touch()
    with pytest.raises(MasksweepError, match=message):
        preview(task, FEW, tmp_path / out)
