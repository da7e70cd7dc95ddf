"""Turns off experiment trackers and pushes to the Hugging Face Hub.

Containment would refuse their uploads, and the program would end there. This lets it go on.
"""

from __future__ import annotations

import os
from concurrent.futures import Future
from types import ModuleType
from typing import Any

from .patching import when_imported

_OFFLINE = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # or transformers asks the Hub to open a pull request
    "DO_NOT_TRACK": "1",
}
_HUB_WRITES = (
    "create_repo create_commit create_branch create_tag upload_file upload_folder upload_large_folder "
    "preupload_lfs_files delete_file delete_folder delete_repo update_repo_settings super_squash_history"
).split()


def turn_off(scratch: str, skipped: list[str]) -> None:
    local_mlflow = f"sqlite:///{os.path.join(scratch, 'mlflow.db')}"
    os.environ.update(_OFFLINE, MLFLOW_TRACKING_URI=local_mlflow)
    when_imported("huggingface_hub.hf_api", lambda module: _skip_hub_writes(module, skipped))
    when_imported("wandb", _disable_wandb)
    when_imported("mlflow", lambda mlflow: setattr(mlflow, "set_tracking_uri", lambda uri: None))


def _disable_wandb(wandb: Any) -> None:
    """`init(mode="online")` overrides the environment."""
    start = wandb.init
    wandb.init = lambda *args, **kwargs: start(*args, **{**kwargs, "mode": "disabled"})


class _Skipped(str):
    """Stands for the repository's URL, or for the commit."""

    @property
    def repo_id(self) -> str:
        return str(self)

    commit_url = url = oid = repo_id
    pr_url = None


def _skip_hub_writes(module: ModuleType, skipped: list[str]) -> None:
    def skip(*args: Any, **kwargs: Any) -> Any:
        result = _Skipped(kwargs.get("repo_id") or next((each for each in args if isinstance(each, str)), ""))
        if result not in skipped:
            skipped.append(str(result))
        if not kwargs.get("run_as_future"):
            return result
        future: Future[str] = Future()
        future.set_result(result)
        return future

    for name in _HUB_WRITES:
        for owner in (module.HfApi, module):
            setattr(owner, name, skip)
