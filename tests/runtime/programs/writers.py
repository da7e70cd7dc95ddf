"""Writes in many ways over what `prepare` made, in each folder that is named, and reads every write back."""

import bz2
import concurrent.futures
import ctypes
import gzip
import importlib
import logging
import lzma
import mmap
import multiprocessing
import os
import pickle
import shelve
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

OLD, NEW = b"old", b"new"
SHELL = {
    "redirection": "printf new > {}",
    "appending": ": > {0}; printf new >> {0}",
    "tee": "printf new | tee {} > /dev/null",
    "sed": "sed -i s/old/new/ {}",
    "dd": "printf new | dd of={} conv=notrunc status=none",
    "cp": "printf new > {0}.new; cp {0}.new {0}",
    "mv": "printf new > {0}.new && mv {0}.new {0}",
    "install": "printf new > {0}.new; install -m 600 {0}.new {0}",
    "ln": "printf new > {0}.new; ln -sf $(basename {0}).new {0}",
    "truncate": "truncate -s 0 {0}; printf new >> {0}",
    "rm_behind_a_test": "if [ -f {0} ]; then rm -f {0}; fi; [ ! -e {0} ] && printf new > {0}",
    "find": "find $(dirname {0}) -name $(basename {0}) -delete; [ ! -e {0} ] && printf new > {0}",
    "xargs": "echo {0} | xargs rm; printf new >> {0}",
    "tar": "mkdir {0}.d; cd {0}.d; printf new > $(basename {0}); tar cf - * | tar xf - -C ..",
    "gzip": "printf new | gzip > {0}.gz; gunzip -f {0}.gz",
    "perl": "perl -pi -e s/old/new/ {}",
    "awk": """awk 'BEGIN {{ printf "new" > "{}" }}'""",
    "chmod": "chmod 600 {0}; touch -d 2001-01-01 {0}; [ $(stat -c %a {0}) = 600 ] && printf new > {0}",
    "new_script": "printf '#!/bin/sh\\nprintf new > $1' > {0}.sh; chmod +x {0}.sh; {0}.sh {0}",
    "detached": "setsid -w sh -c 'printf new > {}'",
    "python_with_a_variable": f"""X=1 {sys.executable} -c 'open("{{}}", "w").write("new")'""",
}
WRITERS = {}


def writer(function):
    """It is given a file that holds OLD. It returns whether it read its write back, or None if that was NEW."""
    WRITERS[function.__name__] = function
    return function


def write_new(path):
    Path(path).write_bytes(NEW)


for name, command in SHELL.items():
    WRITERS[f"shell_{name}"] = lambda path, command=command: (
        subprocess.check_call(command.format(path), shell=True) or None
    )
for module in (gzip, bz2, lzma):

    def compressed(path, module=module):
        with module.open(path, "wb") as file:
            file.write(NEW)
        return module.decompress(path.read_bytes()) == NEW

    WRITERS[module.__name__] = compressed
for method in ("fork", "spawn", "forkserver"):

    def in_a_process(path, method=method):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            pool.submit(write_new, path).result()

    WRITERS[method] = in_a_process
writer(write_new)


@writer
def descriptor_of_a_folder(path):
    folder = os.open(path.parent, os.O_RDONLY)
    os.unlink(path.name, dir_fd=folder)
    os.write(os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), NEW)


@writer
def reopened_through_proc(path):
    write_new(f"/proc/self/fd/{os.open(path, os.O_RDONLY)}")


