"""Create `.venv` with the Python version in `.python-version`, and install serwed_jax into it.

It needs only the standard library, so any Python with pip can run it. uv supplies the interpreter: it finds an
installed one, or else downloads one. pip installs the packages, so that your pip configuration applies.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run_command(*arguments: object) -> None:
    if status := subprocess.run([str(argument) for argument in arguments], cwd=ROOT).returncode:
        sys.exit(status)


def get_interpreter_path(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def create_environment(environment: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        bootstrap_python = get_interpreter_path(Path(directory))
        run_command(sys.executable, "-m", "venv", directory)
        run_command(bootstrap_python, "-m", "pip", "install", "--quiet", "uv")
        version = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
        # --allow-existing would mix two interpreters, and --clear would delete the user's packages: uv refuses instead.
        run_command(bootstrap_python, "-m", "uv", "venv", "--no-project", "--python", version, environment)
    run_command(get_interpreter_path(environment), "-m", "ensurepip", "--default-pip")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", help="test, lint, cuda, tpu, tensorboard or bench")
    parser.add_argument("--environment", type=Path, default=ROOT / ".venv", help="directory of the virtual environment")
    options = parser.parse_args()
    environment = options.environment.resolve()
    if not get_interpreter_path(environment).exists():
        create_environment(environment)
    requirement = f".[{','.join(options.extras)}]" if options.extras else "."
    run_command(get_interpreter_path(environment), "-m", "pip", "install", "--quiet", "--editable", requirement)


if __name__ == "__main__":
    main()
