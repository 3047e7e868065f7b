"""Uses S3 as applications do, with `objects`, or prints temporary keys, with `session`."""

import io
import json
import os
import sys

import boto3
import requests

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


def session():
    role = boto3.client("sts", **WHERE).assume_role(
        RoleArn="arn:xxx:xxx:xxx:xxxx", RoleSessionName="test"
    )
    print(json.dumps(role["Credentials"], default=str))


{"objects": objects, "session": session}[sys.argv[1]]()
