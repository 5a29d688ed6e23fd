"""The studies that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def studies() -> dict[str, Path]:
    """Each study's file, by name: inside the package in a wheel, beside it in a checkout."""
    folder = (
        _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def path_of(name: str) -> Path:
    """The file of a bundled study."""
    from annealjax import checks

    return studies()[checks.choice("study", name, studies())]
