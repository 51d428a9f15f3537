import csv
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import rasp_anchor as ra
from rasp_anchor.analysis import run_verdicts
from rasp_anchor.files.results import result_folder

# A task that says which process is training on it, and holds that process there while a file `gate` exists.
GATED = """
import os, time
from dataclasses import replace
from pathlib import Path
import rasp_anchor as ra

HERE, calls, identity = Path(__file__).parent, [], ra.load_program("identity")

def sampler(rng, n):
    calls.append(n < 2000)  # only training asks for so few
    if sum(calls) == 2 and (HERE / "gate").exists():
        (HERE / f"{os.getppid()}-{os.getpid()}.waiting").touch()
        while (HERE / "gate").exists():
            time.sleep(0.02)
    return identity.sampler(rng, n)

task = replace(identity, sampler=sampler, splits={})
"""
RASP_ANCHOR = [sys.executable, "-c", "from rasp_anchor.cli import main; main()"]


@pytest.fixture
def plan(tiny_settings, cli):
    def write(top='tasks = ["identity"]\nseeds = 2', verdicts=False, **changes):
        lines = [f"{name} = {json.dumps(value)}" for name, value in (tiny_settings | changes).items()]
        Path("plan.toml").write_text("\n".join([top, "[set]", *lines]))
        return ["sweep", "plan.toml", "--json", *([] if verdicts else ["--no-verdicts"])]

    return write


def table(name="results.csv"):
    return list(csv.DictReader(Path("sweeps/plan", name).read_text().splitlines()))


def test_a_sweep_runs_every_combination_and_reports_divergence(cli, plan):
    top = 'tasks = ["identity"]\nrecipes = ["standard", {name = "=wild", rate = 1e12}]\nseeds = [4]'
    done = cli(*plan(top, samples=[40, "none"]), "--workers", 1)
    assert [(row["recipe"], row["samples"], row["seed"], row["status"]) for row in table()] == [
        ("standard", "40", "4", "finished"),
        ("standard", "", "4", "finished"),
        ("'=wild", "40", "4", "diverged"),
        ("'=wild", "", "4", "diverged"),
    ]
    assert done.status == 0 and float(table()[0]["test_accuracy"]) == done.json["runs"][0]["test_accuracy"]
    assert Path(done.json["plots"]).read_bytes().startswith(b"\x89PNG")


@pytest.mark.integration
def test_each_run_gets_a_verdict_and_on_request_its_program(cli, monkeypatch):
    Path("plan.toml").write_text(
        'tasks = "identity"\nrecipes = ["standard", {name = "a", rate = 1e12}, {name = "b", steps = 1}]'
    )
    command = ["sweep", "plan.toml", "--workers", 1]
    runs = cli(*command, "--json").json["runs"]
    [alone] = ra.compare("identity", ra.load(Path(runs[0]["folder"], "model.safetensors"))).runs
    assert [run["verdict"] for run in runs] == [alone.verdict, "not-learned", "not-learned"]
    assert runs[0]["reason"] == alone.reason and runs[0]["program"] is None
    assert [row["verdict"] for row in table("verdicts.csv")] == [run["verdict"] for run in runs]

    assert "ra.shift(rasp.tokens == 3)" in cli(*command, "--discover").out
    assert [row["program_explains"] for row in table("verdicts.csv")] == ["True", "", ""]
    found = ra.load_program(str(Path(runs[0]["folder"], "program.py")))
    assert found.compile().run([43, 33, 13, 3, 20, 89, 44, 24, 56])[-1] == 20

    monkeypatch.setattr(run_verdicts, "judge", None)  # the verdicts are kept
    assert cli(*command, "--discover", "--json").json["runs"][0]["program_explains"]
    assert cli(*command, "--no-verdicts").status == 0 and not Path("sweeps/plan/verdicts.csv").exists()


def test_a_kept_verdict_is_not_used_for_other_programs_or_when_damaged(cli, plan):
    def stamp(rivals):
        Path("mine.py").write_text(
            "import dataclasses, rasp_anchor as ra\nbase = ra.load_program('identity')\n"
            f"task = dataclasses.replace(base, rivals={{name: base.rivals[name] for name in {rivals}}})"
        )
        [run] = cli(*plan('tasks = ["mine.py:task"]', verdicts=True), "--workers", 1).json["runs"]
        return json.loads(Path(run["folder"], "verdict.json").read_text())["stamp"]

    first = stamp([])
    assert stamp(["prefix"]) != first
    next(Path("sweeps/plan/runs").glob("*/verdict.json")).write_text('{"stamp": ')
    assert stamp([]) == first


@pytest.mark.filterwarnings("always::rasp_anchor.errors.RaspAnchorWarning")
def test_a_task_that_cannot_be_judged_is_still_trained(cli, plan):
    Path("mine.py").write_text(
        "import dataclasses, rasp_anchor as ra\nbase = ra.load_program('identity')\n"
        "task = dataclasses.replace(base, rivals={'identity': base.expr})"
    )
    done = cli(*plan('tasks = ["mine.py:task"]', verdicts=True), "--workers", 1)
    [run] = done.json["runs"]
    assert (run["status"], run["verdict"]) == ("finished", None)
    assert "1 of 1 runs have no verdict. The task and one of its rivals" in done.err


