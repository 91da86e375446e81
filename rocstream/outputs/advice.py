"""What a reader should be told about a model's results. The report and the page say the same."""

from collections.abc import Iterator

from rocstream.outputs.wording import list_text
from rocstream.scores.multiclass import ClassReads
from rocstream.scores.reads import ScoreReads
from rocstream.snapshot import SeriesResult

RARE_PREVALENCE = 0.1


def positives_are_rare(scores: ScoreReads | ClassReads) -> bool:
    """If so, precision and recall come first."""
    return isinstance(scores, ScoreReads) and 0 < scores.prevalence() < RARE_PREVALENCE


def advice(scores: ScoreReads | ClassReads, model: SeriesResult) -> list[str]:
    """About one window of a model or of one of its segments. `model` is the whole model."""
    if not scores.events:
        return []
    if isinstance(scores, ClassReads):
        return list(_about_classes(scores))
    if not scores.bins().has_both_classes:
        return [_about_one_class(scores, model)]
    return list(_about_scores(scores, model))


def _is_reversed(scores: ScoreReads) -> bool:
    return scores.roc_auc() < 0.4 and not scores.roc_auc_interval()[1] >= 0.5


def _usually_ranks(model: SeriesResult) -> bool:
    status = model.drift.kinds.get("roc_auc") if model.drift else None
    return status is not None and status.reference > 0.5


def _about_one_class(scores: ScoreReads, model: SeriesResult) -> str:
    finding = "Every event is positive" if scores.positives else "No event is positive"
    history = [period.bins for period in model.timeline]
    if 0 < sum(bins.positives for bins in history) < sum(bins.events for bins in history):
        return f"{finding} here, so ROC AUC is undefined. The model has had both classes."
    return f"{finding}, so ROC AUC is undefined. Check the positive label."


def _about_scores(scores: ScoreReads, model: SeriesResult) -> Iterator[str]:
    bins = scores.bins()
    if len(bins) == 2 and bins.score.tolist() == [0, 1]:
        yield (
            "Every score is 0 or 1, so these look like predicted classes, and ROC AUC understates "
            "the model. Give --score the probability or the margin instead."
        )
    elif 0.5 <= bins.score[0] < bins.highest <= 1:
        yield (
            "No score is under 0.5. If this is the probability of the predicted class, the results "
            "are wrong: give --score the probability of the positive class instead."
        )
    elif _is_reversed(scores) and _usually_ranks(model):
        yield (
            "ROC AUC is well under 0.5 here: negatives outscore positives. The model usually ranks "
            "the right way round, so look for a change in its scores or labels."
        )
    elif _is_reversed(scores):
        yield (
            "ROC AUC is well under 0.5: negatives outscore positives, as when the classes are "
            "swapped. Check the positive label (--pos-label), and that the score is for that class."
        )
    if positives_are_rare(scores):
        yield (
            f"Positives are rare ({100 * scores.prevalence():.2g}%), so ROC AUC flatters. Judge by "
            "average precision, which for a random scorer equals that share."
        )


def _about_classes(scores: ClassReads) -> Iterator[str]:
    if swapped := [name for name in scores.classes if _is_reversed(scores[name])]:
        yield (
            f"ROC AUC is well under 0.5 for {list_text(swapped)}, as when classes are swapped. "
            "Check that --classes is in the order of the scores."
        )
    if scores.left_out:
        yield f"Left out of the means, with no events in this window: {list_text(scores.left_out)}."
