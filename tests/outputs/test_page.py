"""What the page is sent. test_page_browser.py checks what it then shows."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from plotly.graph_objects import Figure
from sklearn import metrics

from rocstream import Monitor
from rocstream.drift.results import Cause
from rocstream.join import JoinStats
from rocstream.outputs.page import LivePage, live
from rocstream.outputs.report import Report
from rocstream.snapshot import RecentRejection, Snapshot
from tests.outputs.simulated import START, histogram, incident, sample, with_fields

DAY = 86_400


def view(source, **query):
    snapshot = source if isinstance(source, Snapshot) else source.snapshot()
    return json.loads(LivePage().get("/view.json", query, Report("", snapshot)).body)


def cards(source, **query):
    found = {card["id"]: card for card in view(source, **query)["cards"]}
    for card in found.values():
        Figure(card.get("figure"))  # refuses any attribute that Plotly does not know
    return found


def tiles(found):
    return {tile["label"]: tile for tile in found["subject"]["tiles"]}


def rows(card):
    table = card["table"]
    return {row[0]: dict(zip(table["columns"], row, strict=True)) for row in table["rows"]}


def legend(card):
    return [trace["name"] for trace in card["figure"]["data"] if trace.get("showlegend")]


def trace(card, uid):
    return next((one for one in card["figure"]["data"] if one.get("uid") == uid), None)


def two_models(*incidents):
    monitor = Monitor(["all"])
    times = START + np.arange(6000)
    monitor.update_many(*sample(6000), model=["churn", "fraud"] * 3000, time=times)
    return replace(monitor.snapshot(), incidents=incidents)


def test_the_numbers_are_those_of_scikit_learn():
    y_true, y_score = sample(1500)
    noisy = (y_score + np.random.default_rng(1).random(1500)) / 2
    monitor = Monitor(["all"], threshold=0.4)
    monitor.update_many(y_true, {"old": y_score, "new": noisy})
    found = cards(monitor, model="new")
    auc = metrics.roc_auc_score(y_true, noisy)
    assert {label: tile["value"] for label, tile in tiles(found).items() if label != "State"} == {
        "ROC AUC": f"{auc:.4f}",
        "Average precision": f"{metrics.average_precision_score(y_true, noisy):.4f}",
        "Labelled events": "1,500",
    }
    difference = f"{auc - metrics.roc_auc_score(y_true, y_score):+.4f}"
    assert rows(found["comparisons"])["new"]["ROC AUC difference"] == difference
    assert found["comparisons"]["text"].startswith(
        "Over all events, new ranks worse than old, by 0."
    )

    chooser = found["threshold"]["chooser"]
    for threshold, tp, fp in filter(
        None, [chooser["in_use"], *chooser["goals"].values(), *chooser["points"]]
    ):
        flagged = noisy >= float(threshold)
        assert (tp, fp) == (flagged[y_true].sum(), flagged[~y_true].sum())
    assert sum(chooser["goals"]["Flag the top 100"][1:]) == 100


@pytest.mark.parametrize(("prevalence", "first"), [(0.3, "roc"), (0.02, "pr")])
def test_rare_positives_put_precision_first(prevalence, first):
    monitor = Monitor(["all"])
    monitor.update_many(*sample(3000, prevalence))
    found, rare = cards(monitor), first == "pr"
    assert next(name for name in found if name in ("roc", "pr")) == first
    assert list(tiles(found))[1] == ("Average precision" if rare else "ROC AUC")
    assert any("flatters" in note for note in view(monitor)["notes"]) == rare


def test_multiclass_shows_the_means_and_the_classes_left_out():
    rng = np.random.default_rng(0)
    y_true, y_score = rng.integers(0, 3, 600), rng.dirichlet([1] * 4, 600)
    monitor = Monitor(["all"], classes=[0, 1, 2, 3])
    monitor.update_many(y_true, y_score, model=["a", "b"] * 300, segment="web")
    aucs = [metrics.roc_auc_score(y_true[1::2] == one, y_score[1::2, one]) for one in range(3)]
    for segment in {}, {"segment": "web"}:
        found = cards(monitor, model="b", **segment, **{"class": "2"})
        assert tiles(found)["Macro ROC AUC"]["value"] == f"{np.mean(aucs):.4f}"
        assert rows(found["models"])["b"]["left out"] == "3"
        assert rows(found["classes"])["2"]["ROC AUC"] == f"{aucs[2]:.4f}"
        assert found["classes"]["table"]["links"][2] == {"model": "b", "class": "2"} | segment
        assert legend(found["roc"]) == ["0", "1", "2"]
        assert found["threshold"]["chooser"]["points"][-1][1] == (y_true[1::2] == 2).sum()
        assert rows(found["segments"])["web"]["macro ROC AUC"] == f"{np.mean(aucs):.4f}"
    assert view(monitor)["notes"] == ["Left out of the means, with no events in this window: 3."]


def test_logits_have_no_reliability_and_no_default_threshold():
    monitor = Monitor(["all"])
    monitor.update_many([0, 1, 0, 1], [-3, 2, 1, 4])
    found = cards(monitor)
    assert "not probabilities" in found["reliability"]["reason"]
    assert "--threshold" in found["threshold"]["footnote"]
    assert found["threshold"]["chooser"]["in_use"] is None


def test_each_absent_figure_has_a_true_reason():
    monitor = Monitor([2, "all"])
    monitor.update_many([0, 0], [0.1, 0.7], model="negative")
    monitor.update_many([1, 0, 0, 0], [0.8, 0.1, 0.7, 0.2], model="one positive")
    found = cards(monitor, model="negative")
    assert (
        tiles(found)["ROC AUC"] | {"value": "-", "detail": "no positives"}
        == tiles(found)["ROC AUC"]
    )
    assert not any("reason" in card and "caption" in card for card in found.values())
    assert "both positives and negatives" in found["history"]["reason"]
    assert "Check the positive label" in view(monitor, model="negative")["notes"][0]

    (note,) = view(monitor, model="one positive", window="2")["notes"]
    assert note.startswith("No event is positive here") and "label" not in note
    found = cards(monitor, model="one positive", window="all")
    assert tiles(found)["ROC AUC"]["detail"] == "too few of one class for an interval"
    lines = [one for one in found["history"]["figure"]["data"] if "text" in one]
    assert [line["text"] for line in lines] == [["4 events"]]


def test_unlabelled_scores_give_marked_estimates():
    y_true, y_score = sample(10_000)
    monitor = Monitor(["all"], reference=histogram(y_true, y_score))
    monitor.update_many(None, y_score)
    found = cards(monitor)
    estimate = tiles(found)["Estimated ROC AUC"]
    assert estimate["value"].startswith("≈ 0.") and estimate["detail"].startswith("Not measured")
    assert tiles(found)["ROC AUC"]["value"] == "-"
    assert found["threshold"]["reason"] == "No labelled event is in this window."


def test_an_open_incident_leads_whichever_model_is_chosen():
    snapshot = two_models(incident("fraud"))
    assert view(snapshot)["chosen"]["model"] == "fraud"
    found = cards(snapshot, model="churn")
    notice = found["lead"]["notices"][0]
    assert next(iter(found)) == "lead" and notice["text"] == "Ranking got worse in country de."
    assert dict(notice["facts"]) == {
        "began": "2023-11-14T23:13:20Z",
        "alarm": "2023-11-14T23:28:20Z",
        "size": "-0.330 in ROC AUC",
        "where": "country de",
    }
    assert notice["links"][1][1] == {"model": "fraud", "field": "country", "segment": "de"}
    assert notice["accept"]["series"] == [notice["links"][1][1]]
    assert rows(found["models"])["fraud"]["state"] == "incident"
    assert trace(found["history"], "incident") is None
    assert trace(cards(snapshot)["history"], "incident")["x"][0] == (START + 3600) * 1000


@pytest.mark.parametrize(("ended", "tone"), [("accepted", ""), ("recovered", "fine")])
def test_an_ended_incident_says_how_and_when(ended, tone):
    snapshot = two_models(incident("churn", ended=ended, end_time=START + 5000, end_event=5000))
    found = cards(snapshot, model="churn")
    state = tiles(found)["State"]
    assert (state["value"], state["tone"]) == (ended.title(), tone)
    assert state["detail"] == "at 2023-11-14T23:36:40Z"
    assert f"ended as {ended} at 2023-11-14T23:36:40Z" in found["lead"]["notices"][0]["text"]


@pytest.mark.parametrize(
    ("fields", "reset"),
    [
        ({"causes": ()}, [{"model": "fraud"}]),
        ({"causes": (Cause("model_version", "7", 0.9, 0.7),)}, [{"model": "fraud"}]),
        ({"causes": (), "kinds": ("labels_stopped",)}, None),
    ],
)
def test_what_accepting_resets(fields, reset):
    accept = cards(two_models(incident(**fields)))["lead"]["notices"][0]["accept"]
    assert (accept and accept["series"]) == reset


def test_recent_scores_are_set_against_the_usual_ones_and_the_history_has_its_band():
    (y_true, y_score), monitor = sample(40_000), Monitor(["all"])
    monitor.update_many(y_true[:20_000], y_score[:20_000])
    monitor.update_many(y_true[20_000:], y_score[20_000:] ** 0.25)
    found = cards(monitor)
    usual, recent = (trace(found["shift"], name) for name in ("usual", "recent"))
    top = float(usual["text"][-1].removeprefix("from "))
    assert usual["y"] == pytest.approx([0.1] * 10, abs=0.03)
    assert recent["y"][-1] == pytest.approx((y_score**0.25 >= top).mean(), abs=0.04)
    (band,) = (one for one in found["history"]["figure"]["data"] if one["name"] == "usual range")
    assert min(band["y"]) < metrics.roc_auc_score(y_true, y_score) < max(band["y"])


def test_a_long_history_has_its_recent_part_in_finer_steps():
    monitor = Monitor(["all"], drift=False)
    monitor.update_many(*sample(200_000), time=START + np.linspace(0, 300 * DAY, 200_000))
    found = cards(monitor)
    steps_s = {
        name: np.diff(next(one["x"] for one in found[name]["figure"]["data"] if "meta" in one))
        / 1000
        for name in ("history", "recent", "precision-history")
    }
    assert steps_s["recent"].min() < DAY / 3 and steps_s["history"].min() > 2 * DAY
    assert steps_s["precision-history"].tolist() == steps_s["history"].tolist()


def test_a_calm_page_says_what_is_watched_and_how_fresh_it_is():
    def notice(size, age_s=0, **options):
        monitor = Monitor(["all"], **options)
        monitor.update_many(*sample(size), time=time.time() - age_s - np.arange(size)[::-1])
        (found,) = cards(monitor)["lead"]["notices"]
        return found["heading"], found["tone"], found["text"]

    heading, tone, text = notice(30_000, age_s=150)
    assert (heading, tone) == ("No open incident", "fine")
    assert text.startswith("Watching default for changes in ROC AUC")
    assert text.endswith("The newest event is 2 minutes old.")
    assert notice(10)[:2] == ("Warming up", "")
    assert notice(10, drift=False)[:2] == ("Drift is not tested", "")
    heading, tone, text = notice(30_000, age_s=9.1 * DAY)
    assert (heading, tone) == ("The data is old", "warning") and "is 9 days old" in text


def test_a_model_that_ended_early_does_not_date_the_page():
    monitor = Monitor(["all"])
    for model, end in ("early", START), ("late", START + 3 * DAY):
        monitor.update_many(*sample(200), model=model, time=end - np.arange(200)[::-1])
    shown = view(monitor, model="early")
    assert shown["status"] == "400 events, up to 2023-11-17T22:13:20Z"
    assert any("early was at 2023-11-14T22:13:20Z, 3 days before" in n for n in shown["notes"])


def test_the_best_segment_comes_first_when_it_has_fallen_most():
    monitor, names = Monitor([12_000]), [f"shop={number}" for number in range(4)]
    for seed, best_gap in enumerate([3, 3, 3, 3, 3, 1.6]):
        parts = [
            sample(12_000, gap=gap, seed=seed * 4 + at)
            for at, gap in enumerate([1, 1, 1, best_gap])
        ]
        y_true, y_score = (
            np.stack(columns, axis=1).ravel() for columns in zip(*parts, strict=True)
        )
        monitor.update_many(y_true, y_score, segment=names * 12_000)
    found = cards(with_fields(monitor.snapshot()))
    table = rows(found["segments"])
    assert (
        next(iter(table))
        == found["ranking"]["figure"]["layout"]["yaxis"]["ticktext"][0]
        == "shop 3"
    )
    assert table["shop 3"]["ROC AUC"] == max(row["ROC AUC"] for row in table.values())


def test_a_segment_opens_with_its_own_results():
    y_true, y_score = sample(900)
    monitor = Monitor(["all"])
    monitor.update_many(y_true, y_score, segment=["country=de", "language=de", "de"] * 300)
    snapshot = with_fields(monitor.snapshot())
    links = cards(snapshot)["segments"]["table"]["links"]
    for link in links:
        first = ["country", "language", None].index(link.get("field"))
        auc = metrics.roc_auc_score(y_true[first::3], y_score[first::3])
        assert tiles(cards(snapshot, **link))["ROC AUC"]["value"] == f"{auc:.4f}"
        assert view(snapshot, **link)["chosen"] == link | {"window": "all"}
    assert len(links) == 3


def test_many_models_and_segments_make_a_small_view():
    y_true, y_score = sample(30_000)
    monitor = Monitor(["all"], drift=False)
    monitor.update_many(y_true, y_score, model="m00", segment=np.arange(30_000) % 1000)
    monitor.update_many(y_true, y_score, model=[f"m{at % 99 + 1:02}" for at in range(30_000)])
    assert len(json.dumps(view(monitor))) < 500_000
    found = cards(monitor)
    assert (len(rows(found["models"])), len(rows(found["segments"]))) == (100, 1000)
    assert "12 of 100 models" in found["roc"]["caption"]
    assert {"m00", "m57"} < set(legend(cards(monitor, model="m57")["roc"]))


def test_long_names_that_differ_in_the_middle_can_be_told_apart():
    names = [
        f"payments-risk-scoring-{region}-gradient-boosted-{size}-trees-production-candidate"
        for region in ("emea", "apac")
        for size in ("deep", "flat")
    ]
    monitor = Monitor(["all"])
    monitor.update_many(*sample(800), model=names * 200, segment=np.repeat(names, 200))
    found = cards(monitor)
    for labels in legend(found["roc"]), found["ranking"]["figure"]["layout"]["yaxis"]["ticktext"]:
        assert len(set(labels)) == 4 and max(map(len, labels)) < len(names[0])


def test_an_unknown_choice_falls_back():
    monitor = Monitor(["1h", "24h"])
    monitor.update(1, 0.5, model="fraud")
    shown = view(monitor, model="gone", window="2h", segment="web")
    assert shown["chosen"] == {"window": "1h", "model": "fraud"}


def test_skipped_events_are_shown_even_if_none_was_usable():
    last = RecentRejection("line 3", "bad_score", "'high' is not a number")
    shown = view(Snapshot(("1h",), events=3, rejected={"bad_score": 3}, recent_rejections=(last,)))
    assert shown["cards"][1]["table"]["rows"] == [list(last)]
    assert shown["notes"] == ["Skipped: 3 bad_score."]
    assert shown["cards"][0]["notices"][0]["heading"] == "No event could be used"


def test_a_costly_view_is_rebuilt_less_often_unless_an_incident_opens(monkeypatch):
    cpu_s = iter(np.arange(100) / 10)  # each build seems to take a tenth of a second
    clock = SimpleNamespace(now=0, thread_time=lambda: next(cpu_s), monotonic=lambda: clock.now)
    monkeypatch.setattr(live, "time", clock)
    page = LivePage()

    def status_at(now, **fields):
        clock.now = now
        return json.loads(page.get("/view.json", {}, Report("", Snapshot(**fields))).body)["status"]

    assert status_at(0, events=2) == status_at(4, events=3) == "2 events"
    assert status_at(6, events=3) == "3 events"
    assert status_at(7, events=4, incidents=(incident(),)) == "4 events"


def test_serving_the_page_does_not_import_plotly():
    code = """
