"""What each form of tensor costs and gives, on a map of a table's classes.

    python benchmarks/forms.py TRAIN.csv TEST.csv

The class is the last column. The plain alternative is a constant metric.
"""

import argparse
import time

import pandas as pd
from threadpoolctl import threadpool_limits

import riemdask as rd

FORMS = {
    "constant": {"n_centers": 1},
    "diagonal": {"form": "diagonal"},
    "rank 2": {"form": "low-rank", "rank": 2},
    "rank 8": {"form": "low-rank"},
    "full": {"form": "full"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs=2)
    train, test = map(pd.read_csv, parser.parse_args().tables)
    threadpool_limits(1)
    for name, settings in FORMS.items():
        model = rd.TangentClassifier(rd.TangentLearner(**settings), on_failure="flag")
        model.fit(train.iloc[:, :-1], train.iloc[:, -1]).predict(test.iloc[:9, :-1])
        started = time.process_time()
        wrong = model.predict(test.iloc[:, :-1]) != test.iloc[:, -1]
        each = (time.process_time() - started) / len(test)
        print(
            f"{name:9} {wrong.mean():6.1%} wrong on the map, {1e6 * each:5.0f} µs a row", flush=True
        )


if __name__ == "__main__":
    main()
