"""A study's output directory. Each run is added atomically, named by a digest of its inputs."""

import contextlib
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from rascnet import __version__
from rascnet.errors import InputError
from rascnet.io.input_snapshot import InputFile
from rascnet.io.output_directory import (
    SUMMARY_FILE,
    VERSION_KEY,
    check_version,
    write_directory_atomically,
)
from rascnet.scenario.options import FORMAT
from rascnet.study.experiment import Experiment
from rascnet.study.jobs import Job, JobResult, compute_code_digest

RESULTS_FILE, REPORT_FILE, STUDY_FILE = "results.csv", "report.html", "study.toml"
_MANIFEST_FILE = "study.json"
"""Lists the fingerprints of the directory's study, and the files that rascnet wrote for it."""
_RECORD_FILE = "record.json"
"""Contains a run's summary and the size of each of its files."""


def compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class StudyInputs:
    """A study's input files. Each is copied once, and every run reads that snapshot."""

    def __init__(self, snapshot_directory: Path) -> None:
        self._directory = snapshot_directory
        self.stored_names: dict[Path, Path] = {}
        """The stored name of each input file, by its original path."""

    def snapshot_file(self, path: Path) -> Path:
        """Return the stored name of `path`, after copying the file if it has no snapshot yet."""
        if path not in self.stored_names:
            try:
                input_file = InputFile.from_path(path)
            except OSError as error:
                raise InputError(str(error.strerror), path=path) from None
            input_file.write_copy(self._directory)
            self.stored_names[path] = input_file.stored_name
        return self.stored_names[path]

    def get_snapshot_path(self, path: Path) -> Path:
        return self._directory / self.snapshot_file(path)

    def create_job(self, experiment: Experiment) -> tuple[Job, list[Path]]:
        """Return the job for `experiment`, and the paths of its input snapshots."""
        paths = dict.fromkeys(map(self.get_snapshot_path, experiment.list_input_paths()))
        portable = experiment.map_input_paths(self.snapshot_file)
        return Job(portable, compute_code_digest()), list(paths)

    def compute_fingerprint(self, experiment: Experiment) -> str:
        """Return a digest of `experiment` that is equal in all versions with the same defaults."""
        portable = experiment.map_input_paths(self.snapshot_file)
        defaults = {name: field.default for name, field in type(experiment).model_fields.items()}
        values = portable.model_dump(mode="json").items()
        return compute_digest([experiment.kind, {k: v for k, v in values if v or defaults[k]}])

    def restore_paths(self, message: str) -> str:
        """Return `message` with each stored name replaced by the file's original path."""
        for path, stored_name in self.stored_names.items():
            message = message.replace(stored_name.as_posix(), str(path))
        return message


def copy_inputs(snapshot_paths: Iterable[Path], directory: Path) -> None:
    for path in snapshot_paths:
        InputFile.from_path(path).write_copy(directory)


def get_run_name(job: Job) -> str:
    values = job.experiment.model_dump(mode="json")
    alternative = "".join(str(values[key]) for key in job.experiment.alternative_keys[-1:])
    label = re.sub(r"[^a-z0-9+]+", "-", alternative.lower()).strip("-+")[:24] or "run"
    digest = compute_digest([job.experiment.kind, values, job.code_digest])
    return f"{label}-seed{values['seed']}-{digest}"


