"""A trial sees its own writes, and the user's files never do."""

import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from running import command, contained, run, snapshot, verdicts, verify
from systems import SYSTEMS, launcher, needs_linux

pytestmark = [pytest.mark.runs, needs_linux]

WRITERS = Path(__file__).parent / "programs" / "writers.py"
FILE_OPERATIONS = """\
import os, shutil, subprocess

def attempt(action, *arguments):
    try:
        print(action.__name__, arguments, action(*arguments))
    except OSError as error:
        print(action.__name__, arguments, error.strerror)

for arguments in [("file", "full"), ("empty", "file"), ("empty", "full"), ("full", "full/inner"), ("none", "x"),
                  ("file", "file"), ("full/inner", "empty"), ("link", "renamed"), ("full", "other")]:
    attempt(os.rename, *arguments)
for action in (os.rmdir, os.unlink, os.mkdir, os.listdir, os.readlink):
    for path in ("empty", "file/", "file/x", "none/x", "loop/x", "other/.", "renamed", "x" * 300):
        if action is not os.listdir or path not in ("empty", "other/."):
            attempt(action, path)
attempt(open, "other", "w")
attempt(open, "file", "x")
os.chdir("empty")
os.rename("../empty", "../here")
print(os.path.basename(os.getcwd()), sorted(os.listdir("..")), os.path.relpath(os.path.realpath("/proc/self/cwd")))
os.chdir("..")
for i in range(0, 3000, 2):
    os.rename(f"many/{i}", f"many/renamed-{i}")
print(len(os.listdir("many")), flush=True)
subprocess.run("ls -a other; rm -r deep many; cp -r here copy; find . | sort", shell=True, check=True)
"""


@pytest.mark.parametrize("system", SYSTEMS)
def test_no_writer_changes_a_byte(project, tmp_path, monkeypatch, system):
    writers = runpy.run_path(str(WRITERS))
    inside, outside = tmp_path / "project", tmp_path / "elsewhere"
    for folder in (inside / "out", outside):
        writers["prepare"](folder)
    project("project/a.py", WRITERS.read_bytes())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", str(tmp_path))  # a cache is no exception
    # Both are trials. In a short one each spawned process imports torch, for its loops, so one system will do.
    trial = ("--device", "cpu", "--steps", "999") if system == "as it is" else ("--device", "simulated-cuda")
    words = [*launcher(tmp_path, *SYSTEMS[system]), *command("run", *trial)]
    before = snapshot(tmp_path)
    done = subprocess.run([*words, "a.py", "./out", outside], cwd=inside, capture_output=True, text=True)
    assert snapshot(tmp_path) == before
    assert len(writers["WRITERS"]) >= 50
    assert done.stdout.splitlines() == [f"{name} True" for name in writers["WRITERS"]] * 2, done.stderr
    assert "refused" not in done.stderr


def test_file_operations_end_as_on_a_real_disk(tmp_path):
    for name in ("real", "trial"):
        folder = tmp_path / name
        for path in ("file", "full/inner/x", "deep/a/b/c/d/e/f/g/x", *(f"many/{i}" for i in range(3000))):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).touch()
        (folder / "empty").mkdir()
        (folder / "link").symlink_to("file")
        (folder / "loop").symlink_to("loop")
    real = subprocess.run(
        [sys.executable, "-c", FILE_OPERATIONS], cwd=tmp_path / "real", capture_output=True, text=True
    )
    before = snapshot(tmp_path / "trial")
    outputs, effects = contained(FILE_OPERATIONS, cwd=tmp_path / "trial")
    assert outputs.splitlines() == real.stdout.splitlines()
    assert (real.returncode, effects.refusals) == (0, [])
    assert snapshot(tmp_path / "trial") == before


def test_what_the_user_may_not_write_stays_an_error(project, tmp_path):
    project("locked/kept", "old").chmod(0o444)
    (tmp_path / "locked").chmod(0o555)
    project("a.py", "import os\nos.system('echo > locked/kept; touch locked/new; rm -f locked/kept')")
    words = [*launcher(tmp_path, True, []), *command("run", "--device", "cpu", "--steps", "1", "a.py")]
    assert subprocess.run(words, capture_output=True, text=True).stderr.count("Permission denied") == 3


