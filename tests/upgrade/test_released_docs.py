"""Every command and Python example in the release's docs still runs, from a wheel of today's code.

Each fenced block is either named by `@follows` on the test that runs it, or listed in `NOT_RUN`.
"""

import importlib.util
import json
import re
import shlex
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from certificates import write_certificate
from command_line import run_command
from installations import Installation, copy_checkout
from released_docs import Docs, Shell, filled
from samples import dataset
from servers import wait_for_cluster, wait_until

pytestmark = pytest.mark.slow

NOT_RUN = {
    "README 3": "It installs the test tools and runs pytest, as .ci/run does.",
    "README 4": "It needs Docker. tests/containers runs these Compose commands.",
    "clusters 1": "It needs Docker. tests/containers runs these Compose commands, and the example with four workers.",
    "architecture 1": "It is a diagram.",
}
OTHER_PROGRAMS = ("docker ", "pip ", "python3 -m venv ", "pytest", "rabbitmqctl ")
DOCUMENTED_BROKER = "amqp://guest:guest@localhost:5672/%2F"

SELF_CONTAINED_COMMANDS = ["README 2", "training 1", "training 2", *(f"learners {number}" for number in (1, 2, 3, 4))]
SELF_CONTAINED_PYTHON = ["training 4", "training 5"]

DOCUMENTED_NAMES = {
    "warifu.client": "connect join Model WarifuError InputError NotPermittedError",
    "warifu.client.Client": "train federate load job jobs status users spaces data inbox grants log",
    "warifu.client.Model": "predict predict_proba classes metrics arrays save load",
    "warifu.client.estimators": "MLPClassifier MLPRegressor LogisticRegression FuzzyRegressor KMeans NeuralGas",
    "warifu.tables.explaining": "coefficients centres rules",
}
"""What the docs name in tables and sentences, apart from its module or class."""

FOLLOWED = set()


def follows(*blocks):
    """Note that a test runs these blocks of the docs."""
    FOLLOWED.update(blocks)
    return lambda test: test


@pytest.fixture(scope="module")
def docs(release_source):
    return Docs(release_source)


