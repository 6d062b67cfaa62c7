"""The settings of a run, and the TOML file that holds them."""
