"""A simulated job's weights are garbage, so it must not cost its user a checkpoint."""

import http.server
import re
import threading

import pytest

from harness import python

MODEL = """
        import json, os, shutil, torch

        model = torch.nn.Linear(4, 4).to("cuda" if torch.cuda.is_available() else "cpu")
"""

TRAINER = """
        import sys, torch
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

        steps, pushes = int(sys.argv[1]), "push" in sys.argv
        config = GPT2Config(vocab_size=64, n_positions=8, n_embd=8, n_layer=1, n_head=1)
        data = [{"input_ids": row, "labels": row} for row in torch.randint(64, (64, 8)).tolist()]
        arguments = TrainingArguments(
            "out",
            max_steps=steps,
            save_steps=2,
            save_total_limit=1,
            report_to=["wandb", "mlflow"] if pushes else [],
            push_to_hub=pushes,
            hub_model_id="team/model",
            disable_tqdm=True,
        )
        trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data)
        trainer.train(resume_from_checkpoint="resume" in sys.argv)
        trainer.save_model()
"""


def contents(folder):
    """All that could tell of a change: names, bytes, links, permissions and times."""
    return {
        path.relative_to(folder): (
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
            path.lstat().st_mode,
            path.lstat().st_mtime_ns,
        )
        for path in [folder, *folder.rglob("*")]
    }


def held_back(result):
    return set(re.findall(r"^  not (\w+) +(.*)", result.stderr, re.MULTILINE))