@pytest.fixture(scope="module")
def todays_source(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    copy_checkout(repository, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(todays_source, tmp_path_factory):
    """An installation of today's code."""
    return Installation(todays_source, tmp_path_factory.mktemp("wheel-venv"))


@pytest.fixture(scope="module")
def files(release_source, tmp_path_factory):
    """A folder with the release's examples, and a made-up file for each that the docs name."""
    folder = tmp_path_factory.mktemp("files")
    shutil.copytree(release_source / "examples", folder / "examples")
    iris = dataset("iris")
    patients = iris.rename(columns={"target": "diagnosis"}).iloc[:, 2:]
    tables = {
        "patients": patients,
        "north": patients,
        "held-out": patients[::5],
        "new-patients": patients[::5].drop(columns="diagnosis"),
        "iris": iris.rename(columns={"target": "species"})[::5],
        "digits": dataset("digits").rename(columns={"target": "digit"})[:300],
    }
    random = np.random.default_rng(0)
    for name, shape in {"sonar": (208, 60), "bcw": (683, 9)}.items():
        tables[name] = pd.DataFrame(random.random(shape)).add_prefix("x").assign(label=np.resize(["a", "b"], shape[0]))
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    (folder / "protocol.pdf").write_bytes(b"%PDF-1.7")
    return folder


@pytest.fixture
def shell(wheel, files, tmp_path):
    """A shell in a fresh folder with those files."""
    return Shell(wheel, shutil.copytree(files, tmp_path / "work"))


@follows("clusters 2")
def start_documented_cluster(docs, shell, servers, stack):
    """Write and start the folder `cluster` as the page on clusters does. It runs until `stack` closes."""
    init, up, _serve_one, status = docs.commands("clusters 2")  # the test of backups runs `serve`
    shell.run(filled(init, {DOCUMENTED_BROKER: servers.rabbit_url, "redis://localhost": servers.redis_url}))
    stack.enter_context(shell.in_background(up))
    wait_for_cluster(shell.folder / "cluster" / "admin")
    shell.run(status)


@pytest.fixture(scope="module")
def cluster(docs, wheel, files, servers, tmp_path_factory):
    """A shell beside a running cluster, and beside the profiles of the researcher rita and the owner east."""
    shell = Shell(wheel, shutil.copytree(files, tmp_path_factory.mktemp("docs") / "work"))
    with ExitStack() as stack:
        start_documented_cluster(docs, shell, servers, stack)
        enrol(shell, "rita", "researcher")
        enrol(shell, "east", "owner")
        yield shell


def enrol(shell, name, role):
    shell.run(f"warifu join {name} --token $(warifu --profile cluster/admin user invite {name} --role {role})")


def test_every_block_is_followed_or_listed(docs):
    assert sorted(docs.blocks) == sorted([*FOLLOWED, *NOT_RUN])


@follows(*SELF_CONTAINED_COMMANDS)
@pytest.mark.parametrize("block", SELF_CONTAINED_COMMANDS)
def test_commands_that_need_no_cluster(docs, shell, block):
    for line in docs.commands(block):
        shell.run(line)


@follows(*SELF_CONTAINED_PYTHON)
@pytest.mark.parametrize("block", SELF_CONTAINED_PYTHON)
def test_python_that_needs_no_cluster(docs, shell, block):
    assert shell.python(docs.blocks[block])


@follows("README 1")
def test_demo(docs, shell):
    (line,) = docs.commands("README 1")
    _installation, demo = line.split("pip install . && ")  # the fixture `wheel` has done that
    assert "Accuracy" in shell.run(demo)


@follows("training 6")
def test_export(docs, shell):
    install, export = docs.commands("training 6")
    assert install == "pip install onnx"  # the test tools include it
    shell.run("warifu train patients.csv --target diagnosis --protocol plain --out model.safetensors")
    shell.run(export)
    assert (shell.folder / "model.onnx").exists()


@follows("federated 2")
def test_simulation(docs, shell):
    for line in docs.commands("federated 2"):
        shell.run(line)


@follows("papers 1")
def test_papers(docs, shell):
    train, leak_test, reproduce = docs.commands("papers 1")
    shell.run(train)
    shell.run(leak_test)
    smallest_effort = "XIII --method NG --effort 0.001 --trials 2"
    assert "sonar" in shell.run(f"{filled(reproduce, {'DIR': '.'})} {smallest_effort}")


@follows("README 5", "README 6", "operations 2")
def test_readmes_cluster_and_a_restored_backup(docs, shell, servers):
    init, up, train = docs.commands("README 5")
    back_up, restore = (filled(line, {"/backups/": "backups/"}) for line in docs.commands("operations 2"))
    admin = shell.folder / "cluster" / "admin"
    shell.run(filled(init, {DOCUMENTED_BROKER: servers.rabbit_url}))
    with shell.in_background(up):
        wait_for_cluster(admin)
        shell.run(train)
        assert "setosa" in shell.python(docs.blocks["README 6"])
        shell.run("mkdir backups")
        shell.run(filled(back_up, {" worker-1 ": " cluster/worker-1 "}))
    shutil.rmtree(shell.folder / "cluster" / "worker-1")
    with shell.in_background(up), shell.in_background(restore):
        wait_for_cluster(admin)


@follows("operations 1")
def test_setting_up_across_organisations(docs, shell):
    """The last step and the broker's need a broker with TLS, which tests/cluster/test_organisations.py has."""
    new, found, import_definitions, accept, serve = docs.commands("operations 1")
    assert import_definitions == "rabbitmqctl import_definitions definitions.json"
    assert serve == "warifu serve worker-1"
    write_certificate(shell.folder / "ca.pem")
    for name in ("admin", "coordinator", "worker-1", "worker-2", "gateway-1"):
        shell.run(filled(new, {"worker-1": name, "broker.example.org": "localhost"}))
        shutil.copy(shell.folder / name / "card.json", shell.folder / f"{name}.json")
    fingerprint = shell.run(found).strip()
    assert (shell.folder / "definitions.json").exists()
    shell.run(filled(accept, {"1f0c 9a2e ...": fingerprint}))


@follows("training 3")
def test_jobs_on_a_cluster(docs, cluster):
    submit, list_jobs, show, wait, cancel = docs.commands("training 3")
    as_admin = {"WARIFU_PROFILE": "cluster/admin"}
    job = cluster.run(submit, **as_admin).strip()
    assert job in cluster.run(list_jobs, **as_admin)
    for line in (show, wait):
        cluster.run(filled(line, {"ID": job}), **as_admin)
    endless = cluster.run(f"{submit} --steps 1000000", **as_admin).strip()
    cluster.run(filled(cancel, {"ID": endless}), **as_admin)


@follows("data 1", "data 2", "pooling 1")
def test_users_data_and_pooling(docs, cluster):
    """One test has all three, because each is about the user north, and a name is never used twice."""
    invite, join, list_users, remove = docs.commands("data 1")
    token = cluster.run(invite).strip()
    cluster.run(filled(join, {"TOKEN": token}))
    assert "north" in cluster.run(list_users)

    for line in docs.commands("data 2"):
        cluster.run(line, WARIFU_PROFILE="north")
    assert (cluster.folder / "again.csv").read_bytes() == (cluster.folder / "patients.csv").read_bytes()

    add, share, train, inbox, approve = docs.commands("pooling 1")
    for owner in ("north", "east"):
        cluster.run(filled(add, {"north": owner}))
        cluster.run(filled(share, {"north": owner}))
    with cluster.in_background(train) as training:
        for owner in ("north", "east"):
            entry = wait_until(partial(consent_request, cluster, owner), 120, "the request for consent")
            assert entry[:16] in cluster.run(filled(inbox, {"north": owner}))
            cluster.run(filled(approve, {"north": owner, "ID": entry}))
        assert training.wait(300) == 0

    follow_grants(docs, cluster)
    cluster.run(remove)


def consent_request(shell, owner):
    """Return the id of a request for consent in an owner's inbox, or None."""
    entries = json.loads(shell.run(f"warifu --profile {owner} inbox --json"))
    return next((entry["id"] for entry in entries if entry["kind"] == "consent"), None)


@follows("pooling 2")
def follow_grants(docs, shell):
    add, list_grants, revoke = docs.commands("pooling 2")
    grant = shell.run(add, WARIFU_PROFILE="north").strip()
    assert grant in shell.run(list_grants, WARIFU_PROFILE="north")
    shell.run(filled(revoke, {"ID": grant}), WARIFU_PROFILE="north")


@follows("federated 1")
def test_federated_training(docs, cluster):
    offer, federate = docs.commands("federated 1")
    for number in (1, 2, 3):
        cluster.run(filled(offer, {"gateway-1": f"gateway-{number}"}))
    cluster.run(federate)
    assert (cluster.folder / "accuracy.png").exists()


@pytest.mark.parametrize("example", ["producer", "three_hospitals", "obstacle_avoidance"])
def test_released_example(cluster, example):
    assert cluster.run(f"python examples/{example}.py", WARIFU_PROFILE="cluster/admin")


def test_released_pytorch_example(cluster):
    pytest.importorskip("torch")
    docstring = (cluster.folder / "examples" / "digits_cnn.py").read_text().split('"""')[1]
    commands = [line.strip() for line in docstring.splitlines() if line.startswith("    ")]
    # The changelog's step for an operator's own class.
    commands = [
        filled(line, {"--client": "--allow-exact --client"}) if "--client" in line else line for line in commands
    ]
    cluster.run(filled("\n".join(commands), {"--merges": "--exact --merges"}))
    assert (cluster.folder / "examples" / "cnn.safetensors").exists()


@follows("performance 1", "performance 2", "performance 3", "performance 4")
def test_benchmarks_take_the_documented_arguments(docs, wheel, todays_source):
    """They run for many minutes, some beside other systems that the lines left out here install."""
    lines = [line for number in (1, 2, 3, 4) for line in docs.commands(f"performance {number}")]
    lines = [line.removeprefix("python ") for line in lines if not line.startswith(OTHER_PROGRAMS)]
    lines += [
        "benchmarks/accuracy.py hpso-functions --plain-runs 100",
        "benchmarks/federated_round.py --parameters 25000000",
        "benchmarks/gateways.py users",
        "benchmarks/gateways.py file",
        "benchmarks/random_faults.py",
        "benchmarks/many_jobs.py",
    ]
    for line in lines:
        arguments = shlex.split(line)
        parse = f"import sys, {Path(arguments[0]).stem} as script; sys.argv = {arguments}; script.parse_arguments()"
        wheel.run_python("-c", parse, cwd=todays_source / "benchmarks")


def test_every_documented_python_name_exists(docs, shell):
    names = set(re.findall(r"\bwarifu(?:\.[a-z]\w*)(?:\.\w+)*", docs.text))
    assert "warifu.client.pytorch.TorchTrainer" in names
    if not importlib.util.find_spec("torch"):
        names.remove("warifu.client.pytorch.TorchTrainer")
    names |= {f"{owner}.{name}" for owner, members in DOCUMENTED_NAMES.items() for name in members.split()}
    shell.python(f"import pkgutil\nfor name in {sorted(names)}: pkgutil.resolve_name(name)")


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def flags_by_command(folder, command=()):
    """Return the flags in the help of a command and of each command below it, by the command's words."""
    help_text = run_command([*command, "--help"], folder).stdout
    rows = [line.strip("│* ") for line in help_text.splitlines() if line.startswith("│")]
    # A flag counts where it heads a row, and not where another's description mentions it.
    headings = [re.match(r"(--[a-z-]+[ ,]*)*", row)[0] for row in rows]
    found = {command: flags_in(" ".join(headings))}
    if "COMMAND [ARGS]" in help_text:
        for name in re.findall(r"^│ ([a-z][a-z-]*)  ", help_text, re.MULTILINE):
            found |= flags_by_command(folder, (*command, name))
    return found


def test_every_documented_command_and_flag_exists(docs, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    flags = flags_by_command(tmp_path)
    every_flag = set().union(*flags.values())
    groups = {command[:-1] for command in flags}
    for code in docs.inline_code():
        if code.startswith((*OTHER_PROGRAMS, "benchmarks/", "--plain-runs")):
            continue
        assert flags_in(code) <= every_flag, code
        if code.startswith("warifu "):
            words = re.sub(r"--profile \S+", "", code).split()[1:]
            command = tuple(words[:2]) if (words[0],) in groups else (words[0],)
            assert command in flags, code
            assert flags_in(code) <= flags[command] | flags[()], code
