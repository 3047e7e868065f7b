"""Uses S3 as applications do, or prints temporary keys. The argument names the function."""

import base64
import hashlib
import io
import json
import os
import sys

import boto3
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config

WHERE = {"endpoint_url": "https://s3.test", "region_name": "us-east-1"}


def objects():
    s3 = boto3.client("s3", **WHERE)
    s3.list_buckets()
    s3.create_bucket(Bucket="objects")
    s3.put_object(Bucket="objects", Key="odd key +%é/~(x)", Body=b"", Metadata={"a": "b  c"})
    print("listed", s3.list_objects_v2(Bucket="objects", Prefix="odd key +")["Contents"][0]["Key"])
    for key, content in [("small", b"text"), ("parts", os.urandom(9 << 20))]:
        s3.upload_fileobj(io.BytesIO(content), "objects", key)
        print(key, s3.get_object(Bucket="objects", Key=key)["Body"].read() == content)
    url = s3.generate_presigned_url("get_object", {"Bucket": "objects", "Key": "small"})
    print("presigned", requests.get(url).status_code)


def presigned():
    s3 = boto3.client("s3", config=Config(signature_version="s3v4"), **WHERE)
    key = {"Bucket": "objects", "Key": "signed key+"}
    print(requests.put(s3.generate_presigned_url("put_object", key), data=b"text").status_code)
    url = s3.generate_presigned_url("get_object", {**key, "ResponseContentType": "a/b; c"})
    print(requests.get(url).text, requests.get(url.replace("key", "other")).status_code)


def chunks():
    content = os.urandom(200_000)
    checksum = base64.b64encode(hashlib.sha256(content).digest()).decode()
    for key, trailer in [("plain", ""), ("trailer", f"x-amz-checksum-sha256:{checksum}")]:
        status = put_signed_chunks(key, content, trailer).status_code
        stored = boto3.client("s3", **WHERE).get_object(Bucket="objects", Key=key)
        print(status, stored["Body"].read() == content)


def put_signed_chunks(key, content, trailer):
    """Signs each chunk, as the SDKs for Java and .NET do."""
    headers = {
        "content-encoding": "aws-chunked",
        "x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
        "x-amz-decoded-content-length": str(len(content)),
    }
    if trailer:
        headers["x-amz-content-sha256"] += "-TRAILER"
        headers["x-amz-trailer"] = trailer.split(":")[0]
    request = AWSRequest("PUT", f"https://s3.test/objects/{key}", headers=headers)
    auth = SigV4Auth(boto3.Session().get_credentials(), "s3", "us-east-1")
    auth.add_auth(request)
    signatures = [request.headers["authorization"][-64:]]

    def sign(kind, *parts):
        start = [f"AWS4-HMAC-SHA256-{kind}", request.context["timestamp"]]
        hashes = [hashlib.sha256(part).hexdigest() for part in parts]
        lines = [*start, auth.credential_scope(request), signatures[-1], *hashes]
        signatures.append(auth.signature("\n".join(lines), request))
        return signatures[-1]

    body = b""
    for chunk in [content[:65536], content[65536:], b""]:
        body += f"{len(chunk):x};chunk-signature={sign('PAYLOAD', b'', chunk)}\r\n".encode()
        body += chunk + b"\r\n" if chunk else b""
    if trailer:
        signature = sign("TRAILER", trailer.encode() + b"\n")
        body += f"{trailer}\r\nx-amz-trailer-signature:{signature}\r\n".encode()
    return requests.put(request.url, data=body + b"\r\n", headers=dict(request.headers))


def session():
    role = boto3.client("sts", **WHERE).assume_role(
        RoleArn="arn:xxx:xxx:xxx:xxxx", RoleSessionName="test"
    )
    print(json.dumps(role["Credentials"], default=str))


{"objects": objects, "presigned": presigned, "chunks": chunks, "session": session}[sys.argv[1]]()