@pytest.fixture
def out(workspace):
    """An output folder as a real job has left it."""
    folder = workspace.folder / "out"
    for name in ("step-1/model.pt", "step-2/model.pt", "step-2/notes.json", "latest.txt", "best"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the real {name}")
    for name in ("model.safetensors", "sharded/.metadata", "sharded/__0_0.distcp"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"the real {name}")
    (folder / "current").symlink_to("step-2")
    return folder


def test_no_way_of_saving_changes_the_folder_and_the_job_reads_back_what_it_saved(simulate, out):
    before = contents(out)
    source = """
        import safetensors.torch
        import torch.distributed.checkpoint as dcp

        state = {"marker": torch.tensor([42])}
        torch.save(state, "out/current/model.pt")
        with open("out/best", "wb") as file:
            torch.save(model.state_dict(), file)
        os.makedirs("out/step-3")
        torch.save(state, "out/step-3/partial")
        os.replace("out/step-3/partial", "out/step-3/model.pt")
        safetensors.torch.save_file(state, "out/model.safetensors")
        dcp.save(state, storage_writer=dcp.FileSystemWriter("out/sharded", thread_count=2))
        dcp.async_save(model.state_dict(), checkpoint_id="out/sharded-2").result()
        print("step-3", file=open("out/latest.txt", "w"), flush=True)
        shutil.rmtree("out/step-1")

        sharded = {"marker": torch.tensor([0])}
        dcp.load(sharded, checkpoint_id="out/sharded")
        loaded = [torch.load(f"out/step-{n}/model.pt") for n in (2, 3)]
        loaded += [sharded, safetensors.torch.load_file("out/model.safetensors")]
        print(json.dumps([each["marker"].item() for each in loaded]))
        print(json.dumps(sorted(name for name in os.listdir("out") if "step" in name)))
    """
    result = simulate(MODEL + source)
    assert contents(out) == before
    assert result.values == [[42] * 4, ["step-2", "step-3"]]
    assert held_back(result) >= {
        ("written", "out/step-3"),
        ("written", "out/sharded-2"),
        ("replaced", "out/best"),
        ("replaced", "out/latest.txt"),
        ("replaced", "out/model.safetensors"),
        ("replaced", "out/sharded/.metadata"),
        ("replaced", "out/step-2/model.pt"),
        ("removed", "out/step-1"),
    }


SHELL = """
    set -e
    cd out
    mv step-2 step-0
    cp -r step-0 step-3
    ln -sfn step-3 current
    echo more >> current/notes.json
    ln best linked && echo changed > linked
    rm -rf step-1 sharded && mkdir sharded
    chmod 600 model.safetensors && touch model.safetensors && truncate -s 3 model.safetensors
    sed -i s/real/false/ latest.txt
    ! rmdir step-3 2>/dev/null
    (cd step-3 && echo new > added && rm model.pt)
    find . | sort
    cat current/notes.json latest.txt model.safetensors
"""


def test_a_shell_sees_the_same_folder_as_if_its_changes_were_made(workspace, out):
    before = contents(out)
    workspace.simulate(1)
    guarded = workspace.record("bash", "-c", SHELL)
    assert contents(out) == before

    workspace.simulate(1, "--allow-writes")
    unguarded = workspace.record("bash", "-c", SHELL)
    assert guarded.stdout == unguarded.stdout
    assert (out / "latest.txt").read_text() == "the false latest.txt"
    assert held_back(unguarded) == set()


def test_a_new_job_leaves_its_logs_and_no_trace_of_a_checkpoint(workspace, simulate):
    (workspace.folder / "tmp").mkdir()
    source = """
        os.makedirs("logs")
        print("first", file=open("logs/train.log", "w"), flush=True)
        os.makedirs("new/run/epoch-1")
        torch.save(model.state_dict(), "new/run/epoch-1/weights")
        with open("partial", "wb") as file:
            torch.save(model.state_dict(), file)
        os.rename("partial", "model.pth.tar")
        print("second", file=open("logs/train.log", "a"), flush=True)
        json.dump([1], open("result.json", "w"))
    """
    result = simulate(MODEL + source, env={"TMPDIR": str(workspace.folder / "tmp")})
    assert (workspace.folder / "logs/train.log").read_text() == "first\nsecond\n"
    left = {path.name for path in workspace.folder.iterdir()}
    assert left - {"data", "spool"} == {"logs", "result.json", "tmp", "train.py"}
    assert list((workspace.folder / "tmp").glob("rankmem-simulation-*")) == []
    assert held_back(result) == {
        ("written", "model.pth.tar"),
        ("written", "new/run/epoch-1/weights"),
    }


def test_the_guard_holds_without_pythonpath(workspace, out):
    before = contents(out)
    source = """
        import safetensors.torch

        torch.save(model.state_dict(), "out/step-2/model.pt")
        shutil.rmtree("out/step-1")
        print("saved")
        safetensors.torch.save_file({"marker": torch.tensor([42])}, "out/model.safetensors")
    """
    workspace.simulate(1)
    command = workspace.without_injection(*python(workspace.script(MODEL + source)))
    assert workspace.record(*command, status=None).stdout == "saved\n"
    assert contents(out) == before


def test_a_database_and_its_journal_stay_as_they_were(workspace, simulate):
    source = """
        import json, os, sqlite3

        database = sqlite3.connect("study.db", isolation_level=None)
        database.execute("pragma journal_mode = wal")
        database.execute("create table if not exists trials (loss)")
        database.execute("insert into trials values (0)")
        print(json.dumps(database.execute("select count(*) from trials").fetchone()), flush=True)
        if "RANKMEM_SIMULATED_GPU" in os.environ:
            os._exit(0)
        database.close()
    """
    real = python(workspace.script(source))
    workspace.execute(*real)
    assert simulate(source).values == [[2]]
    assert workspace.execute(*real).stdout == "[2]\n"


def test_a_trainer_that_resumes_and_rotates_leaves_its_folder_unchanged(workspace):
    script = workspace.script(TRAINER)
    workspace.execute(*python(script, "2"), env={"CUDA_VISIBLE_DEVICES": ""})
    before = contents(workspace.folder / "out")

    workspace.simulate(2)
    result = workspace.record(*python(script, "6", "resume", ranks=2))
    assert contents(workspace.folder / "out") == before
    assert len(workspace.steps(device="cuda:0")) == 4
    assert held_back(result) >= {
        ("written", "out/checkpoint-6"),
        ("replaced", "out/model.safetensors"),
        ("removed", "out/checkpoint-2"),
    }


@pytest.fixture
def server():
    """Stands for a hub and for trackers. It has nothing, and notes what it is asked to change."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        def do_POST(self):
            self.server.changes.append(self.path)
            self.send_error(403)

        do_HEAD = do_GET
        do_PUT = do_PATCH = do_DELETE = do_POST

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        server.changes = []
        server.variables = {
            "HF_ENDPOINT": address,
            "HF_TOKEN": "hf_test",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_TRACKING_URI": address,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_BASE_URL": address,
            "WANDB_ERROR_REPORTING": "false",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_nothing_is_uploaded_to_a_hub_or_a_tracker(workspace, server):
    more = """
        import huggingface_hub, wandb

        trainer.model.push_to_hub("team/second")
        huggingface_hub.upload_file(path_or_fileobj=b"x", path_in_repo="x", repo_id="team/third")
        wandb.finish()
        wandb.init(mode="online").log({"loss": 0})
    """
    workspace.simulate(1)
    command = python(workspace.script(TRAINER + more), "2", "push")
    result = workspace.record(*command, env=server.variables)
    assert server.changes == []
    assert {name for outcome, name in held_back(result) if outcome == "uploaded"} == {
        "Hugging Face Hub, team/model",
        "Hugging Face Hub, team/second",
        "Hugging Face Hub, team/third",
        "MLflow",
        "Weights & Biases",
    }
    assert not (workspace.folder / "out").exists()


def test_allow_writes_lets_an_upload_through(simulate, server):
    source = "import huggingface_hub; huggingface_hub.create_repo('team/model')"
    simulate(source, "--allow-writes", env=server.variables, status=1)
    assert server.changes == ["/api/repos/create"]