def test_seeds_may_be_trained_together_and_a_varied_setting_has_a_column(cli, plan):
    runs = cli(*plan('tasks = "identity"\nseeds = 3'), "--workers", 1, "--together", 3).json["runs"]
    assert [run["seed"] for run in runs] == [0, 1, 2] and len(set(models("sweeps/plan").values())) == 3
    assert cli(*plan('tasks = "identity"\nseeds = 3', cosine=[False, True]), "--workers", 1).status == 0
    assert [row["cosine"] for row in table()] == ["False"] * 3 + ["True"] * 3


def test_a_sweep_in_which_every_run_diverges_still_reports(cli, plan):
    done = cli(*plan('tasks = "identity"', rate=[1e12, 1e14]), "--workers", 1)
    assert [run["status"] for run in done.json["runs"]] == ["diverged"] * 2 and Path(
        done.json["plots"]
    ).exists()


def test_a_sweep_may_grow_but_loses_nothing_unasked(cli, plan):
    def reused(command, *more):
        return [run["reused"] for run in cli(*command, "--workers", 1, *more).json["runs"]]

    assert reused(plan('tasks = "identity"')) == [False]
    assert reused(plan()) == [True, False]
    before, refused = table(), cli(*plan(rate=0.02))
    assert refused.status == 2 and "--force" in refused.err and table() == before
    assert reused(plan(rate=0.02), "--force") == [False, False]
    assert reused(plan(), "--force") == [True, True] and table() == before


@pytest.mark.filterwarnings("always::rasp_anchor.errors.RaspAnchorWarning")
def test_a_run_with_a_damaged_model_is_trained_again(cli, plan):
    command = [*plan(), "--workers", 1]
    model = Path(cli(*command).json["runs"][1]["folder"], "model.safetensors")
    whole = model.read_bytes()
    model.write_bytes(whole[:-9])
    assert [run["reused"] for run in cli(*command).json["runs"]] == [True, False]
    assert model.read_bytes() == whole


@pytest.mark.parametrize("command", ["sweep plan.toml", "data identity", "reproduce depth --small"])
def test_a_folder_that_another_command_is_writing_is_refused(cli, plan, command):
    plan()
    with result_folder("busy", []):
        refused = cli(*command.split(), "--out", "busy", "--force")
    assert refused.status == 2 and "Another command is writing" in refused.err


def test_a_changed_task_file_is_a_new_run(cli, plan):
    def name(anchor):
        Path("mine.py").write_text(
            f"import rasp_anchor as ra\ntask = ra.load_program('identity', anchor={anchor})"
        )
        return cli(*plan('tasks = ["mine.py"]'), "--dry-run").json["runs"][0]["name"]

    assert name(3) == name(3) != name(4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_come_from_windows(cli, plan, encoding):
    command = [*plan(), "--dry-run"]
    clean, text = cli(*command).json, Path("plan.toml").read_text()
    Path("plan.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert cli(*command).json == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('task = ["identity"]', "Unknown key 'task'. Did you mean 'tasks'"),
        ("seeds = 2", "`tasks` is missing"),
        ("tasks = []", "`tasks` is empty"),
        ("tasks = [identity]", "not valid TOML"),
        ('tasks = ["identiy"]', "Did you mean 'identity'"),
        ('tasks = ["identity", "identity"]', "asks twice"),
        ('tasks = [{name = "identity", spilt = "random"}]', "Did you mean 'split'"),
        ('tasks = [{name = "identity", parameters = {ancor = 4}}]', "Did you mean 'anchor'"),
        ('tasks = ["identity"]\nrecipes = ["standrd"]', "Did you mean 'standard'"),
        ('tasks = ["identity"]\nrecipes = [{name = "a", widht = 8}]', "Did you mean 'width'"),
        ('tasks = ["identity"]\nrecipes = [{width = 8}]', "name ="),
        ('tasks = ["identity"]\nseeds = 0', "`seeds` is 0"),
        ('tasks = ["identity"]\n[set]\nseeds = 3', "Move it above"),
        ('tasks = ["identity"]\n[set]\nsteps = [10, -1]', "steps must be"),
    ],
)
def test_a_mistake_stops_the_sweep_before_it_starts(cli, text, message):
    Path("plan.toml").write_text(text)
    done = cli("sweep", "plan.toml")
    assert (
        done.status == 2 and "plan.toml" in done.err and message in done.err and not Path("sweeps").exists()
    )


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def waiting(count):
    """The parent's and its own process id, for each process at the gate."""
    found = [tuple(map(int, path.stem.split("-"))) for path in Path().glob("*.waiting")]
    return found if len(found) >= count else []


def models(folder):
    return {path.parent.name: path.read_bytes() for path in Path(folder).glob("runs/*/model.safetensors")}


