"""What a command says about the input that it read."""

import xarray as xr

from riemdask.wording import counted


def describe(dataset: xr.Dataset) -> str:
    """What was read, and what was left out."""
    rows, features = dataset["X"].shape
    attrs = dataset.attrs
    image = attrs.get("image_shape")
    shape = f" (images of {' × '.join(map(str, image))})" if image else ""
    roles = {
        "label": attrs.get("label_name") if "label" in dataset else None,
        "target": ", ".join(attrs.get("target_names", [])) if "target" in dataset else None,
        "identifier": attrs.get("id_name") if "sample" in dataset.coords else None,
    }
    named = [f"; {role}{f' {name}' * (name != role)}" for role, name in roles.items() if name]
    first = f"{counted(rows, 'row')} of {counted(features, 'feature')}{shape}{''.join(named)}."
    return "\n".join([first, *attrs.get("notes", [])])
