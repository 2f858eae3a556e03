import csv
import json
import random
import shutil
from collections import Counter
from dataclasses import asdict

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pydantic import ValidationError

from masksweep.cli.preview import preview
from masksweep.core.errors import MasksweepError
from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import TaskEntry
from masksweep.datasets.own import entries, rows, table
from masksweep.datasets.own.pictures import Look, Picture
from masksweep.datasets.own.spec import OwnTask
from masksweep.datasets.problems import SETS, ProblemSet
from masksweep.datasets.task import BOTH, CELLS, NEITHER, ONLY_A, ONLY_B

HEADER = ["text", "mood", "past", "author"]
KEYS = {"file": "t.csv", "input": "text", "subroutines": {"mood": "good", "past": True}}
DATA = DataSettings(train=60, val=30, test=30, partition_val=30, partition_test=30, image_size=32)


def reviews(per_cell=20, cells=CELLS, authors=10):
    """Each text spells out its own labels and author."""
    labels = [("good" if cell.a else "bad", str(cell.b)) for cell in cells]
    return [
        [f"{mood}, {past} {n} by a{n % authors}", mood, past, f"a{n % authors}"]
        for mood, past in labels
        for n in range(per_cell)
    ]


def write(folder, records, name="t.csv", header=HEADER, encoding="utf-8", **dialect):
    folder.mkdir(exist_ok=True)
    with (folder / name).open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows([header, *records])


def entry(folder, records=None, **keys):
    if records is not None:
        write(folder, records)
    return OwnTask(**{**KEYS, **keys}).entry(folder)


def problems(own, data=DATA, name="reviews"):
    return {key: list(ProblemSet(name, data, *key, own).generate()) for key in SETS}


def pools(own, seed=0):
    return own.build(DataSettings(seed=seed)).pools


def items_by_split(own, data=DATA):
    found = {"train": set(), "val": set(), "test": set()}
    for (_, split), drawn in problems(own, data).items():
        found[split].update(item for problem in drawn for item in problem.items)
    return found


def assert_disjoint(sets):
    sets = list(sets)
    assert sum(map(len, sets)) == len(set().union(*sets))


@pytest.mark.parametrize("cells", [CELLS, CELLS[:3]])
def test_problems_hold_distinct_items_of_the_right_cells(tmp_path, cells):
    sets = problems(entry(tmp_path, reviews(cells=cells)))
    for problem in (problem for drawn in sets.values() for problem in drawn):
        assert len(set(problem.items)) == 4
        assert [
            (text.startswith("good"), "True" in text) for text in problem.items
        ] == problem.cells
    assert {p.cells[3] for p in sets["base", "train"]} == set(cells) - {BOTH}
    assert {p.cells[3] for p in sets["partition_a", "test"]} == {ONLY_B}
    assert {p.cells[0] for p in sets["mask_a", "train"]} == {BOTH, ONLY_A}


def test_duplicates_never_cross_splits(tmp_path):
    records = reviews()
    records += [[f" {text.upper()} ", *labels] for text, *labels in records]
    found = items_by_split(entry(tmp_path, records))
    assert_disjoint({text.lower() for text in texts} for texts in found.values())
    assert sum(map(len, found.values())) > 70


def test_every_cell_is_shared_out_in_proportion(tmp_path):
    records = reviews(200, [BOTH]) + reviews(20, [ONLY_A]) + reviews(60, [ONLY_B, NEITHER])
    dealt = pools(entry(tmp_path, records))
    sizes = [[len(dealt[split, cell]) for split in ("train", "val", "test")] for cell in CELLS]
    assert sizes == [[140, 30, 30], [14, 3, 3], [42, 9, 9], [42, 9, 9]]


@pytest.mark.parametrize("authors", [3, 10])
def test_a_group_stays_in_one_split(tmp_path, authors):
    own = entry(tmp_path, reviews(authors=authors), group="author")
    splits = [items_by_split(own, DATA.model_copy(update={"seed": seed})) for seed in range(3)]
    for found in splits:
        assert_disjoint({text.split()[-1] for text in texts} for texts in found.values())
    assert len({frozenset(text.split()[-1] for text in s["test"]) for s in splits}) > 1


def test_groups_that_share_an_item_count_as_one(tmp_path):
    records = reviews(authors=3)
    records.append([*records[0][:3], "a1"])
    with pytest.raises(MasksweepError, match=r"t\.csv: the groups in the column 'author'.* in 2 "):
        entry(tmp_path, records, group="author")


