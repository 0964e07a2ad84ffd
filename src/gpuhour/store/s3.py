"""A workspace under an S3 prefix. Endpoint and credentials come from the usual AWS settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuhour.model.errors import AccessRefused, MissingExtra, Unavailable
from gpuhour.store.blobs import FolderBlobs

try:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    raise MissingExtra.of("An s3:// workspace", "aws") from None

_CONFLICT_TRIES = 5


class S3Blobs:
    def __init__(self, location: str, cache: Path) -> None:
        self.cache = cache
        self._location = location
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self._copies = FolderBlobs(cache / "copies")
        with self._errors():
            self._client = boto3.client("s3")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            kind = AccessRefused if _status(error) == 403 else Unavailable
            raise kind(f"{self._location}: {error}") from error
        except BotoCoreError as error:
            raise Unavailable(f"{self._location}: {error}") from error

    def list(self, folder: str) -> dict[str, float]:
        return {name: item["LastModified"].timestamp() for name, item in self._objects(folder).items()}

    def sizes(self, folder: str) -> dict[str, int]:
        return {f"{folder}/{name}": item["Size"] for name, item in self._objects(folder).items()}

    def _objects(self, folder: str) -> dict[str, Any]:
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        with self._errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            return {
                item["Key"].removeprefix(prefix): item for page in pages for item in page.get("Contents", ())
            }

    def read(self, path: str) -> bytes | None:
        with self._errors():
            try:
                return bytes(
                    self._client.get_object(Bucket=self._bucket, Key=self._prefix + path)["Body"].read()
                )
            except self._client.exceptions.NoSuchKey:
                return None

    def create(self, path: str, content: bytes) -> bool:
        with self._errors():
            for tries_left in reversed(range(_CONFLICT_TRIES)):
                try:
                    self._client.put_object(
                        Bucket=self._bucket, Key=self._prefix + path, Body=content, IfNoneMatch="*"
                    )
                    break
                except ClientError as error:
                    if _status(error) == 412:
                        return False
                    # 409 is a race whose winner is not yet known.
                    if _status(error) != 409 or not tries_left:
                        raise
        return True

    def delete(self, path: str) -> None:
        with self._errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + path)
        self._copies.delete(path)

    def move(self, path: str, to: str) -> None:
        if (content := self.read(path)) is not None and self.create(to, content):
            self.delete(path)

    def local(self, path: str, again: bool = False) -> Path:
        if again:
            self._copies.delete(path)
        copy = self._copies.local(path)
        if not copy.exists() and (content := self.read(path)) is not None:
            self._copies.create(path, content)
        return copy


def _status(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])
