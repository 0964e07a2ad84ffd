"""Exports in object storage, through each cloud's own SDK and its usual credentials."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO

from gpuhour.model.errors import AccessRefused, BadInput, GpuhourError, MissingExtra, Unavailable
from gpuhour.sources.bills.folders import Folder

_Store = tuple[dict[str, float], Callable[[str, IO[bytes]], object]]


def remote_folder(url: str) -> tuple[Folder, str | None]:
    """The folder at a prefix. For the address of one object, the folder it is in and its path there."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    if scheme not in _STORES or not bucket:
        raise BadInput(f"{url}: give a file, a folder, or an s3://, gs:// or az:// bucket and prefix.")
    extra, open_store = _STORES[scheme]
    with _errors(url, extra):
        objects, download = open_store(bucket, key)
        chosen = key if key in objects and not key.endswith("/") else None
        prefix = export_root(key) if chosen else key.rstrip("/") + "/" if key else ""
        if chosen and chosen.lower().endswith("manifest.json"):
            objects, download = open_store(bucket, prefix)

    def fetch(path: str, copy: Path) -> Path:
        with _errors(f"{scheme}://{bucket}/{prefix}{path}", extra), copy.open("wb") as stream:
            download(prefix + path, stream)
        return copy

    files = {
        name.removeprefix(prefix): written
        for name, written in objects.items()
        if name.startswith(prefix) and not name.endswith("/")
    }
    if not files:
        raise BadInput(f"{url}: there is nothing at this prefix. Check its spelling.")
    return Folder(f"{scheme}://{bucket}/{prefix}", files, fetch), chosen and chosen.removeprefix(prefix)


def export_root(path: str) -> str:
    """The folder, with its slash, that holds a manifest's files. AWS keeps `data` beside `metadata`."""
    before, found, _ = f"/{path}".rpartition("/metadata/")
    return f"{before}/"[1:] if found else path[: path.rfind("/") + 1]


@contextmanager
def _errors(url: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise MissingExtra.of(url, extra) from None
    except GpuhourError:
        raise
    except Exception as error:  # the SDKs and their transports share no narrower base
        reply = getattr(error, "response", None)
        status = (
            reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if isinstance(reply, dict)
            else getattr(reply, "status_code", None)
        )
        problem = f"{url}: {str(error).partition(chr(10))[0].rstrip('.')}."
        if status in (401, 403) or any(word in type(error).__name__ for word in ("Credential", "Authentic")):
            raise AccessRefused(f"{problem} Sign in as someone who may list and read it.") from error
        if status == 404:
            raise BadInput(f"{problem} Check the address.") from error
        raise Unavailable(f"{problem} Run the command again.") from error


def _s3(bucket: str, prefix: str) -> _Store:
    client = import_module("boto3").client("s3")
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    objects = {
        one["Key"]: one["LastModified"].timestamp() for page in pages for one in page.get("Contents", ())
    }
    return objects, lambda key, stream: client.download_fileobj(bucket, key, stream)


def _gs(bucket: str, prefix: str) -> _Store:
    client = import_module("google.cloud.storage").Client(project=None)
    blobs = {one.name: one for one in client.list_blobs(bucket, prefix=prefix)}
    objects = {name: blob.updated.timestamp() for name, blob in blobs.items()}
    return objects, lambda key, stream: blobs[key].download_to_file(stream, raw_download=True)


def _az(container: str, prefix: str) -> _Store:
    clients = import_module("azure.storage.blob").ContainerClient
    if connection := os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
        client = clients.from_connection_string(connection, container)
    elif account := os.environ.get("AZURE_STORAGE_ACCOUNT"):
        credential = import_module("azure.identity").DefaultAzureCredential()
        client = clients(f"https://{account}.blob.core.windows.net", container, credential)
    else:
        raise BadInput(
            f"az://{container}: name its storage account in AZURE_STORAGE_ACCOUNT, "
            "or set AZURE_STORAGE_CONNECTION_STRING."
        )
    objects = {
        one.name: one.last_modified.timestamp() for one in client.list_blobs(name_starts_with=prefix or None)
    }
    return objects, lambda key, stream: client.download_blob(key).readinto(stream)


_STORES = {"s3": ("aws", _s3), "gs": ("google", _gs), "az": ("azure", _az)}