def test_a_group_may_be_spelt_in_several_ways(tmp_path):
    records = [[*record[:3], record[3][1:]] for record in reviews()]
    plain = entry(tmp_path, records, group="author")
    records[1][3], records[2][3] = "1.0", "\N{FULLWIDTH DIGIT TWO}"
    assert entry(tmp_path, records, group="author").content == plain.content


def test_a_large_group_goes_to_training(tmp_path):
    records = reviews(100, authors=100)
    for record in records[::2]:
        record[3] = "prolific"
    own = entry(tmp_path, records, group="author")
    for seed in range(3):
        sizes = Counter()
        for (split, _), pool in pools(own, seed).items():
            sizes[split] += len(pool)
        assert sizes == {"train": 280, "val": 60, "test": 60}


def test_the_seed_decides_the_splits(tmp_path):
    own = entry(tmp_path, reviews(100))
    assert set(pools(own, 0)["test", BOTH]) != set(pools(own, 1)["test", BOTH])


def test_row_order_name_and_place_change_nothing(tmp_path):
    records = reviews()
    records += [[text.upper(), *labels] for text, *labels in records[:10]]
    first = entry(tmp_path / "first", records, group="author")
    random.Random(0).shuffle(records)
    write(tmp_path / "other place", records, "u.csv")
    moved = entry(tmp_path / "other place", file="u.csv", group="author")
    assert problems(first) == problems(moved, name="renamed")
    assert ProblemSet("a", DATA, *SETS[0], first).key == ProblemSet("b", DATA, *SETS[0], moved).key


def test_content_and_choices_change_the_key(tmp_path):
    edited, relabelled = reviews(21), reviews(21)
    edited[5][0] += "!"
    relabelled[5][1] = "bad"
    variants = [
        entry(tmp_path, edited),
        entry(tmp_path, relabelled),
        entry(tmp_path, reviews(21)),
        entry(tmp_path, group="author"),
        entry(tmp_path, subroutines={"mood": "bad", "past": True}),
        entry(tmp_path, subroutines={"past": True, "mood": "good"}),
    ]
    assert len({ProblemSet("t", DATA, *SETS[0], own).key for own in variants}) == len(variants)


def test_an_entry_survives_json_and_notices_a_later_edit(tmp_path):
    own = entry(tmp_path, reviews(), subroutines={"past": True, "mood": "good"})
    expected = problems(own)
    stored = TaskEntry(**json.loads(json.dumps(asdict(own), sort_keys=True)))
    entries._sources.clear()
    assert problems(stored) == expected
    entries._sources.clear()
    write(tmp_path, reviews(21))
    with pytest.raises(MasksweepError, match=r"t\.csv has changed"):
        problems(stored)


def test_the_table_is_parsed_once(tmp_path, monkeypatch):
    own = entry(tmp_path, reviews())
    monkeypatch.delattr(table, "read_rows")
    assert len(problems(own)) == 13


def test_problem_counts_follow_the_table(tmp_path):
    small, large = (entry(tmp_path, reviews(n)).defaults["data"] for n in (100, 1000))
    assert (small["train"], small["val"], small["partition_test"]) == (1120, 120, 120)
    assert (large["train"], large["val"], large["partition_test"]) == (10_000, 500, 1000)


