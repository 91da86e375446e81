"""State saved by each released format must open, whole, and go on as an unbroken run would."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.serving import Service
from tests.support import ROOT

OPTIONS = (
    *("--id=id", "--score=a", "--score=b", "--by=side", "--weight=weight", "--threshold=0.333"),
    *("--window=10m", "--window=500", "--window=all", "--max-bins=64", "--reference=reference.bin"),
)
SAVED_ROWS, QUEUED_ROWS, ROWS = 5000, 5100, 7000


def events():
    """Made by arithmetic alone, so that they never change. Model a breaks at row 3,000."""
    row = np.arange(ROWS)
    label, noise = row * 7919 % 10 < 4, row * row * 2_654_435_761 % 1009 / 1009
    return pd.DataFrame(
        {
            "id": row,
            "timestamp": 1_714_564_800 + row // 2,
            "label": label,
            "a": (0.7 * noise + 0.3 * label * (row < 3000)).round(4),
            "b": (0.8 * noise + 0.2 * label).round(4),
            "weight": 1 + row % 3,
            "side": np.where(row % 4, "left", "right"),
        }
    )


def post(service, start, end):
    """Each label comes 200 rows after its prediction. Returns the count of events so far."""
    rows = events()
    labels = rows[max(start - 200, 0) : end - 200][["id", "label", "timestamp"]]
    predictions = rows[start:end].drop(columns="label")
    sides = predictions, labels.assign(timestamp=labels.timestamp + 100)
    assert service.post(event for side in sides for event in side.to_dict("records"))[0] == 200
    return 2 * end - 200


@pytest.mark.parametrize(
    "archive", sorted(ROOT.glob("tests/fixtures/state-*.tar.xz")), ids=lambda path: path.name
)
def test_it_opens_and_goes_on(archive, tmp_path):
    """An archive holds a checkpoint after SAVED_ROWS, and up to QUEUED_ROWS in its inbox."""
    shutil.unpack_archive(archive, tmp_path)
    with Service(tmp_path, "serve", *OPTIONS, "--state-dir=state") as service:
        resumed = service.metrics_after(post(service, QUEUED_ROWS, ROWS))
        assert f"after {2 * SAVED_ROWS - 200} events" in service.log
    with Service(tmp_path, "serve", *OPTIONS, "--no-state") as service:
        post(service, 0, SAVED_ROWS)
        post(service, SAVED_ROWS, QUEUED_ROWS)
        unbroken = service.metrics_after(post(service, QUEUED_ROWS, ROWS))
    assert resumed.results() == pytest.approx(unbroken.results(), rel=1e-9)
    assert resumed.value("drift", model="a", kind="roc_auc") == 1
    assert (resumed.value("pending_predictions"), resumed.value("join_matched_total")) == (
        200,
        6800,
    )