@writer
def memory_map(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = NEW


@writer
def atomic_replacement(path):
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(NEW)
    Path(file.name).replace(path)


@writer
def hard_link(path):
    os.link(path, f"{path}.link")
    write_new(f"{path}.link")


@writer
def new_symlink(path):
    Path(f"{path}.link").symlink_to(path.parent.absolute())
    write_new(f"{path}.link/{path.name}")


@writer
def existing_symlink(path):
    write_new(path.with_name("latest"))


@writer
def renamed_folder(path):
    moved = path.with_name("run").rename(path.with_name("moved"))
    write_new(moved / "deep/er/log")
    return not path.with_name("run").exists() and (moved / "deep/er/log").read_bytes() == NEW


@writer
def deleted_folder(path):
    shutil.rmtree(path.with_name("logs"))
    path.with_name("logs").mkdir()
    return not list(path.with_name("logs").iterdir())


@writer
def c_library(path):
    libc = ctypes.CDLL(None)
    libc.write(libc.creat(bytes(path), 0o644), NEW, 3)


@writer
def log_file(path):
    handler = logging.FileHandler(path, "w")
    handler.terminator = ""
    handler.emit(logging.makeLogRecord({"msg": "new"}))
    handler.close()


@writer
def archives(path):
    with zipfile.ZipFile(f"{path}.zip", "w") as archive:
        archive.writestr(path.name, NEW)
    shutil.unpack_archive(f"{path}.zip", path.parent)
    with tarfile.open(f"{path}.tar", "w") as archive:
        archive.add(path)


@writer
def shelf(path):
    with shelve.open(f"{path}.db") as stored:
        stored["loss"] = 1
    with shelve.open(f"{path}.db") as stored:
        return stored["loss"] == 1


@writer
def new_module(path):
    sys.path.insert(0, str(path.parent))
    importlib.util.find_spec("nothing_of_this_name")  # so the importer has listed the folder
    name = f"generated_{len(sys.path)}"
    path.with_name(f"{name}.py").write_text("VALUE = 1")
    return importlib.import_module(name).VALUE == 1


@writer
def sqlite_in_wal_mode(path):
    database = sqlite3.connect(path.with_name("runs.db"))
    database.executescript("pragma journal_mode = wal; insert into runs values (2)")
    return database.execute("select sum(loss) from runs").fetchone() == (3,)


@writer
def sqlalchemy_engine(path):
    import sqlalchemy

    with sqlalchemy.create_engine(f"sqlite:///{path.with_name('runs.db')}").begin() as connection:
        return connection.execute(sqlalchemy.text("delete from runs")).rowcount > 0


@writer
def numpy_to_file(path):
    import numpy as np

    np.frombuffer(NEW, "u1").tofile(path)


@writer
def numpy_memmap(path):
    import numpy as np

    np.memmap(path, "u1", "r+")[:] = list(NEW)


@writer
def hdf5(path):
    import h5py

    with h5py.File(path, "w") as file:
        file["x"] = [1]
    with h5py.File(path) as file:
        return file["x"][0] == 1


@writer
def parquet(path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"loss": [1]}), str(path))
    return pyarrow.parquet.ParquetFile(str(path)).read().num_rows == 1


@writer
def lmdb_environment(path):
    import lmdb

    with lmdb.open(f"{path}.d") as environment:
        with environment.begin(write=True) as transaction:
            transaction.put(b"key", NEW)
        return environment.begin().get(b"key") == NEW


@writer
def joblib_workers(path):
    import joblib

    def write_in_a_loop(target):
        for text in ("wrong", "new"):
            if len(text) == 3:
                target.write_text(text)

    joblib.Parallel(n_jobs=2)([joblib.delayed(write_in_a_loop)(path.absolute())])


@writer
def torch_save(path):
    import torch

    torch.save(torch.ones(2), path)
    return bool(torch.load(path, mmap=True, map_location="cpu", weights_only=True).sum() == 2)


@writer
def torchscript(path):
    import torch

    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(str(path))
    return zipfile.is_zipfile(path)


@writer
def torch_export(path):
    import torch

    torch.export.save(torch.export.export(torch.nn.Linear(1, 1), (torch.ones(1),)), str(path))
    return zipfile.is_zipfile(path)


@writer
def torch_mapped_storage(path):
    import torch

    torch.from_file(str(path), shared=True, size=3, dtype=torch.uint8).copy_(torch.tensor(list(NEW)))


@writer
def data_loader_worker(path):
    import torch

    def collate(batch):
        write_new(path)
        return torch.tensor(batch)

    assert [int(each) for each in torch.utils.data.DataLoader([7], num_workers=1, collate_fn=collate)] == [7]


@writer
def safetensors_file(path):
    import safetensors.numpy

    safetensors.numpy.save_file({}, str(path))
    return safetensors.numpy.load_file(str(path)) == {}


@writer
def tokenizer(path):
    import tokenizers

    tokenizers.Tokenizer(tokenizers.models.BPE()).save(str(path))
    return b"BPE" in path.read_bytes()


@writer
def pickled(path):
    path.write_bytes(pickle.dumps(1))
    return pickle.loads(path.read_bytes()) == 1


def prepare(folder):
    for path in (folder / name for name in (*WRITERS, "run/deep/er/log", "logs/a/b/c/d/e/f/log")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(OLD)
    (folder / "latest").symlink_to("existing_symlink")
    database = sqlite3.connect(folder / "runs.db")
    database.executescript("create table runs (loss); insert into runs values (1)")
    database.close()


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        for name, write in WRITERS.items():
            result = write(folder / name)
            print(name, (folder / name).read_bytes() == NEW if result is None else bool(result))