def test_every_way_to_save_a_table_gives_the_same_task(tmp_path):
    records = reviews()
    for record, text in zip(records, ["NA", "null", "007", 'a "b";\nç\u2028d'], strict=False):
        record[0] = text
    own = entry(tmp_path, records)
    assert {"NA", "null", "007", 'a "b";\nç\u2028d'} <= set().union(*items_by_split(own).values())

    spellings = {"True": ["TRUE", "1", "yes", "1.0"], "False": ["false", "0", "No", "0.0"]}
    messy = [[t, f" {m.title()}", spellings[p][n % 4], a] for n, (t, m, p, a) in enumerate(records)]
    messy = [[], [" Text ", "MOOD", "past ", "author", ""], ["", "", "", ""], *messy, []]
    write(tmp_path, messy, "excel.csv", ["Reviews; 2024"], "utf-8-sig", delimiter=";")
    write(tmp_path, records, "t.tsv", delimiter="\t", lineterminator="\n")
    objects = [{"past": p == "True", "text": t, "mood": m} for t, m, p, _ in records]
    lines = "\r\n".join(json.dumps(row, ensure_ascii=False) for row in objects)
    (tmp_path / "t.jsonl").write_text(lines, encoding="utf-8-sig")
    pq.write_table(pa.Table.from_pylist(objects), tmp_path / "t.parquet")
    for file in ("excel.csv", "t.tsv", "t.jsonl", "t.parquet"):
        assert entry(tmp_path, file=file).content == own.content, file


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"so so,neutral,True,a", "row 82: 'neutral' is one of 3 values in the column 'mood'"),
        (b"so so,good, ,a", "row 82: the column 'past' is blank"),
        (b"so so,good", "row 82: the column 'past' is blank"),
        (b"so so,good,True,", "row 82: the column 'author' is blank"),
        (b"so so,good,True,#N/A", r"row 82: the column 'author' is blank \(#N/A\)"),
        (b" ,good,True,a", "row 82: 'text' is blank"),
        (b'"GOOD, True 0 by a0",bad,True,a', "row 82: .* mood = 'bad', .* row 2 has mood = 'good'"),
        (b"well, yes,good,True,a", "row 82: .* beyond the header's 4 columns"),
        (b'"open,good,True,a\nnext,good,True,a', "row 82: a quote is out of place"),
        (b"caf\xe9,good,True,a", "line 82: not UTF-8"),
        pytest.param(b"x" * 100_001 + b",good,True,a", "row 82: .* 100,001 characters", id="long"),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, message):
    write(tmp_path, reviews())
    with (tmp_path / "t.csv").open("ab") as file:
        file.write(line)
    with pytest.raises(MasksweepError, match=rf"t\.csv, {message}"):
        entry(tmp_path, group="author")


@pytest.mark.parametrize(
    ("records", "keys", "message"),
    [
        (reviews(), {"input": "txt"}, "no column 'txt'. Did you mean 'text'"),
        (reviews(), {"file": "absent.csv"}, r"Cannot read .*absent\.csv"),
        (reviews(), {"file": "absent.parquet"}, r"Cannot read .*absent\.parquet"),
        (reviews(), {"file": "t.ods"}, "Save the table as CSV"),
        (reviews(), {"subroutines": {"mood": "fine", "past": 1}}, "never has the value 'fine'"),
        ([], {}, "has no rows"),
        (
            reviews(cells=[BOTH, ONLY_A, NEITHER]),
            {},
            "no row has mood other than 'good' and past =",
        ),
        (reviews()[:62] * 10, {}, r"only 2 distinct items \(rows 62, 63\).* remove them all"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, records, keys, message):
    with pytest.raises(MasksweepError, match=message):
        entry(tmp_path, records, **keys)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "has no rows"),
        ("t.csv", "text,mood,past,Mood\na,b,c,d", "2 columns are named 'mood'"),
        ("t.jsonl", '\n{"text": "a", "mood": "good"}', "row 2: there is no column 'past'"),
        ("t.jsonl", '{"text": 1.10, "mood": "good", "past": 1}', "row 1: .* not text"),
        ("t.jsonl", '{"text": "a", "mood": NaN, "past": 1}', "row 1: the column 'mood' is blank"),
        ("t.jsonl", '{"text": "\\ud83d", "mood": 1, "past": 1}', "row 1: .* half of a character"),
        ("t.jsonl", '["a", "b", "c", "d"]', "row 1: .* as `problems`"),
        pytest.param("t.jsonl", "[" * 100_000, "row 1: .* not valid JSON", id="deep"),
        ("t.parquet", "text,mood,past", "not valid Parquet"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(MasksweepError, match=message):
        entry(tmp_path, file=name)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_BYTES"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(rows, limit, 50)
    with pytest.raises(MasksweepError, match="limit"):
        entry(tmp_path, reviews())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"input": "text"}, "exactly one"),
        ({**KEYS, "python": "m:C"}, "exactly one"),
        ({**KEYS, "input": None}, "`input` beside `file`"),
        ({**KEYS, "input": "Mood"}, "other columns"),
        ({**KEYS, "subroutines": ["a", "b"]}, "two columns"),
        ({**KEYS, "subroutines": {"a": 1}}, "two columns"),
        ({**KEYS, "subroutines": {"a": 1, "b": [1, 2]}}, "one value"),
        ({"problems": "p", "subroutines": {"a": 1, "b": 1}}, "two names"),
        ({"problems": "p", "subroutines": ["a", "a"]}, "different"),
        ({"python": "m:C", "group": "g"}, "leave out `group`"),
    ],
)
def test_keys_must_fit_one_source(keys, message):
    with pytest.raises(ValidationError, match=message):
        OwnTask(**keys)


