"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

CONFIG_VARIABLE = "MAILFERRY_CONFIG"
DEFAULT_CONFIG = Path("mailferry.toml")

ConfigOption = Annotated[Path, typer.Option("--config", "-c", envvar=CONFIG_VARIABLE, help="The configuration file.")]
