"""This module keeps a simulated job from uploading its meaningless weights and metrics.

The guard in client/simulator/guard protects files, but sees neither uploads nor the renames of
safetensors. Each function in `ADAPTERS` runs once, when the module that it is listed under is
imported.
"""

from __future__ import annotations

import functools
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The methods of Hugging Face's client that change something on the hub begin with these.
_HUB_CHANGES = (
    "add_",
    "batch_",
    "copy_",
    "create_",
    "delete_",
    "duplicate_",
    "merge_",
    "move_",
    "permanently_delete_",
    "preupload_",
    "super_squash_",
    "sync_",
    "update_",
    "upload_",
)


def _in_job_folder(name: str) -> str:
    return os.path.join(os.environ["RANKMEM_SIMULATED_FOLDER"], name)


def _note(upload: str) -> None:
    """Tells the summary of `rankmem run`."""
    with open(_in_job_folder("uploads"), "a", errors="replace") as file:
        print(upload.replace("\n", " "), file=file)


def _guard_safetensors(safetensors: Any) -> None:
    """safetensors renames its file by a system call of its own, so it gets the redirected path."""
    serialize = safetensors.serialize_file

    @functools.wraps(serialize)
    def save_in_place(tensors: object, filename: str, *args: Any, **kwargs: Any) -> Any:
        with open(filename, "wb") as file:
            place = os.readlink(f"/proc/self/fd/{file.fileno()}")
        return serialize(tensors, place, *args, **kwargs)

    safetensors.serialize_file = save_in_place


def _guard_hub(hf_api: Any) -> None:
    for name, method in list(vars(hf_api.HfApi).items()):
        if name.startswith(_HUB_CHANGES) and callable(method):
            setattr(hf_api.HfApi, name, _held_back(method, hf_api))
            if hasattr(hf_api, name):  # the module's functions are the methods of one client
                setattr(hf_api, name, getattr(hf_api.api, name))


def _held_back(method: Callable[..., Any], hf_api: Any) -> Callable[..., Any]:
    """Returns a method that sends nothing, and answers as the hub would."""

    @functools.wraps(method)
    def pretend(client: Any, *args: Any, **kwargs: Any) -> Any:
        from concurrent.futures import Future

        repository = str(kwargs.get("repo_id", args[0] if args else "unknown"))
        _note(f"Hugging Face Hub, {repository}")
        url = f"{client.endpoint}/{'' if '/' in repository else 'simulated/'}{repository}"
        answer = None
        if method.__name__ == "create_repo":
            answer = hf_api.RepoUrl(url, endpoint=client.endpoint)
        elif "CommitInfo" in str(method.__annotations__.get("return")):
            answer = hf_api.CommitInfo(f"{url}/commit/{'0' * 40}", "", "", "0" * 40)
        if not kwargs.get("run_as_future"):
            return answer
        future: Future[Any] = Future()
        future.set_result(answer)
        return future

    return pretend


def _guard_transformers(hub: Any) -> None:
    """Replaces `push_to_hub`, which first reads a repository that may never have been made."""

    def push_to_hub(_model: object, repo_id: str, *_args: object, **_kwargs: object) -> None:
        _note(f"Hugging Face Hub, {repo_id}")

    mixin = hub.PushToHubMixin
    mixin.push_to_hub = functools.wraps(mixin.push_to_hub)(push_to_hub)


def _guard_wandb(wandb: Any) -> None:
    """An argument of `init` would outrank the job's WANDB_MODE."""
    start_run = wandb.init

    @functools.wraps(start_run)
    def init(*args: Any, **kwargs: Any) -> Any:
        _note("Weights & Biases")
        return start_run(*args, **{**kwargs, "mode": "disabled"})

    wandb.init = init


def _guard_mlflow(registry: Any) -> None:
    """MLflow cannot be turned off, so it gets a store that ends with the job."""
    get_store = registry.TrackingStoreRegistry.get_store

    @functools.wraps(get_store)
    def get_temporary_store(self: object, *_args: object, **_kwargs: object) -> Any:
        _note("MLflow")
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        return get_store(self, "file://" + _in_job_folder("mlflow"))

    registry.TrackingStoreRegistry.get_store = get_temporary_store


ADAPTERS = {
    "huggingface_hub.hf_api": _guard_hub,
    "mlflow.tracking._tracking_service.registry": _guard_mlflow,
    "safetensors": _guard_safetensors,
    "transformers.utils.hub": _guard_transformers,
    "wandb": _guard_wandb,
}
