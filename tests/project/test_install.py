"""The package installs, and runs, away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_is_whole_and_needs_only_what_it_declares(pipeline, tmp_path):
    def run(*argv, **options):
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip = (sys.executable, "-m", "pip", "--quiet")
    run(*pip, "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("firstseen-*.whl")
    source = ROOT / "processor"
    files = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file() and path.suffix != ".pyc"}
    assert files <= set(zipfile.ZipFile(wheel).namelist())

    run(sys.executable, "-m", "venv", "--without-pip", "fresh")
    run(*pip, "--python", "fresh/bin/python", "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel)
    installed = tmp_path / "fresh/bin/firstseen"
    assert run(installed, "pipe", input="a\nb\na\n") == "a\nb\n"
    pipeline.send({"id": 1}, {"id": 1})
    run(installed, "run", *pipeline.args("--key", "id", "--until-caught-up"))
    assert len(pipeline.read()) == 1
    run(installed, "profile", *pipeline.args("--key", "id", "--html", "report.html"))
    assert "<html" in (tmp_path / "report.html").read_text()
