"""An output folder: its lock, its finished stages and its published runs."""
