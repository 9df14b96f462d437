"""Keeps the manual in step with the code. That of the metrics is in e2e/test_live_job.py."""

import os
import re
from pathlib import Path

import pytest

from harness import EXECUTABLE, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
REFERENCE = (ROOT / "docs/commands.md").read_text().split("```")[1]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) - {"--help"}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_reference_has_every_command_with_exactly_its_flags(workspace):
    listing = re.split("subcommands:", workspace.rankmem("--help").stdout, flags=re.IGNORECASE)[
        1
    ].partition("To begin")[0]
    usages = dict(re.findall(r"^rankmem (\w+)(.*(?:\n {4,}.*)*)", REFERENCE, re.MULTILINE))
    assert sorted(usages) == sorted(re.findall(r"^  (\w+) {2,}", listing, re.MULTILINE))
    groups = dict(re.findall(r"^([A-Z]+): +(.*)", REFERENCE, re.MULTILINE))
    for command, usage in usages.items():
        spelled = re.sub(r"\[([A-Z]+)\]", lambda name: groups.get(name[1], ""), usage)
        options = re.findall(
            r"^ +(?:-\w, *)?(--[a-z-]+)", workspace.rankmem(command, "--help").stdout, re.MULTILINE
        )
        assert flags_in(spelled) == flags_in(" ".join(options)), command


def test_every_rpc_and_every_variable_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    protos = "".join(file.read_text() for file in ROOT.glob("proto/rankmem/v1/*.proto"))
    assert [name for name in re.findall(r"rpc (\w+)\(", protos) if f"`{name}`" not in manual] == []
    sources = [
        file
        for folder in ("client", "service", "proto", "aggregator")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".cc", ".py")
    ]
    read = {
        name
        for file in sources
        for name in re.findall(
            r'(?:Setting|getenv|environ\.get)\("(RANKMEM_\w+)"\)', file.read_text()
        )
    }
    assert len(read) > 10
    assert [name for name in read if name not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readmes_commands_run_and_print_what_it_shows(workspace):
    commands, shown = re.findall(r"```\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[:2]
    (workspace.folder / "examples").mkdir()
    workspace.script((ROOT / "examples/train.py").read_text(), "examples/train.py")
    path = f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "PET_STANDALONE": "1", "CUDA_VISIBLE_DEVICES": ""}
    printed = workspace.execute("bash", "-ec", commands, env=variables).stdout
    # The ranks' peaks coincide more or less, as their timing has it.
    timing = r"The whole job held .*"
    assert re.sub(timing, "", shown) in re.sub(timing, "", printed)