def test_a_study_may_add_keys(tmp_path):
    class Choice(OwnTask):
        name: str

    write(tmp_path, reviews())
    assert not Choice(name="anaphora_plural").is_own
    assert Choice(name="reviews", **KEYS).entry(tmp_path) == entry(tmp_path)


def test_the_preview_counts_each_split(tmp_path, capsys):
    preview("reviews", DATA, None, entry(tmp_path, reviews()))
    printed = capsys.readouterr().out
    assert "  -mood +past  bad, True" in printed
    assert "+mood -past 14 3 3" in " ".join(printed.split())


@pytest.fixture
def album(tmp_path):
    """Red is a picture's own number; green and blue are its labels."""
    records = reviews()
    (tmp_path / "set" / "pictures").mkdir(parents=True)
    for number, record in enumerate(records):
        record[0] = f"pictures/{number}.PNG"
        colour = (number, record[1] == "good", record[2] == "True")
        Image.new("RGB", (8, 8), colour).save(tmp_path / "set" / record[0])
    write(tmp_path / "set", records)
    return records


def test_images_keep_their_labels_and_copies_stay_together(tmp_path, album):
    folder = tmp_path / "set"
    alone = entry(tmp_path, file="set/t.csv")
    for number, (path, *labels) in enumerate(album[:20]):
        shutil.copy(folder / path, folder / f"pictures/copy {number}.png")
        album.append([f"pictures\\copy {number}.png", *labels])
    own = entry(folder, album)
    assert (own.input, own.content) == ("image", alone.content)
    assert set(OwnTask(**KEYS).shipped_files(folder)) == {
        folder / "t.csv",
        *folder.glob("pictures/*"),
    }
    numbers = {"train": set(), "val": set(), "test": set()}
    for (_, split), drawn in problems(own).items():
        for problem in drawn:
            images = np.stack(problem.items)
            assert (images.shape, images.dtype) == ((4, 32, 32, 3), np.uint8)
            assert list(map(tuple, images[:, 0, 0, 1:])) == problem.cells
            numbers[split].update(images[:, 0, 0, 0])
    assert_disjoint(numbers.values())


def test_an_edited_image_changes_the_task(tmp_path, album):
    before = entry(tmp_path / "set")
    Image.new("RGB", (8, 8), "teal").save(tmp_path / "set/pictures/0.PNG")
    assert entry(tmp_path / "set").content != before.content
    with pytest.raises(MasksweepError, match=r"0\.PNG has changed"):
        problems(before)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent.png", r"there is no image .*absent\.png"),
        ("words.png", "cannot read the image .* unknown format"),
        ("cut.png", "cannot read the image"),
        ("cut.jpg", "cannot read the image"),
        ("pictures/3", "the column 'text' holds paths"),
        ("copy.png", ".* the same image in row 2 has mood = 'good'"),
    ],
)
def test_a_bad_image_is_named(tmp_path, album, path, message):
    folder = tmp_path / "set"
    (folder / "words.png").write_text("not found")
    shutil.copy(folder / album[0][0], folder / "copy.png")
    for cut in (folder / "cut.png", folder / "cut.jpg"):
        Image.effect_noise((64, 64), 50).save(cut)
        cut.write_bytes(cut.read_bytes()[:-300])
    with pytest.raises(MasksweepError, match=rf"t\.csv, row 82: {message}"):
        entry(folder, [*album, [path, "bad", "True", "a"]])


def test_a_text_may_end_like_an_image(tmp_path):
    assert entry(tmp_path, [*reviews(), ["see me.png", "bad", "True", "a"]]).input == "text"


def loaded(file, image, **options):
    image.save(file, **options)
    return Picture.at(file, "").load(32)


def test_a_photo_is_turned_upright_and_keeps_its_shape(tmp_path):
    photo, exif = Image.new("RGB", (400, 200), "black"), Image.Exif()
    photo.paste("red", (0, 0, 200, 200))
    exif[0x0112] = 6  # shown after a quarter turn clockwise, which brings the left to the top
    pixels = loaded(tmp_path / "photo.jpg", photo, exif=exif)
    assert (pixels[:, :8] == 255).all() and (pixels[:, 24:] == 255).all()
    assert np.allclose(pixels[:12, 8:24], (255, 0, 0), atol=8)
    assert np.allclose(pixels[20:, 8:24], 0, atol=8)