import sys, rocstream
from rocstream.outputs.page import LivePage
from rocstream.outputs.report import Report
monitor, page = rocstream.Monitor(), LivePage()
monitor.update_many([0, 1], [0.2, 0.7])
assert all(page.get(path, {}, Report("", monitor.snapshot())).body for path in page.paths)
assert "plotly" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("events", [0, 6000])
def test_it_says_at_once_when_events_cannot_be_read_and_is_then_not_green(events):
    monitor = Monitor(["all"])
    monitor.update_many(*sample(events), time=time.time() - np.arange(events)[::-1])
    page, report = LivePage(), Report("", monitor.snapshot())

    def notices(not_ready):
        return json.loads(page.get("/view.json", {}, report, not_ready).body)["cards"][0]["notices"]

    assert [notice["tone"] for notice in notices(None)] == ["fine" if events else ""]
    warning, calm = notices("no Kafka broker answers")
    assert (warning["tone"], warning["text"]) == ("warning", "no Kafka broker answers")
    assert calm["tone"] == ""
    assert len(notices(None)) == 1


@pytest.mark.parametrize(("gap_s", "window"), [(1, "1h"), (30, "24h"), (600, "1h")])
def test_it_opens_on_the_first_window_with_enough_events_if_there_is_one(gap_s, window):
    monitor = Monitor(["1h", "24h"])
    monitor.update_many(*sample(3000), time=START + gap_s * np.arange(3000))
    assert view(monitor)["chosen"]["window"] == window
    assert view(monitor, window="1h")["chosen"]["window"] == "1h"


