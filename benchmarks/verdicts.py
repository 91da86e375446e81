"""How often equal models get a verdict, and how many events a real gain needs for one."""

from statistics import NormalDist

import numpy as np

from benchmarks.harness import print_header, print_row
from rocstream import compare

# A one-look test at 5% finds a gain four times in five once it is this many standard errors.
ONE_LOOK_Z = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.8)


def two_models(rng, size, prevalence, gain):
    """Scores that share half their variance. `gain` widens the first model's separation."""
    y_true = rng.random(size) < prevalence
    shared, first, second = rng.normal(size=(3, size)) / np.sqrt(2)
    return y_true, (1.5 + gain) * y_true + shared + first, 1.5 * y_true + shared + second


def looks(events, sizes):
    return (compare(*(column[:size] for column in events)) for size in sizes)


def equal_models(prevalence, sizes, runs):
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        seen = [*looks(two_models(rng, sizes[-1], prevalence, 0), sizes)]
        found.append(
            (
                any(look.p_value < 0.05 for look in seen),
                any(look.verdict != "undecided" for look in seen),
            )
        )
    return np.mean(found, axis=0)


def events_for_a_verdict(prevalence, gain, runs):
    """What a one-look test needs, and the events at each run's first verdict."""
    rng = np.random.default_rng(0)
    whole = compare(*two_models(rng, 2_000_000, prevalence, gain))
    one_look = 2_000_000 * (ONE_LOOK_Z / whole.z) ** 2
    sizes = np.linspace(0.1 * one_look, 4 * one_look, 40).astype(int)
    firsts = []
    for _ in range(runs):
        seen = zip(sizes, looks(two_models(rng, sizes[-1], prevalence, gain), sizes), strict=True)
        firsts.append(next((size for size, look in seen if look.verdict == "better"), np.inf))
    return whole.difference, one_look, np.array(firsts)


if __name__ == "__main__":
    print_header("equal models: positives", "looks", "ever p < 0.05", "ever a verdict")
    for prevalence, sizes in (
        (0.3, np.arange(1, 51) * 200),
        (0.3, np.geomspace(10, 30_000, 150).astype(int)),
        (0.01, np.geomspace(100, 30_000, 100).astype(int)),
    ):
        shares = (f"{share:.1%}" for share in equal_models(prevalence, sizes, runs=200))
        print_row(f"{prevalence:.0%}", f"{len(sizes)}, to {sizes[-1]:,} events", *shares)
    print_header("gain", "positives", "one look, 80% power", "verdict: median", "in 80% of runs")
    for prevalence, gain in (0.3, 0.6), (0.3, 0.15), (0.3, 0.04), (0.02, 0.3):
        difference, one_look, firsts = events_for_a_verdict(prevalence, gain, runs=100)
        ratios = (f"{np.sort(firsts)[at] / one_look:.1f}x" for at in (49, 79))
        print_row(f"{difference:.3f}", f"{prevalence:.0%}", f"{one_look:,.0f} events", *ratios)
