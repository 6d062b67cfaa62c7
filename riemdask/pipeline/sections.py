"""The sections of the configuration that every run has. Analyses and metrics bring their own."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from riemdask.pipeline.cluster.settings import ClusterSettings
from riemdask.storage.options import InputOptions


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


PathText = Annotated[str, Field(min_length=1)]
_Item = TypeVar("_Item")
OneOrMany = Annotated[list[_Item], BeforeValidator(_as_list)]
_Paths = Annotated[OneOrMany[PathText], Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
_Share = Annotated[float, Field(gt=0, lt=1)]
ExportForm = Literal["csv", "parquet"]
_USUAL_SHARE = 0.2


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class InputSection(InputOptions):
    path: _Paths


class HeldOutSection(Section):
    fraction: _Share | None = None
    by: PathText | Count | None = None
    after: PathText | Count | None = None
    path: _Paths | None = None
    label: _Paths | None = None
    target: _Paths | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.path is not None and (self.by or self.after):
            raise ValueError("by and after choose rows of the input, and don't go with path")
        if bool(self.fraction or self.by or self.after) == bool(self.path):
            raise ValueError("give either fraction or path")
        if self.path is None and (self.label or self.target):
            raise ValueError("label and target go with path")
        return self

    @property
    def share(self) -> float:
        return self.fraction or _USUAL_SHARE

    @property
    def is_drawn(self) -> bool:
        """Whether chance decides which rows are held out."""
        return self.path is None and self.after is None


class PrepareSection(Section):
    encode: bool = False
    deskew: bool = False
    standardize: bool | Literal["auto"] = "auto"
    n_components: Count | None = None
    whiten: bool = False
    weights: str | list[float] | None = None
    tol: Annotated[float, Field(ge=1e-12, le=0.1)] = 1e-8

    @model_validator(mode="after")
    def _suits_a_table(self) -> Self:
        if self.encode and self.deskew:
            raise ValueError("encode is for tables and deskew for images: remove one of them")
        if self.encode and self.weights is not None:
            raise ValueError(
                "weights don't go with encode, which makes several features of some columns and "
                "none of others: remove one of them"
            )
        return self


class MetricSection(Section):
    """The base of each kind's keys, in `learners`."""

    kind: str


class SolverSection(Section):
    tol: Annotated[float, Field(ge=1e-12, le=0.1)] = 1e-6
    search: Literal["detours", "thorough", "chord"] = "detours"
    max_iter: Count = 100
    on_failure: Literal["raise", "flag"] = "raise"


class ModelSection(Section):
    path: PathText | None = None
    on_new_data: Literal["refit", "warm", "keep"] = "refit"

    @model_validator(mode="after")
    def _applied_or_fitted(self) -> Self:
        if self.path is not None and "on_new_data" in self.model_fields_set:
            raise ValueError("on_new_data doesn't go with path: a saved model is never refitted")
        return self


class OutputSection(Section):
    path: PathText = "riemdask-results"
    keep: Count = 3
    export: OneOrMany[ExportForm] = []
    explore: bool = True
    performance_report: bool = False

    @field_validator("export")
    @classmethod
    def _each_once(cls, forms: list[str]) -> list[str]:
        return sorted(set(forms))


class RunConfig(Section):
    """`config_file` makes `metric` a union of the kinds' sections.

    It also adds a field for each analysis, and names it in these two lists.
    """

    # What a saved model has settled already.
    fitting_sections: ClassVar[list[str]] = ["prepare", "metric"]
    held_out_sections: ClassVar[list[str]] = []

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    input: InputSection
    test: HeldOutSection | None = None
    prepare: PrepareSection = PrepareSection()
    metric: MetricSection
    solver: SolverSection = SolverSection()
    model: ModelSection = ModelSection()
    output: OutputSection = OutputSection()
    cluster: ClusterSettings = ClusterSettings()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        for name in self.fitting_sections:
            if self.model.path is not None and name in self.model_fields_set:
                raise ValueError(
                    f"[{name}] has no effect beside model.path, since the saved model is "
                    "applied as it is: remove one of them"
                )
        if self.prepare.encode and self.metric_path is not None:
            raise ValueError(
                "prepare.encode doesn't go with a saved metric, whose coordinates a new encoder "
                "would not give. To apply a metric with its encoder, use model.path"
            )
        for name in self.held_out_sections:
            if self.test is None and name in self.model_fields_set:
                raise ValueError(f"[{name}] needs held-out rows: add [test] with fraction or path")
        return self

    @property
    def source_paths(self) -> list[str]:
        """Of the input, and of any held-out input."""
        return [*self.input.path, *((self.test and self.test.path) or [])]

    @property
    def metric_path(self) -> str | None:
        """Of the store that the metric is read from, if its kind reads one."""
        return getattr(self.metric, "path", None)

    def results_settings(self) -> dict[str, Any]:
        """Without those that only say where and how patiently the same results are made."""
        settings = self.settings()
        del settings["cluster"], settings["solver"]["max_iter"]
        del settings["output"]["path"], settings["output"]["keep"]
        return settings

    def settings(self) -> dict[str, Any]:
        """Every setting, defaults included, as JSON values."""
        hidden: dict[str, Any] = dict.fromkeys(
            self.fitting_sections if self.model.path else (), True
        )
        # Lines of shell may export credentials, and reports are passed around.
        hidden["cluster"] = {"jobs": {"prologue"}}
        found = self.model_dump(mode="json", exclude=hidden, exclude_none=True)
        if self.prepare.encode and "missing" not in self.input.model_fields_set:
            found["input"]["missing"] = "keep"
        last = {name: found.pop(name) for name in ("model", "output", "cluster")}
        return found | last
