"""What a run can find out. An analysis is one file here, and one line in `ANALYSES`."""

import pkgutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, get_args

import xarray as xr

from riemdask.pipeline.prepared import Learning, Mapped, Model, Prepared, Setup
from riemdask.pipeline.report.chapter import Chapter, Subject
from riemdask.pipeline.sections import ExportForm, RunConfig, Section
from riemdask.statistics import Tangents
from riemdask.storage.export import export_table
from riemdask.storage.location import Location

# In the order in which they are done: one may use the estimator of another above it.
ANALYSES = [
    "pga_analysis:PgaAnalysis",
    "regression_analysis:RegressionAnalysis",
    "classification_analysis:ClassificationAnalysis",
    "map_analysis:MapAnalysis",
    "baselines_analysis:BaselinesAnalysis",
    "importance_analysis:ImportanceAnalysis",
    "neighbors_analysis:NeighborsAnalysis",
    "clusters_analysis:ClustersAnalysis",
    "groups_analysis:GroupsAnalysis",
    "correlation_analysis:CorrelationAnalysis",
]


class Analysis:
    """A run calls these methods from top to bottom. Each may be left out.

    Attributes
    ----------
    name, Settings
        Its section of the configuration, and the model of that section.
    key : str, optional
        Its key in summary.json, if that isn't `name`.
    always : bool
        Whether it is done without its section, with the default settings.
    needs : {"label", "target"}, optional
        Without this it is left out, or refused if its section is given.
    needs_held_out : bool
        Whether its section is refused without [test].
    store, Estimator : optional
        The store in which a run saves its estimator, and that estimator's class. The estimator
        is then part of the model, which is kept and applied to other files as a whole.
    tables : dict
        For `output.export`, the name of each file and the variables in its columns. Like every
        plain file of a run, these are copied to the top of the output folder.
    only_describes : bool
        Whether `riemdask predict` writes those columns only for a run that predicts nothing.
    reserves_files : bool
        Whether a folder's first run wants those names free, even if it writes none of them.
        Not for names that users give to their inputs, such as clusters.csv.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[Section]]
    key: ClassVar[str | None] = None
    always: ClassVar[bool] = False
    needs: ClassVar[str | None] = None
    needs_held_out: ClassVar[bool] = False
    store: ClassVar[str] = ""
    Estimator: ClassVar[type]
    tables: ClassVar[dict[str, list[str]]] = {}
    only_describes: ClassVar[bool] = False
    reserves_files: ClassVar[bool] = False

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def settings_in(cls, config: RunConfig) -> Any:
        """Its section, or None to be left out. Other settings may imply a section."""
        return getattr(config, cls.name)

    def estimator(self, setup: Setup) -> Any:
        """The unfitted estimator for `store`. Not called when a saved model is used."""
        return self.Estimator(**self.settings.model_dump(), **setup.solving)

    def check(self, setup: Setup) -> None:
        """Raise `InputError` for what doesn't suit the input, before any work."""

    def meanwhile(self, learning: Learning) -> AbstractContextManager[None]:
        """The metric is learned inside this, which may start work on the workers for `evaluate`."""
        return nullcontext()

    def fit(self, estimator: Any, train: Mapped, learner: Any) -> Any:
        """The estimator, fitted. `learner` is the one that learned the metric, if any did."""
        return estimator.fit(train.tangents)

    def evaluate(self, data: Prepared) -> Any:
        """The findings. Called even when nothing has changed, so work goes in `data.stages.run`."""

    def results(self, data: Prepared, found: Any) -> xr.Dataset:
        """Its variables in results.zarr. `data.per_row` makes those with one entry for each row."""
        return self.all_answers(data) if self.store else xr.Dataset()

    @staticmethod
    def answers(estimator: Any, tangents: Tangents, X: xr.DataArray) -> xr.Dataset:
        """What the estimator says of each of some rows, lazily: of a run's, or of a new file's.

        `tangents` and `X` are the same rows, solved and merely prepared.
        """
        return xr.Dataset()

    def all_answers(self, data: Prepared, **options: Any) -> xr.Dataset:
        """The `answers` for all of a run's rows, in the input's order."""
        estimator = data.model.estimators[self.store]
        found = {
            part: self.answers(estimator, part.tangents, part.features["X"], **options)
            for part in data.mapped
        }

        def joined(name: Any, dims: Sequence[Any]) -> xr.Variable:
            return data.per_row(lambda part: found[part][name].data, *dims[1:])

        first = found[data.mapped[0]]
        return xr.Dataset({name: joined(name, v.dims) for name, v in first.items()}, first.coords)

    @classmethod
    def estimator_for_new_rows(cls, model: Model, results: xr.Dataset) -> Any:
        """From what a finished run has left; None if the analysis has nothing to say of them."""
        return model.estimators.get(cls.store)

    @classmethod
    def files(cls, forms: Sequence[str]) -> list[str]:
        """The names that `export` writes."""
        return [f"{table}.{form}" for table in cls.tables for form in forms]

    def export(
        self,
        results: xr.Dataset,
        found: Any,
        place: Callable[[str], Location],
        forms: Sequence[str],
    ) -> None:
        for name, variables in self.tables.items():
            sides = ["held_out"] if forms and results["held_out"].any() else []
            marks = [*sides, "set_aside", "unusual", "status"]
            table = results[[v for v in (*variables, *marks) if v in results]]
            for form in forms:
                export_table(table, place(f"{name}.{form}"))

    @classmethod
    def summary_key(cls) -> str:
        return cls.key or cls.name

    def summary(self, found: Any) -> Any:
        """The findings as JSON values."""
        return found

    @staticmethod
    def headlines(summary: Any) -> list[str]:
        """What a terminal shows of that summary."""
        return []

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        """Its part of the page. Asked for every page, also where the analysis wasn't done."""
        return None


def all_analyses() -> list[type[Analysis]]:
    return [pkgutil.resolve_name(f"{__name__}.{entry}") for entry in ANALYSES]


def reserved_files() -> list[str]:
    reserving = (kind for kind in all_analyses() if kind.reserves_files)
    return [name for kind in reserving for name in kind.files(get_args(ExportForm))]
