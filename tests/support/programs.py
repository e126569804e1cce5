"""Runs the clients that live outside this environment: Node's, and generated ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.service import environment

ROOT = Path(__file__).parents[2]


def program(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def run(*command, cwd=None, **settings) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=environment(**settings), capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def node_project(folder: Path) -> Path:
    """tests/node with its locked packages. After the first time, they come from npm's cache."""
    ignored = shutil.ignore_patterns("node_modules")
    shutil.copytree(ROOT / "tests/node", folder, ignore=ignored, dirs_exist_ok=True)
    quietly = ("--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund")
    run(program("npm"), "ci", *quietly, cwd=folder)
    return folder