@pytest.mark.parametrize(
    ("image", "options", "grey"),
    [
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), {}, 255),
        (Image.new("LA", (9, 9), (0, 51)), {}, 204),
        (Image.new("P", (9, 9), 0), {"transparency": 0}, 255),
        (Image.fromarray(np.full((9, 9), 0x4000, np.uint16)), {}, 64),
    ],
)
def test_transparency_and_depth(tmp_path, image, options, grey):
    assert (loaded(tmp_path / "image.png", image, **options) == grey).all()


@pytest.mark.parametrize(
    "texts",
    [
        ['"We left, she began.', 'And we came home."'],
        ['"Great" is not the word.', 'a 5" nail'],
        ['"Hello"', "plain"],
    ],
)
def test_quotation_marks_in_tab_separated_text_read_as_typed(tmp_path, texts):
    records = reviews()
    records[3][0], records[9][0] = texts
    (tmp_path / "t.tsv").write_text("".join("\t".join(row) + "\n" for row in [HEADER, *records]))
    assert entry(tmp_path, file="t.tsv").content == entry(tmp_path, records).content


def test_two_stray_quotes_in_a_csv_swallow_no_rows(tmp_path):
    records = [[text.replace(",", ""), *labels] for text, *labels in reviews(30)]
    records[3][0], records[9][0] = '"We left', 'home."'
    (tmp_path / "t.csv").write_text("".join(",".join(row) + "\n" for row in [HEADER, *records]))
    with pytest.raises(MasksweepError, match=r"row 5: a quote is out of place, and takes in"):
        entry(tmp_path)


def test_json_workbooks_and_frames_give_the_same_task(tmp_path):
    expected, frame = entry(tmp_path, reviews()).content, pd.DataFrame(reviews(), columns=HEADER)
    frame.to_json(tmp_path / "list.json", orient="records", indent=2)
    frame.to_json(tmp_path / "lines.json", orient="records", lines=True)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="rows", startrow=2)
    for file in ("list.json", "lines.json", "t.xlsx"):
        assert entry(tmp_path, file=file).content == expected


@pytest.mark.parametrize(
    ("column", "words"),
    [("split", "012"), ("usage", ["Train", "dev", "test"]), ("set", ["train", "train", "test"])],
)
def test_a_tables_own_split_is_kept_and_never_passed_over(tmp_path, column, words):
    records = [[*row[:3], words[max(n % 5 - 2, 0)]] for n, row in enumerate(reviews(50))]
    write(tmp_path, records, header=[*HEADER[:3], column])
    for keys in ({}, {"group": column}):
        with pytest.raises(MasksweepError, match=f"Keep those with `split: {column}`"):
            entry(tmp_path, **keys)
    given = {text: words.index(split) for text, *_, split in records}
    found = items_by_split(entry(tmp_path, split=column))
    assert {given[text] for text in found["test"]} == {2}
    assert {given[text] for text in found["train"]} == {0}
    assert {given[text] for text in found["val"]} == {words.index(words[1])}
    assert_disjoint(found.values())
    assert entry(tmp_path, split=False).content != entry(tmp_path, split=column).content
    write(tmp_path, [*records, [*records[0][:3], words[2]]], header=[*HEADER[:3], column])
    with pytest.raises(MasksweepError, match="No item may cross splits"):
        entry(tmp_path, split=column)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(("suffix", "channels"), [("png", 1), ("png", 3), ("pgm", 1), ("tif", 1)])
def test_deep_images_keep_their_content_and_their_relative_brightness(
    tmp_path, bits, suffix, channels
):
    pictures = []
    for name, value in (("bright", 2**bits - 1), ("dim", 2 ** (bits - 3))):
        cv2.imwrite(
            str(file := tmp_path / f"{name}.{suffix}"), np.full((9, 9, channels), value, np.uint16)
        )
        pictures.append(Picture.at(file, ""))
    assert [np.unique(each.load(32, Look.of(pictures))).tolist() for each in pictures] == [
        [255],
        [32],
    ]


def test_a_white_shape_on_nothing_stays_visible(tmp_path):
    image = Image.new("RGBA", (32, 32))
    image.paste("white", (8, 8, 24, 24))
    assert np.unique(loaded(tmp_path / "shape.png", image)).tolist() == [128, 255]
