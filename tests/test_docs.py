"""The manual's code runs, and its names, links and tables are those of the product."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest

from rocstream.cli import parse
from rocstream.commands.options import OPTIONS, flag
from rocstream.metrics import METRICS
from tests.serving import Service, run
from tests.streams import stream
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def python(*arguments, cwd):
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@each([page for page in PAGES if blocks(page, "python")])
def test_python_runs(page, tmp_path):
    python("-c", "\n".join(blocks(page, "python")), cwd=tmp_path)


@pytest.mark.parametrize(
    ("script", "prints"),
    [
        ("choose_threshold.py", "precision 60%"),
        ("compare_models.py", "the champion"),
        ("web_server.py", 'rocstream_window_events{model="churn",window="1h"} 300.0'),
    ],
)
def test_examples_run(script, prints, tmp_path):
    assert prints in python(ROOT / "examples" / script, cwd=tmp_path)


@each(PAGES)
def test_every_command_line_is_accepted(page, tmp_path):
    text = "".join(blocks(page, "(?:sh|console)")).replace("\\\n", " ")
    for line in re.findall(
        r"(?:^|[ /])rocstream ((?:demo|report|serve|reduce)\b(?:'[^']*'|[^|&>\n])*)", text, re.M
    ):
        arguments = shlex.split(line, comments=True)
        assert "--config" in arguments or parse(arguments, {})[0] == arguments[0]


@each([page for page in PAGES if blocks(page, "console")])
def test_console_commands_run(page, tmp_path):
    stream(3000).to_csv(tmp_path / "events.csv", index=False)
    for line in re.findall(
        r"^\$ rocstream (.* events.csv.*)", "".join(blocks(page, "console")), re.M
    ):
        if line.startswith("serve"):
            with Service(tmp_path, *shlex.split(line)) as service:
                service.metrics_after(3000)
        else:
            assert run(*shlex.split(line), cwd=tmp_path).returncode == 0


@each([page for page in PAGES if blocks(page, "toml")])
def test_configuration_files_are_accepted(page, tmp_path):
    for block in blocks(page, "toml"):
        (tmp_path / "rocstream.toml").write_text(block)
        assert parse(["serve", "--config", str(tmp_path / "rocstream.toml")], {})[1].monitor()


@each(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ]


@each(PAGES)
def test_metrics_and_options_exist(page):
    text = page.read_text()
    for name in re.findall(r"\brocstream_(\w*[a-z0-9])\b(?![*_])", text):
        assert name in METRICS or name.rpartition("_")[0] in METRICS, name
    scripts = "".join(
        path.read_text() for path in (*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/*.py"))
    )
    known = {*map(flag, OPTIONS), "--config", *re.findall(r'add_argument\("(--[a-z-]+)', scripts)}
    known.add("--help")
    assert set(re.findall(r"`(--[a-z-]*[a-z])[` ]", text)) <= known


def test_the_generated_tables_are_current():
    for path, text in runpy.run_path(ROOT / "docs/tables.py")["pages"]():
        assert path.read_text() == text, "run python docs/tables.py"
