"""Jobs. Keys are in snake_case, as in a manifest's file. Times are in RFC 3339."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from .policy import Policy

JobStatus = Literal["running", "succeeded", "failed", "expired"]


class _JobInputOptions(TypedDict, total=False):
    mode: Literal["read-only"]


class JobInput(_JobInputOptions):
    """`source` is the name of a file in the tenant's folder."""

    source: str
    mount: str


class JobLimits(TypedDict, total=False):
    """Threads count as `processes`, and `disk_mb` is of `/tmp`."""

    seconds: int
    cpus: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_mb: int


class _JobManifestOptions(TypedDict, total=False):
    user: str
    env: Mapping[str, str]
    inputs: Sequence[JobInput]
    output: str
    output_schema: Mapping[str, object]
    network: Literal["deny"] | Policy
    limits: JobLimits


class JobManifest(_JobManifestOptions):
    """A `request_id` runs once, for each tenant. `output` is the one file that comes back."""

    request_id: str
    image_digest: str
    command: Sequence[str]


class JobFailure(TypedDict):
    """`code` is such as `exit-status`, `timeout` or `output-invalid`. A newer host may add some."""

    code: str
    message: str


class JobOutput(TypedDict):
    """`size` and `sha256` are of the bytes, which `decode_job_output` gives."""

    size: int
    sha256: str
    encoding: Literal["utf-8", "base64"]
    content: str


class JobInputInfo(TypedDict):
    """An input, as the job got it."""

    source: str
    size: int
    sha256: str


class JobRequest(TypedDict):
    """`url` is without its query. Of a tunnel, it is the host and the port."""

    id: str
    time: str
    method: str
    url: str
    status: int | None


class JobRequests(TypedDict):
    """What to reconcile before the work is tried again under another ID.

    The `unknown` may have been sent, and no answer was seen. The `written` were answered, and are
    of a kind that changes something. Unless `complete`, there may have been more of either.
    """

    unknown: list[JobRequest]
    written: list[JobRequest]
    complete: bool


class JobResult(TypedDict):
    """Only a job that succeeded has an `output`. Of one that is `expired`, little is still kept.

    `container` is the ID under which its requests stand in the audit log.
    """

    request_id: str
    tenant: str
    status: JobStatus
    container: str
    error: JobFailure | None
    exit_code: int | None
    output: JobOutput | None
    inputs: list[JobInputInfo]
    requests: JobRequests | None
    started_at: str | None
    ended_at: str | None
    expires_at: str | None


class JobLog(TypedDict):
    """What a job printed, which is not checked. A long stream keeps its start and its end."""

    stdout: str
    stderr: str
    truncated: bool


def decode_job_output(output: JobOutput) -> bytes:
    """The bytes of the file that a job wrote."""
    content = output["content"]
    return b64decode(content) if output["encoding"] == "base64" else content.encode()
