"""coverage.py's own report of the lines of DeepSpeed that a run reached."""

from pathlib import Path

from dsparity.schemas.lines import Lines, stored


def write(lines: Lines, package: Path, folder: Path) -> float:
    """Its data file, a table and its pages, over the modules that were imported. Gives their percentage."""
    import coverage

    folder.mkdir(parents=True, exist_ok=True)
    tool = coverage.Coverage(data_file=str(folder / ".coverage"), config_file=False)
    tool.erase()
    tool.get_data().add_lines({str(package.resolve() / file): numbers for file, numbers in stored(lines).items()})
    tool.html_report(directory=str(folder), ignore_errors=True, title="DeepSpeed under dsparity")
    with (folder / "report.txt").open("w") as table:
        return tool.report(file=table, show_missing=True, ignore_errors=True)
