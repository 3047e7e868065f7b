"""Uploads 26 MiB of code as Lambda's clients do. Given a time, prints the signature instead."""

import base64
import sys

import boto3
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

URL = "https://lambda.test/2015-03-31/functions/f/code"
BODY = b'{"ZipFile": "%s"}' % base64.b64encode(bytes(26 << 20))

request = AWSRequest("PUT", URL, data=BODY)
auth = SigV4Auth(boto3.Session().get_credentials(), "lambda", "us-east-1")
if sys.argv[1:]:
    request.context["timestamp"] = request.headers["X-Amz-Date"] = sys.argv[1]
    text = auth.string_to_sign(request, auth.canonical_request(request))
    print(
        f"AWS4-HMAC-SHA256 Credential={auth.scope(request)}, SignedHeaders=host;x-amz-date,",
        f"Signature={auth.signature(text, request)}",
    )
else:
    auth.add_auth(request)
    requests.put(URL, data=BODY, headers=dict(request.headers)).raise_for_status()
