"""The ``rocstream`` command. An option comes from the command line, the environment or a file."""

import argparse
import difflib
import logging
import os
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rocstream import __version__
from rocstream.arrays import keep_freed_memory
from rocstream.commands.options import OPTIONAL_FIELDS, OPTIONS, REPEATABLE, Settings, flag
from rocstream.errors import UserError

_COMMANDS = {
    "demo": "watch a simulated fraud model degrade and recover",
    "report": "measure the events in a file",
    "serve": "measure a stream, and serve Prometheus gauges and a live page",
    "reduce": "share a Kafka topic with other workers, and write summaries for serve",
}
_FILES = (
    "files, directories, patterns or s3:// URLs, of CSV, TSV, JSON, JSON Lines or Parquet, "
    "compressed or not; - for standard input"
)
_EPILOG = (
    "Each option can also be set in the environment, as ROCSTREAM_POS_LABEL, or in the --config "
    'file, as pos-label = "fraud". The command line wins, then the environment.'
)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        command, settings = parse(arguments, os.environ)
    except (ValueError, OSError) as error:
        return _fail(error, status=2)
    brief = command == "report"
    logging.basicConfig(
        format="rocstream: %(message)s" if brief else "%(asctime)s %(levelname)s %(message)s"
    )
    logging.getLogger("rocstream").setLevel(logging.WARNING if brief else logging.INFO)
    keep_freed_memory()
    try:
        return _run(command, settings)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # whoever read the output, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        return _fail(error, status=1)
    except ModuleNotFoundError as error:
        extra = "river" if error.name == "river" else "kafka"
        return _fail(f"{error}. Install rocstream with its '{extra}' extra.", status=1)
    return 0


def _run(command: str, settings: Settings) -> int:
    """Each command imports only what it needs, so that all of them start quickly."""
    if command == "report":
        from rocstream.commands.report import report

        return report(settings) or 0  # type: ignore[func-returns-value,unused-ignore]
    if command == "serve":
        from rocstream.commands.serve import serve

        serve(settings)
    elif command == "reduce":
        from rocstream.commands.reduce import reduce

        reduce(settings)
    else:
        from rocstream.commands.demo import demo

        demo(settings)
    return 0


def _fail(error: object, status: int) -> int:
    if isinstance(error, OSError) and error.filename:
        error = f"{error.filename}: {error.strerror}"
    print(f"rocstream: error: {error}", file=sys.stderr)
    return status


def parse(arguments: Sequence[str] | None, environment: Mapping[str, str]) -> tuple[str, Settings]:
    given = vars(_parser().parse_args(arguments))
    command, file = given.pop("command"), tuple(given.pop("file", ()))
    config = given.pop("config", None) or environment.get("ROCSTREAM_CONFIG")
    texts = _from_file(Path(config)) if config else {}
    for name in OPTIONS:
        variable = f"ROCSTREAM_{name.upper()}"
        # An empty variable counts as unset, unless it names a field: then there is none.
        if (text := environment.get(variable)) == "" and name in OPTIONAL_FIELDS:
            texts[name] = variable, [""]
        elif text:
            # Paths, and the values of client settings, may hold commas.
            separator = "\n" if name.endswith(("_option", "labels", "reference")) else ","
            parts = text.split(separator) if name in REPEATABLE else [text]
            texts[name] = variable, [part.strip() for part in parts if part.strip()]
    for name, typed in given.items():
        # Client settings add up, so that a secret can come from elsewhere than the rest.
        before = texts[name][1] if name in texts and name.endswith("_option") else []
        texts[name] = flag(name), before + typed
    chosen = {
        name: _value(name, *found)
        for name, found in texts.items()
        if command in OPTIONS[name].commands
    }
    settings = Settings(file=file, **chosen)
    settings.monitor()  # Settings that contradict each other are the user's mistake too.
    return command, settings


def _value(name: str, origin: str, texts: list[str]) -> Any:
    if name == "classes":
        texts = [part.strip() for text in texts for part in text.split(",")]
    try:
        if len(texts) != 1 and name not in REPEATABLE:
            raise ValueError("give exactly one value")
        parsed = tuple(map(OPTIONS[name].parse, texts))
    except ValueError as error:
        raise ValueError(f"{origin}: {error}") from None
    return parsed if name in REPEATABLE else parsed[0]


def _from_file(path: Path) -> dict[str, tuple[str, list[str]]]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    texts = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in OPTIONS:
            near = difflib.get_close_matches(name, OPTIONS, n=1)
            hint = f"; did you mean {flag(near[0])[2:]!r}?" if near else ""
            raise ValueError(f"{path}: there is no setting {key!r}{hint}")
        if isinstance(value, dict):
            value = [f"{inner}={_text(part)}" for inner, part in _flat(value).items()]
        texts[name] = f"{path}: {key}", [*map(_text, value if isinstance(value, list) else [value])]
    return texts


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads ``sasl.username`` as a nested table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rocstream",
        description="Live ROC AUC, PR AUC and drift detection for classifiers in production.",
    )
    parser.add_argument("--version", action="version", version=f"rocstream {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, summary in _COMMANDS.items():
        takes_file = {"report": " PATH...", "serve": " [PATH...]"}.get(command, "")
        subparser = commands.add_parser(
            command,
            help=summary,
            usage=f"rocstream {command}{takes_file} [options]",
            description=summary[0].upper() + summary[1:] + ".",
            epilog=_EPILOG,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if takes_file:
            count = "*" if command == "serve" else "+"
            subparser.add_argument("file", metavar="PATH", nargs=count, default=(), help=_FILES)
        subparser.add_argument("--config", metavar="FILE", help="a TOML file of options")
        _add_options(subparser, command)
    return parser


def _add_options(parser: argparse.ArgumentParser, command: str) -> None:
    sections: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        if command not in option.commands:
            continue
        if option.section not in sections:
            sections[option.section] = parser.add_argument_group(option.section)
        default = f" (default: {option.shown_default})" if option.shown_default else ""
        kind = (
            {"action": "append", "metavar": option.metavar}
            if option.metavar
            else {"action": "store_const", "const": ["true"]}
        )
        text = (option.help + default).replace("%", "%%")
        sections[option.section].add_argument(flag(name), help=text, **kind)