class RunCache:
    """A study's finished runs and manifest. The caller must hold the lock on `directory`.

    A missing run is copied from the first of `fallback_directories` that contains it.
    """

    def __init__(
        self, directory: Path, force: bool, fallback_directories: Collection[Path] = ()
    ) -> None:
        self.directory, self.force = directory, force
        self._fallback_directories = fallback_directories
        self._manifest = _read_metadata(directory / _MANIFEST_FILE)
        self._fingerprints: list[str] = []

    def claim_directory(self, fingerprints: Collection[str], figure_files: Collection[str]) -> None:
        """Assign the directory to the study whose experiments have `fingerprints`.

        Unless `force` is set, raise `InputError` if that would overwrite a foreign file, or a study
        that is not a subset of this one.
        """
        self._fingerprints = sorted(fingerprints)
        if self.force:
            return
        names = [RESULTS_FILE, REPORT_FILE, STUDY_FILE, *figure_files]
        if self._manifest:
            check_version(self.directory, self._manifest)
        else:
            names += [_MANIFEST_FILE, SUMMARY_FILE]
        if foreign_names := list(filter(self.is_foreign, names)):
            conflict = f"a {foreign_names[-1]} that this study did not write"
        elif not set(self._manifest.get("experiments", ())) <= set(fingerprints):
            conflict = "a different study, with runs that this one lacks"
        else:
            return
        reason = f"contains {conflict}. Choose another --out, or replace it with --force"
        raise InputError(reason, path=self.directory)

    def is_foreign(self, name: str) -> bool:
        """Return True if the directory contains a file `name` that no study wrote."""
        own_names = [_MANIFEST_FILE, *self._manifest.get("files", ())] if self._manifest else []
        return (self.directory / name).exists() and name not in own_names

    def load_summary(self, name: str) -> dict[str, Any] | None:
        """Return the summary of the run `name`, or None if it is missing, damaged or partial."""
        for directory in (self.directory, *self._fallback_directories):
            source = directory / "runs" / name
            record = _read_metadata(source / _RECORD_FILE)
            if record and _is_complete(source, record) and not record["summary"].get("partial"):
                if directory != self.directory:
                    with self._stage_run(name) as staging:
                        shutil.copytree(source, staging, dirs_exist_ok=True)
                summary: dict[str, Any] = record["summary"]
                return summary
        return None

    def save_run(self, name: str, result: JobResult, input_paths: Iterable[Path]) -> None:
        with self._stage_run(name) as staging:
            copy_inputs(input_paths, staging)
            for path, contents in result.files.items():
                (staging / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / path).write_bytes(contents)
            files = (path for path in staging.rglob("*") if path.is_file())
            sizes = {path.relative_to(staging).as_posix(): path.stat().st_size for path in files}
            record = {"format": FORMAT, "summary": result.summary, "sizes": sizes}
            (staging / _RECORD_FILE).write_text(json.dumps(record), "utf-8")

    @contextlib.contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield a staging directory, whose files are then listed in the manifest and published."""
        with write_directory_atomically(self.directory) as staging:
            yield staging
            names = {path.name for path in staging.iterdir() if path.is_file()}
            self._write_manifest(names | set(self._manifest.get("files", ())))

    def remove_stale_files(self, current_files: Collection[str]) -> None:
        """Delete the manifest's files except `current_files`, and abandoned staging directories."""
        names = set(self._manifest.get("files", ()))
        for path in self.directory.iterdir():
            if path.name in names and path.name not in current_files:
                path.unlink()
            elif path.name.startswith(".writing-"):
                shutil.rmtree(path, ignore_errors=True)
        self._write_manifest(names & set(current_files))

    def _write_manifest(self, file_names: Collection[str]) -> None:
        self._manifest = {
            "format": FORMAT,
            VERSION_KEY: __version__,
            "experiments": self._fingerprints,
            "files": sorted(file_names),
        }
        with write_directory_atomically(self.directory) as staging:
            text = json.dumps(self._manifest, indent=2)
            (staging / _MANIFEST_FILE).write_text(text + "\n", "utf-8")

    @contextlib.contextmanager
    def _stage_run(self, name: str) -> Iterator[Path]:
        """Yield a staging directory, which then replaces runs/`name` by renaming."""
        if not self._manifest:
            self._write_manifest(())
        destination = self.directory / "runs" / name
        destination.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.directory, prefix=".writing-") as scratch:
            staging = Path(scratch, "new")
            staging.mkdir()
            yield staging
            with contextlib.suppress(FileNotFoundError):
                destination.rename(Path(scratch, "old"))
            staging.rename(destination)


def _read_metadata(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if it is not in a supported format."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        metadata: dict[str, Any] = json.loads(path.read_bytes())
        if metadata.get("format") in range(1, FORMAT + 1):
            return metadata
    return {}


def _is_complete(directory: Path, record: dict[str, Any]) -> bool:
    """Return True if each file that `record` lists is in `directory` with its recorded size."""
    with contextlib.suppress(OSError):
        sizes = record["sizes"].items()
        return all((directory / name).stat().st_size == size for name, size in sizes)
    return False
