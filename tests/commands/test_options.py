import subprocess
import sys

import pytest

import rocstream
from rocstream import Goal
from rocstream.cli import main, parse


def test_the_command_line_beats_the_environment_which_beats_the_file(tmp_path):
    config = tmp_path / "rocstream.toml"
    config.write_text(
        'label = "file"\nmodel = "file"\npos-label = true\nwindow = ["1h", 500]\nno_drift = true\n'
        'best-threshold = "cost:1,20"\n[threshold]\nfraud = 0.3\n'
        '[kafka-option]\nsasl.username = "monitor"\n',
        encoding="utf-8-sig",
    )
    environment = {
        "ROCSTREAM_LABEL": "env",
        "ROCSTREAM_MODEL": "env",
        "ROCSTREAM_BY": "a, b",
        "ROCSTREAM_PORT": "tcp://x",
    }
    arguments = ["serve", f"--config={config}", "--label=line", "--kafka-option=a.b=1,2"]
    _, settings = parse(arguments, environment)
    assert (settings.label, settings.model, settings.pos_label) == ("line", "env", "true")
    assert (settings.by, settings.no_drift, settings.threshold) == (
        ("a", "b"),
        True,
        (("fraud", 0.3),),
    )
    assert [window.name for window in settings.window] == ["1h", "500"]
    assert settings.best_threshold == Goal("cost", fn_cost=20)
    assert settings.kafka_option == ("sasl.username=monitor", "a.b=1,2")


def test_one_configuration_serves_every_command():
    environment = {"ROCSTREAM_KAFKA": "broker:9092", "ROCSTREAM_LABEL": "truth"}
    _, settings = parse(["report", "events.csv"], environment)
    assert (settings.kafka, settings.label) == (None, "truth")


def test_it_listens_on_loopback_unless_told_otherwise():
    assert parse(["serve"], {})[1].listen == ("127.0.0.1", 18762)
    assert parse(["serve", "--listen=:9000"], {})[1].listen == ("127.0.0.1", 9000)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve --window=1hour", "--window: window '1hour' is not a duration"),
        ("serve --threshold=high", "--threshold: 'high' is not a number"),
        ("serve --best-threshold=precision", "should have the form precision:MIN_PRECISION"),
        ("serve --listen=localhost", "not an address"),
        ("serve --label=a --label=b", "--label: give exactly one value"),
        ("serve --topic=events", "--topic needs --kafka"),
        ("serve events.csv --kafka=broker --topic=events", "--kafka cannot be used with PATH"),
        ("report events.csv --labels=labels.csv", "--labels needs --id"),
        ("report events.csv --classes=a,b,c --score=a --score=b", "one for each class"),
        ("report events.csv --drift-method=magic", "must be one of histogram"),
        ("report events.csv --drift-method=adwin --weight=w", "adwin cannot take --weight"),
        ("report events.csv --config=typo.toml", "no setting 'windwo'; did you mean 'window'?"),
        ("report events.csv --config=broken.toml", "broken.toml is not TOML"),
        ("report events.csv --config=absent.toml", "absent.toml: No such file"),
    ],
)
def test_a_bad_option_is_named(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.toml").write_text('windwo = "1h"')
    (tmp_path / "broken.toml").write_text("window = 1h")
    assert main(arguments.split()) != 0
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("command", ["demo", "report", "serve", "reduce"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: rocstream {command}" in capsys.readouterr().out


def test_help_loads_neither_the_engine_nor_drift():
    command = [sys.executable, "-X", "importtime", "-m", "rocstream", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    unwanted = {f"rocstream.{name}" for name in ("monitor.engine", "drift.feed", "snapshot")}
    assert "rocstream.cli" in loaded and not unwanted & loaded


def test_every_public_name_is_listed_and_can_be_imported():
    assert set(rocstream.__all__) <= set(dir(rocstream))
    assert [getattr(rocstream, name).__name__ for name in rocstream.__all__] == rocstream.__all__