@pytest.mark.parametrize("swapped_from", [0, 9500])
def test_the_positive_label_is_doubted_only_if_the_model_has_never_ranked(swapped_from):
    y_true, y_score = sample(10_000)
    monitor = Monitor([500])
    monitor.update_many(y_true ^ (np.arange(10_000) >= swapped_from), y_score)
    [note] = [note for note in view(monitor)["notes"] if "well under 0.5" in note]
    assert ("--pos-label" in note) == (swapped_from == 0)


@pytest.mark.parametrize(
    ("fields", "step", "has_size"),
    [
        ({}, "Look for a release", True),
        ({"causes": (Cause("model_version", "v7", 0.9, 0.6),)}, "repair version v7", True),
        ({"kinds": ("labels_stopped",), "causes": ()}, "the job that writes labels", False),
        ({"kinds": ("labels_unmatched",), "causes": ()}, "--label-wait", False),
        ({"kinds": ("prevalence",)}, "still sends every class", True),
        ({"kinds": ("score",), "confirmed": False}, "Look for a release", False),
    ],
)
def test_an_incident_says_what_to_do(fields, step, has_size):
    notice = cards(two_models(incident(**fields)))["lead"]["notices"][0]
    assert step in notice["step"]
    assert ("size" in dict(notice["facts"])) == has_size
    assert any("usually" in text for text, _ in notice["links"]) == has_size


