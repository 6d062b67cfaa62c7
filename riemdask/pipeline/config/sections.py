"""The configuration of a run: one model for each section of the TOML file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from riemdask.pipeline.config.cluster import ClusterSettings
from riemdask.storage.options import InputOptions


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


_Path = Annotated[str, Field(min_length=1)]
_Paths = Annotated[list[_Path], BeforeValidator(_as_list), Field(min_length=1)]
_Count = Annotated[int, Field(ge=1)]
_Share = Annotated[float, Field(gt=0, lt=1)]

METRIC_KEYS = {
    "lmnn": {"form", "rho", "shrinkage", "max_samples", "n_neighbors", "n_bins"},
    "covariance": {"form", "rho", "shrinkage", "max_samples", "n_centers"},
    "euclidean": set(),
    "saved": {"path"},
}
# What a saved model has settled already.
_FITTING_SECTIONS = ("prepare", "metric", "pga", "regression")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class InputSection(InputOptions):
    path: _Paths


class HeldOutSection(Section):
    fraction: _Share | None = None
    path: _Paths | None = None
    label: _Paths | None = None
    target: _Paths | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.fraction is None) == (self.path is None):
            raise ValueError("give either fraction or path")
        if self.path is None and (self.label or self.target):
            raise ValueError("label and target go with path")
        return self


class PrepareSection(Section):
    deskew: bool = False
    standardize: bool | Literal["auto"] = "auto"
    n_components: _Count | None = None
    whiten: bool = False


class MetricSection(Section):
    kind: Literal["auto", "lmnn", "covariance", "euclidean", "saved"] = "auto"
    form: Literal["diagonal", "full"] = "diagonal"
    rho: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"
    n_neighbors: _Count = 3
    n_bins: Annotated[int, Field(ge=2)] | None = None
    n_centers: _Count = 10
    shrinkage: Annotated[float, Field(gt=0, le=1)] | None = None
    max_samples: Annotated[int, Field(ge=2)] | None = None
    path: _Path | None = None

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        allowed = METRIC_KEYS.get(self.kind, METRIC_KEYS["lmnn"] | METRIC_KEYS["covariance"])
        if stray := sorted(self.model_fields_set - allowed - {"kind"}):
            kinds = " or ".join(f'"{k}"' for k, keys in METRIC_KEYS.items() if stray[0] in keys)
            raise ValueError(f'{stray[0]} goes with kind = {kinds}, not "{self.kind}"')
        if self.kind == "saved" and self.path is None:
            raise ValueError('kind = "saved" needs a path')
        return self


class SolverSection(Section):
    tol: Annotated[float, Field(ge=1e-12, le=0.1)] = 1e-6
    search: Literal["detours", "thorough", "chord"] = "detours"
    max_iter: _Count = 100


class PgaSection(Section):
    n_components: _Count = 20
    coordinates: Literal["normal", "rescaled"] = "normal"


class RegressionSection(Section):
    alpha: Annotated[float, Field(ge=0)] = 0.0
    n_components: _Count | None = None


class NeighborsSection(Section):
    n_neighbors: Annotated[int, Field(ge=1, le=100)] = 1
    dimensions: Annotated[list[_Count], BeforeValidator(_as_list), Field(min_length=1)] | None = (
        None
    )


class CorrelateSection(Section):
    on: Literal["features", "scores"] = "features"
    columns: Annotated[list[str], BeforeValidator(_as_list)] = []
    against_target: bool = False
    split: Literal["random", "blocked"] = "random"


class ModelSection(Section):
    path: _Path | None = None
    on_new_data: Literal["refit", "warm", "keep"] = "refit"

    @model_validator(mode="after")
    def _applied_or_fitted(self) -> Self:
        if self.path is not None and "on_new_data" in self.model_fields_set:
            raise ValueError("on_new_data doesn't go with path: a saved model is never refitted")
        return self


class OutputSection(Section):
    path: _Path = "riemdask-results"
    keep: _Count = 3
    export: Annotated[list[Literal["csv", "parquet"]], BeforeValidator(_as_list)] = []
    performance_report: bool = False

    @field_validator("export")
    @classmethod
    def _each_once(cls, forms: list[str]) -> list[str]:
        return sorted(set(forms))


class RunConfig(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    input: InputSection
    test: HeldOutSection | None = None
    prepare: PrepareSection = PrepareSection()
    metric: MetricSection = MetricSection()
    solver: SolverSection = SolverSection()
    pga: PgaSection = PgaSection()
    regression: RegressionSection = RegressionSection()
    neighbors: NeighborsSection | None = None
    correlate: CorrelateSection | None = None
    model: ModelSection = ModelSection()
    output: OutputSection = OutputSection()
    cluster: ClusterSettings = ClusterSettings()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.model.path is not None:
            for name in _FITTING_SECTIONS:
                if name in self.model_fields_set:
                    raise ValueError(
                        f"[{name}] has no effect beside model.path, since the saved model is "
                        "applied as it is: remove one of them"
                    )
        if self.neighbors is not None and self.test is None:
            raise ValueError("[neighbors] needs held-out rows: add [test] with fraction or path")
        return self

    @property
    def source_paths(self) -> list[str]:
        """Of the input, and of any held-out input."""
        return [*self.input.path, *((self.test and self.test.path) or [])]

    def settings(self) -> dict[str, Any]:
        """Every setting, defaults included, as JSON values."""
        hidden: dict[str, Any] = dict.fromkeys(_FITTING_SECTIONS if self.model.path else (), True)
        # Lines of shell may export credentials, and reports are passed around.
        hidden["cluster"] = {"jobs": {"prologue"}}
        return self.model_dump(mode="json", exclude=hidden, exclude_none=True)
