import numpy as np
import pytest

from masksweep.masks.overlap import overlap, overlaps


def bits(text):
    return np.array([digit == "1" for digit in text])


def test_the_union_is_of_all_three_masks():
    row = overlap([bits("110000"), bits("101000"), bits("100100")], 6)
    assert (row["intersection"], row["union"], row["iou"]) == (1, 4, 0.25)


def test_independent_masks_overlap_at_the_chance_level():
    rng = np.random.default_rng(0)
    row = overlap([rng.random(400_000) < share for share in (0.2, 0.5, 0.4)], 400_000)
    assert row["iou"] == pytest.approx(row["chance_iou"], rel=0.03)
    assert row["chance_iou"] == pytest.approx(0.04 / 0.76, rel=0.01)


def test_empty_masks_have_no_overlap_to_speak_of():
    assert overlap([bits("00"), bits("00")], 2)["iou"] is None


def test_subroutines_are_compared_by_their_intersections_where_both_mask():
    first = [
        {"early": bits("11"), "late": bits("1110")},
        {"early": bits("10"), "late": bits("1101")},
    ]
    second = [{"late": bits("0111")}, {"late": bits("0110")}]
    rows = overlaps([first, second], {"early": 2, "late": 4})
    assert [(r["tensor"], r["comparison"], r["side"], r["iou"]) for r in rows] == [
        ("early", "within", 0, 1 / 2),
        ("late", "within", 0, 2 / 4),
        ("late", "within", 1, 2 / 3),
        ("late", "between", None, 1 / 3),
    ]
