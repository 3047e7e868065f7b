"""Jobs. Keys are in snake_case, as in a manifest file. Times are in RFC 3339."""

from base64 import b64decode

from ._generated import (
    JobFailure,
    JobInput,
    JobInputInfo,
    JobLimits,
    JobLog,
    JobManifest,
    JobOutput,
    JobRequest,
    JobRequests,
    JobResult,
    JobStatus,
)

__all__ = [
    "JobFailure",
    "JobInput",
    "JobInputInfo",
    "JobLimits",
    "JobLog",
    "JobManifest",
    "JobOutput",
    "JobRequest",
    "JobRequests",
    "JobResult",
    "JobStatus",
    "decode_job_output",
]


def decode_job_output(output: JobOutput) -> bytes:
    """Returns the bytes of a job's output file, which its `size` and `sha256` describe."""
    content = output["content"]
    return b64decode(content) if output["encoding"] == "base64" else content.encode()
