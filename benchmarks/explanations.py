"""Whether evidence marks what a model relies on, and what an explanation costs.

    python -m benchmarks.explanations MODEL FILE

For each sequence it blanks a tenth of the cells, chosen three ways, and counts the labels that
change. The model must label whole sequences of numbers, and hold its training statistics.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import tcn_model
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide

SHARE = 0.1
MOST_SEQUENCES = 100


def main(model_path: str, data_path: str) -> None:
    model = tcn_model.load(model_path, "cpu", threads=1)
    data = read_files([Path(data_path)], Guide(with_labels=False).for_model(model.spec))
    random = np.random.default_rng(0)
    sequences = data.as_input_of(model.spec)
    sequences = [sequences[at] for at in random.permutation(len(sequences))[:MOST_SEQUENCES]]
    mean, spread = np.array(model.spec.statistics.mean), np.array(model.spec.statistics.spread)

    changed, seconds = Counter(), []
    for steps in sequences:
        started = time.process_time()
        [answer] = model.predict([steps], explain=True)
        seconds.append(time.process_time() - started)
        edges, evidence = answer.explanation.edges, answer.explanation.evidence
        rankings = {
            "with most evidence": evidence,
            "furthest from the mean": np.maximum.reduceat(abs(steps - mean) / spread, edges[:-1]),
            "at random": random.random(evidence.shape),
        }
        for name, ranking in rankings.items():
            chosen = ranking > np.quantile(ranking, 1 - SHARE)
            part = steps[edges[0] :]
            blanked = np.where(np.repeat(chosen, np.diff(edges), axis=0), mean, part)
            changed[name] += model.predict([blanked])[0].label != answer.label

    print(f"Median CPU time for an explanation: {1e3 * np.median(seconds):.0f} ms")
    for name, count in changed.items():
        print(f"Blanking the cells {name} changes {count} of {len(sequences)} labels")


if __name__ == "__main__":
    main(*sys.argv[1:])
