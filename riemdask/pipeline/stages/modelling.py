"""Which model a run uses: a new fit, the last run's, or a saved one."""

import logging
from dataclasses import dataclass
from typing import Any, Literal

from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.applying import apply_model
from riemdask.pipeline.stages.dependence import check_correlate
from riemdask.pipeline.stages.fitting import fit_model
from riemdask.pipeline.stages.mapping import Outcome
from riemdask.pipeline.stages.model import Model, model_fingerprint, model_stores
from riemdask.pipeline.stages.neighbors import check_neighbors
from riemdask.pipeline.stages.plan import make_plan
from riemdask.pipeline.stages.rows import Rows
from riemdask.pipeline.stages.runner import Stages
from riemdask.pipeline.versions import code_version
from riemdask.storage.fingerprints import digest
from riemdask.storage.location import Location
from riemdask.storage.output.folder import Record
from riemdask.storage.output.runs import run_folder

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Modelled:
    """`origin` tells later runs what the model was fitted to, and `notes` tell the user."""

    outcome: Outcome
    mode: Literal["fit", "warm", "keep", "apply"]
    origin: dict[str, Any]
    notes: list[str]

    @property
    def fitted(self) -> bool:
        return self.mode in ("fit", "warm")


def obtain_model(
    config: RunConfig, rows: Rows, stages: Stages, previous: Record | None
) -> Modelled:
    """`previous` is the summary of the last finished run in the output folder."""
    if config.model.path is not None:
        outcome = _applied(config, Location.of(config.model.path), rows, stages, None)
        note = (
            f"The model in {config.model.path} was applied. Errors on these rows are fair "
            "only if it was not fitted to them."
        )
        return Modelled(outcome, "apply", {"path": config.model.path}, [note])

    plan = make_plan(config, rows)
    origin = {
        "fitted_in_run": stages.attempt.number,
        "settings": _settings_fingerprint(config, plan.metric_fingerprint),
        "data": rows.train.fingerprint,
        "code": code_version(),
    }
    earlier = None
    if previous is not None and previous["mode"] != "apply":
        was, folder = previous["model"], stages.folder / run_folder(previous["run"])
        changed = [key for key in ("settings", "data", "code") if was[key] != origin[key]]
        if not changed:
            origin = was
        elif config.model.on_new_data == "warm":
            earlier = Model.load(model_stores(folder))
        elif config.model.on_new_data == "keep" and "settings" in changed:
            logger.info("The model's settings have changed, so it is fitted again.")
        elif config.model.on_new_data == "keep":
            note = f"The model of run {was['fitted_in_run']} was kept, and the rows only scored."
            logger.info("%s", note)
            if rows.split is not None:
                note += " Held-out rows are new to it as long as earlier rows kept their places."
            outcome = _applied(config, folder, rows, stages, previous["metric"])
            return Modelled(outcome, "keep", was, [note])
    width = config.prepare.n_components or rows.train.data.sizes["feature"]
    _check_later_stages(config, rows, min(config.pga.n_components, width))
    outcome = fit_model(config, plan, rows, stages, earlier)
    return Modelled(outcome, "warm" if outcome.facts["mean"]["warm_start"] else "fit", origin, [])


def _applied(
    config: RunConfig, where: Location, rows: Rows, stages: Stages, metric: Record | None
) -> Outcome:
    stores = model_stores(where)
    model = Model.load(stores)
    _check_later_stages(config, rows, model.pga.n_components_ if model.pga else 0)
    return apply_model(config, model, model_fingerprint(stores), rows, stages, metric)


def _check_later_stages(config: RunConfig, rows: Rows, n_components: int) -> None:
    check_neighbors(config, rows, n_components)
    check_correlate(config, rows, n_components)


def _settings_fingerprint(config: RunConfig, saved_metric: str) -> str:
    """Of the settings that shape the model. Defaults are left out: a release may add some."""
    sections = config.model_dump(
        include={
            "seed": True,
            "input": {"columns", "drop"},
            "test": {"fraction"},
            "prepare": True,
            "metric": True,
            "solver": {"tol", "search"},
            "pga": True,
            "regression": True,
        },
        exclude_defaults=True,
    )
    sections.get("metric", {}).pop("path", None)
    # Files of labels change their names with the data; columns are chosen.
    for role in ("label", "target"):
        sections[role] = bool(config.input.files(role)) or getattr(config.input, role)
    return digest({name: keys for name, keys in sections.items() if keys}, saved_metric)