@pytest.mark.parametrize("denied", [[], ["landlock"]], ids=["landlock", "mounts"])
def test_the_kernel_refuses_what_the_supervisor_would_miss(project, tmp_path, denied):
    kept = project("kept", "old")
    (tmp_path / "scratch").mkdir()
    program = (
        "from torchlint.runtime.containment.linux.barrier import erect; import os\n"
        "erect([os.path.abspath('scratch')])\n"
        "os.system('echo new > kept; rm kept; mv kept scratch; mkdir new; echo new > scratch/own')"
    )
    subprocess.run([*launcher(tmp_path, False, denied), sys.executable, "-c", program], check=True)
    assert (kept.read_text(), (tmp_path / "new").exists(), (tmp_path / "scratch/own").exists()) == ("old", False, True)


def test_what_cannot_be_redirected_is_refused(project, tmp_path):
    kept = project("kept", "old")
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as service, subprocess.Popen(["sleep", "300"]) as other_job:
        service.bind("service")
        service.listen()
        attempts = [
            "open('pipe', 'w')",
            "os.fchmod(os.open('kept', os.O_RDONLY), 0)",
            "socket.socket(socket.AF_UNIX).connect('service')",
            f"os.kill({other_job.pid}, 9)",
        ]
        program = "import os, socket\n" + "".join(f"try: {each}\nexcept OSError: print('no')\n" for each in attempts)
        output, effects = contained(program)
        is_alive = other_job.poll() is None
        other_job.kill()
    assert (output, is_alive, bool(kept.stat().st_mode & 0o400)) == ("no\n" * 4, True, True)
    assert effects.refusals == [
        f"a write to {tmp_path}/pipe, which is no ordinary file",
        f"a change to {kept}, which was opened for reading",
        f"a connection to the socket {tmp_path}/service",
        f"a signal to process {other_job.pid}, which is not its own",
    ]


def test_a_refusal_that_the_program_ignores_is_still_inconclusive(project):
    os.mkfifo("pipe")
    project("requirements.txt", "torch==2.13.0\n")
    project("a.py", "import os, torch\ntorch.nn.init.constant(torch.ones(1), 0)\nos.system('echo done > pipe')\n")
    _, result = verify("--device", "cpu", "--fix", "a.py")
    assert (verdicts(result), result["fixes"][0]["written"]) == ([{"cpu": "inconclusive"}], False)


@pytest.mark.parametrize("denied", [["landlock", "namespaces"], ["ptrace"]], ids=" ".join)
def test_nothing_runs_where_nothing_enforces(project, tmp_path, denied):
    kept = project("kept", "old")
    project("a.py", "open('kept', 'w').write('new')\n")

    def start(*words):
        return subprocess.run([*launcher(tmp_path, False, denied), *command(*words)], capture_output=True, text=True)

    for name, flag in (("verify", "--uncontained"), ("run", "--write")):
        done = start(name, "--device", "simulated-cuda", "a.py")
        assert (done.returncode, done.stdout, kept.read_text()) == (2, "", "old")
        error = f"Error: this system can't keep a trial from changing your files: .*{flag}.*\n"
        assert re.fullmatch(f"(torchlint: running on .*\n)?{error}", done.stderr)
    assert (start("verify", "--device", "cpu", "--uncontained", "a.py").returncode, kept.read_text()) == (0, "new")


CHECKPOINTING = """\
import os, pickle, shutil, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(4, 2).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
shutil.rmtree("logs")
os.makedirs("out/new")
try:
    for step in range(200):
        optimizer.step()
finally:
    torch.save({"step": step, "counts": torch.ones(1), "model": model.state_dict()}, "last.pt")
    with open("out/new/bias.pkl", "wb") as file:
        pickle.dump(model.bias.data, file)
saved = torch.load("last.pt")
print(saved["counts"].device, saved["model"]["bias"].device, pickle.load(open("out/new/bias.pkl", "rb")).device)
"""