def test_past_causes_and_stopped_versions_do_not_pass_for_a_new_incident():
    monitor, names = Monitor(["all"]), ["model_version=v1", "model_version=v2"]
    monitor.update_many(*sample(6000), segment=np.repeat(names, 3000), time=START + np.arange(6000))
    snapshot = with_fields(monitor.snapshot())

    def segments(*incidents):
        table = rows(cards(replace(snapshot, incidents=incidents))["segments"])
        return {name: row["state"] for name, row in table.items()}

    plain, everywhere = list(segments()), incident("default", causes=())
    cause = Cause("model_version", plain[-1].split()[-1], 0.9, 0.6)
    past = incident("default", causes=(cause,), ended="retired", end_time=START, end_event=1)
    assert list(segments(past)) == plain[::-1]
    assert list(segments(past, everywhere)) == plain
    states = segments(everywhere)
    assert states["version v2"] == "incident" != states["version v1"]


def test_predictions_that_still_wait_are_told_from_those_that_expired():
    zeros = JoinStats(*[0] * len(JoinStats.__match_args__))
    counts = {"predictions": 9, "matched": 4, "pending_predictions": 3, "expired": 2}
    join = replace(zeros, wait_needed_s=None, **counts)
    report = Report("", two_models(), join=join)
    assert json.loads(LivePage().get("/view.json", {}, report).body)["notes"] == [
        "Joined 4 of 9 predictions to a label; 3 predictions with no label yet; "
        "2 predictions with no label in time."
    ]
