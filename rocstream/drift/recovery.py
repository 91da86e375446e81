"""When an episode is over."""

import numpy as np

from rocstream.drift import noise
from rocstream.drift.evidence import MIN_SIZE, Evidence
from rocstream.drift.history import Windows
from rocstream.drift.measures import SQUARES, WEIGHT
from rocstream.drift.noise import Gap
from rocstream.drift.rules import Rule
from rocstream.drift.standings import Alarm

# A window must improve on its episode by this many standard errors. It shows no change below the
# second number, and from the third it shows that the episode goes on.
_BETTER, _CALM, _STILL_OFF = 3.3, 1.0, 2.5
# The AUC of a model with no skill varies more than a good one's: by a twelfth for one observation.
# Over a long episode it may reach this many of those standard errors.
_LUCK = 4.0
_LASTING_BLOCKS = 32
# A deep episode has been shown to be real, so its own sampling variance counts for this much.
_EPISODE_DOUBT = 0.4


def find_recovery(
    evidence: Evidence, rule: Rule, alarm: Alarm, windows: Windows
) -> tuple[int, int] | None:
    """The marks around the first window that is near the usual, and clearly better than before.

    An episode too slight for that ends once a longer window than its own shows no change that
    matters.
    """
    starts, ends, sums = windows
    shortest = np.maximum(0.6 * (alarm.block - alarm.start), (ends - alarm.start) / 20)
    later = (starts >= alarm.block) & (noise.size(sums[:, alarm.measure]) >= 3 * MIN_SIZE)
    later &= ends - starts >= np.minimum(shortest, _LASTING_BLOCKS / 2)
    if not later.any():
        return None
    # The first row is the measure that decided the alarm, and the rule's own follow.
    rows = np.array(list(dict.fromkeys([alarm.measure, *rule.measures])))[:, None]
    starts, ends, window = starts[later], ends[later], sums[:, rows[:, 0]][..., later]
    baseline = np.where(evidence.given[WEIGHT] > 0, evidence.given, alarm.baseline)[:, rows]
    spread = evidence.usual.spread[rows]
    episode = evidence.history.pick(rows, starts) - alarm.at_start[:, rows]
    rise, depth = (noise.mean(it) - noise.expected(it, baseline) for it in (window, episode))
    direction, smallest = evidence.direction[rows], evidence.smallest[rows]
    sign = np.where(direction, direction, np.sign(depth))
    # A class that had vanished is back long before its rate is usual.
    left = 3 / 4 if rule.needs_one_class else 1 / 3
    # A stream need not come all the way back to a reference, but it must to its own level.
    slack = np.where(evidence.given[WEIGHT, rows] > 0, smallest, evidence.effect[rows])
    # Ranking that has gone from worse than chance to little better is not repaired.
    is_auc = evidence.is_auc[rows]
    way = np.minimum(depth * sign, np.where(is_auc, np.abs(noise.level(baseline) - 0.5), np.inf))
    near = rise * sign < np.maximum(way * left, slack)
    near &= noise.size(window) >= MIN_SIZE
    if not near.any():
        return None
    wander = evidence.believed(evidence.wander(rows, ends - starts), rows, ends - starts)
    gap = Gap.between(window, baseline, spread)
    away = gap.z_of(wander, is_auc)
    # The longer an episode, the more chances it has had to look over by luck.
    bar = _BETTER + 0.25 * np.log2((ends - alarm.start) / (ends - starts))
    episode[SQUARES] *= np.where(depth * sign > 5 * smallest, _EPISODE_DOUBT, 1.0)
    better = sign * Gap.between(episode, window, spread).z_of(wander / 2, is_auc) > bar
    # A broken model follows no cycle, so its best hours must not pass for a repair.
    better &= sign * (noise.mean(episode) - noise.mean(window)) > np.abs(depth) * (1 - left) / 2
    long = np.maximum(2 * (alarm.block - alarm.start), (ends - alarm.start) / 2)
    if rule.deep_blocks > 1:
        # Broken scores can look usual for hours, at a time of day when few are high.
        long = np.maximum(long, _LASTING_BLOCKS)
    slight = rise * sign + _STILL_OFF * gap.error < smallest / 2
    calm = ((away * sign < _CALM) | slight) & (ends - starts >= long)
    over = near[0] & (better | calm)[0]
    if alarm.measure in rule.backing:
        # The first measure must agree, unless it cannot tell, and may also decide alone.
        agrees = near[1] | (noise.size(episode[:, 1]) < MIN_SIZE)
        over = over & (agrees | rule.needs_one_class) | (near & (better | calm))[1]
    if rule.of_auc and rule.labelled:
        # A model with no skill has lucky hours too.
        auc = int(np.flatnonzero(is_auc)[0])
        luck = _LUCK / np.sqrt(12 * gap.window_size[auc])
        skill = noise.mean(window[:, auc]) - 0.5
        over &= calm[auc] | (skill > np.maximum(_BETTER * gap.error[auc], luck))
    harm = np.where(direction, rise * direction, np.abs(rise))
    still_off = (np.abs(away) > _STILL_OFF) & (harm > smallest) & np.isin(rows, rule.measures)
    over &= ~still_off.any(axis=0)
    if not over.any():
        return None
    over &= ends == ends[over].min()
    best = int(np.where(over, np.round(away[0] * sign[0], 6), np.inf).argmin())
    return int(starts[best]), int(ends[best])