def test_run_says_what_it_set_aside_and_write_makes_it_real(project, tmp_path):
    import pickle

    import torch

    for name in ("last.pt", "logs/run.txt"):
        project(name, "old")
    project("a.py", CHECKPOINTING)
    before = snapshot(tmp_path)
    done = run("--device", "simulated-cuda", "--steps", "3", "a.py")
    assert snapshot(tmp_path) == before
    assert done.stderr.splitlines()[-4:] == [
        "torchlint: this was a trial, so its writes were set aside; --write makes them real:",
        "torchlint:   changed last.pt",
        "torchlint:   deleted logs",
        "torchlint:   created out",
    ]
    written = run("--device", "simulated-cuda", "--steps", "3", "--write", "a.py")
    assert written.stdout == done.stdout == "cpu cuda:0 cuda:0\n"
    assert (torch.load("last.pt")["step"], torch.load("last.pt")["model"]["bias"].is_cpu) == (2, True)
    assert pickle.loads(Path("out/new/bias.pkl").read_bytes()).is_cpu


def test_full_run_on_a_real_device_writes(project):
    project("a.py", "open('result', 'w').write('new')\n")
    assert run("--device", "cpu", "a.py").stderr == "torchlint: running on cpu\n"
    assert Path("result").read_text() == "new"


def test_trainer_rotates_its_checkpoints_and_pushes_nothing(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # a push that got through would raise
    project("out/checkpoint-1/model.safetensors", "old")
    project(
        "a.py",
        """\
import os
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=8))
arguments = TrainingArguments(
    "out", max_steps=999, save_steps=1, save_total_limit=1, push_to_hub=True, hub_model_id="nobody/nothing"
)
trainer = Trainer(model, arguments, train_dataset=[{"input_ids": [1, 2], "labels": [1, 2]}] * 8)
trainer.train()
trainer.push_to_hub()
assert [name for name in os.listdir("out") if name.startswith("checkpoint")] == ["checkpoint-3"]
GPT2LMHeadModel.from_pretrained("out/checkpoint-3")
assert os.environ["WANDB_MODE"] == "disabled"
""",
    )
    before = snapshot(tmp_path)
    done = run("--device", "cpu", "--steps", "3", "a.py")
    assert (done.returncode, snapshot(tmp_path)) == (0, before), done.stderr
    assert "skipped a push to nobody/nothing" in done.stderr


def test_no_process_outlives_a_trial():
    output, _ = contained("import subprocess\nprint(subprocess.Popen(['sleep', '300'], start_new_session=True).pid)")
    status = Path(f"/proc/{int(output)}/status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize(
    ("machine", "header"), [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")]
)
def test_system_call_numbers_are_the_kernels(machine, header):
    from torchlint.runtime.containment.linux.syscalls import ARCHITECTURES, syscalls

    if not (path := Path("/usr/include", header)).exists():
        pytest.skip("needs the kernel's headers")
    numbers = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text()))
    numbers.setdefault("newfstatat", numbers.get("fstatat"))
    ours = {each.name: str(each.number) for each in syscalls(ARCHITECTURES[machine]) if each.name != "fchmodat2"}
    assert ours == {name: numbers.get(name) for name in ours}


def test_a_full_scratch_disk_is_not_the_programs_fault(project, tmp_path, monkeypatch):
    (small := tmp_path / "small").mkdir()
    in_a_namespace = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size=4m none {small} && exec "$@"', "sh"]
    if subprocess.run([*in_a_namespace, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    monkeypatch.setenv("TMPDIR", str(small))
    project("a.py", "open('big', 'wb').write(bytes(10**7))")
    done = subprocess.run(
        [*in_a_namespace, *command("verify", "--device", "cpu", "a.py")], capture_output=True, text=True
    )
    assert (done.returncode, "has no room; set TMPDIR" in done.stdout) == (0, True), done.stderr