@pytest.fixture
def gated(cli, plan):
    """A sweep's command, with its gate shut, and the models that it gives when nothing goes wrong."""
    Path("gated.py").write_text(GATED)
    command = plan('tasks = ["gated.py:task"]\nseeds = 3')
    assert cli(*command, "--workers", 1, "--out", "calm").status == 0 and len(models("calm")) == 3
    Path("gate").touch()
    return command


@pytest.fixture
def start():
    @contextmanager
    def process(command, environment):
        with subprocess.Popen(
            command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as child:
            try:
                yield child
            finally:
                child.kill()

    with ExitStack() as stack:
        # A shell's background job ignores SIGINT, and children inherit that unless a handler is set.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, previous)
        yield lambda *command, **environment: stack.enter_context(process(command, environment))


@pytest.mark.integration
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_goes_on_to_the_same_models(cli, gated, start, stop):
    sweep = start(*RASP_ANCHOR, *gated, "--workers", "2")
    wait_for(lambda: waiting(2))
    sweep.send_signal(stop)
    _, errors = sweep.communicate(timeout=120)  # the pipes close only when the workers have left too
    assert b"Traceback" not in errors and len(list(Path("sweeps").glob("plan/runs/*/state"))) == 2
    Path("gate").unlink()
    assert cli(*gated, "--workers", 1).status == 0 and models("sweeps/plan") == models("calm")


@pytest.fixture
def cluster(start, cli):
    """Starts a scheduler on loopback. Gives its address, and a function that starts a worker."""
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    dask = [sys.executable, "-m", "dask"]
    Path("hidden/rasp_anchor").mkdir(parents=True)
    Path("hidden/rasp_anchor/__init__.py").write_text(
        "raise ModuleNotFoundError('No module named rasp_anchor')"
    )
    # A scheduler needs no package of ours.
    start(
        *dask, "scheduler", *local, "--port", "0", "--scheduler-file", "scheduler.json", PYTHONPATH="hidden"
    )
    wait_for(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
    address = json.loads(Path("scheduler.json").read_text())["address"]
    worker = [
        *dask,
        "worker",
        address,
        *local,
        "--no-nanny",
        "--nthreads",
        "1",
        "--local-directory",
        os.curdir,
    ]
    return address, lambda **environment: start(*worker, **environment)


@pytest.mark.integration
def test_a_dask_sweep_survives_a_killed_worker(gated, start, cluster):
    address, start_worker = cluster
    workers = {child.pid: child for child in (start_worker(), start_worker())}
    sweep = start(*RASP_ANCHOR, *gated, "--scheduler", address)
    worker, trainer = wait_for(lambda: waiting(1))[0]
    workers[worker].kill()
    wait_for(lambda: has_ended(trainer))
    Path("gate").unlink()
    output, errors = sweep.communicate(timeout=300)
    assert sweep.returncode == 0, errors
    assert len(json.loads(output)["runs"]) == 3 and models("sweeps/plan") == models("calm")


def has_ended(process_id):
    import psutil  # comes with Dask

    try:
        return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.integration
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_dask_workers_save_and_stop_with_the_sweep(gated, start, cluster, stop):
    address, start_worker = cluster
    start_worker()
    sweep = start(*RASP_ANCHOR, *gated, "--scheduler", address)
    [(_, trainer)] = wait_for(lambda: waiting(1))
    sweep.send_signal(stop)
    assert b"Traceback" not in sweep.communicate(timeout=120)[1]
    wait_for(lambda: has_ended(trainer))  # the gate is still shut
    assert len(list(Path("sweeps").glob("plan/runs/*/state"))) == 1


@pytest.mark.integration
def test_a_study_at_the_paper_s_scale_runs_on_a_cluster(cli, cluster):
    address, start_worker = cluster
    start_worker()
    command = ["reproduce", "frequency", "--scale", "paper", "--small", "--json"]
    there = cli(*command, "--scheduler", address, "--out", "there")
    assert "Estimated cost: 2 runs" in there.err
    assert there.json["plots"] == cli(*command, "--out", "here").json["plots"]


@pytest.mark.integration
def test_a_dask_worker_without_the_package_is_named(cli, plan, cluster):
    address, start_worker = cluster
    start_worker(PYTHONPATH="hidden")
    done = cli(*plan(), "--scheduler", address)
    assert done.status == 2 and "No module named rasp_anchor" in done.err and "tcp://127.0.0.1" in done.err


@pytest.mark.integration
def test_a_dask_worker_sees_an_edited_module_and_shares_its_gpu(cli, plan, cluster):
    address, start_worker = cluster
    start_worker()
    Path("mine.py").write_text(
        "import os, pathlib, neighbour, rasp_anchor as ra\n"
        "pathlib.Path('preallocate').write_text(os.environ.get('XLA_PYTHON_CLIENT_PREALLOCATE', ''))\n"
        "task = ra.load_program('identity', anchor=neighbour.ANCHOR)"
    )
    command = [*RASP_ANCHOR, *plan('tasks = ["mine.py"]'), "--scheduler", address, "--force"]
    for anchor in (3, 10):
        Path("neighbour.py").write_text(f"ANCHOR = {anchor}")
        done = subprocess.run(command, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr
    assert len(models("sweeps/plan")) == 2 and Path("preallocate").read_text() == "false"
