"""The installed version and its changelog."""

from pathlib import Path

from hte_dask import __version__


def ensemble_news() -> None:
    """Print the installed version and its changelog. Nothing is downloaded."""
    package = Path(__file__).parents[1]
    # A wheel carries the changelog inside the package; a checkout has it one level up.
    changelog = next(path for folder in (package, package.parent) if (path := folder / "CHANGELOG.md").exists())
    print(f"hte-dask {__version__}\n\n{changelog.read_text(encoding='utf-8')}", end="")
