//! boto3 and curl against MinIO, which checks each signature.

use super::{PYTHON, free_port, lab, prepare, server, succeeded, write_certificate};
use crate::lab::{Lab, Running, origin, skip_without};

const KEY: &str = "real/secret+access/key0123456789abcdefgh";
const DONE: [&str; 4] = ["listed odd key +%é/~(x)", "small True", "parts True", "presigned 403"];

fn minio() -> (Lab, Running) {
    let (lab, port) = (lab(), free_port());
    write_certificate(&lab, "s3.test", &origin::CA);
    lab.route("s3.test", ([127, 0, 0, 1], port).into());
    let script = format!(
        "mkdir certs; mv cert.pem certs/public.crt; mv key.pem certs/private.key
        MINIO_BROWSER=off MINIO_UPDATE=off MINIO_ROOT_USER=REALKEYID MINIO_ROOT_PASSWORD={KEY} \
            exec minio server --quiet --certs-dir certs --address 127.0.0.1:{port} data"
    );
    let server = server(&lab, port, &script);
    lab.configure("").run(
        &["--allow", "s3.test"],
        "curl -fs --retry 100 --retry-delay 1 https://s3.test/minio/health/cluster",
    );
    (lab, server)
}

fn inject(lab: &Lab, value: &str, scope: &str) {
    lab.export("KEY", value).configure(&format!(
        "secrets.KEY = {{ fromEnv = 'KEY', hosts = ['s3.test'] }}
        policy.outbound = {{ handler = 'injectSecret', params = {{ secret = 'KEY', sigv4 = {{ {scope} }} }} }}"
    ));
}

#[test]
fn requests_are_signed_for_a_client_that_has_no_key() {
    if skip_without(&[PYTHON, "minio"]) {
        return;
    }
    let (lab, _server) = minio();
    let boto = "AWS_ACCESS_KEY_ID=none AWS_SECRET_ACCESS_KEY=none python3.13 s3_client.py";
    lab.run(&["--allow", "s3.test"], &format!("{boto} objects")).reports("InvalidAccessKeyId");
    inject(&lab, "wrong-key", "accessKeyId = 'REALKEYID'");
    lab.run(&[], &format!("{boto} objects")).reports("SignatureDoesNotMatch");
    inject(&lab, KEY, "accessKeyId = 'REALKEYID'");
    succeeded(lab.run(&[], &format!("{boto} objects; status https://s3.test/")))
        .prints(&[&DONE[..], &["400 unsignable-request"]].concat());

    inject(&lab, KEY, "accessKeyId = 'REALKEYID', region = 'us-east-1', service = 's3'");
    let script = "echo text >file; status -T file 'https://s3.test/objects/a%20b'; get 'https://s3.test/objects/a%20b'";
    lab.run(&[], script).prints(&["200", "text"]);
}

#[test]
fn a_placeholder_signature_is_replaced_and_a_foreign_signature_is_denied() {
    if skip_without(&[PYTHON, "minio"]) {
        return;
    }
    let (lab, _server) = minio();
    lab.export("AWS_ACCESS_KEY_ID", "REALKEYID").export("AWS_SECRET_ACCESS_KEY", KEY);
    let flags = ["--secret", "AWS_SECRET_ACCESS_KEY@s3.test"];
    succeeded(lab.run(&flags, "python3.13 s3_client.py objects")).prints(&DONE);
    succeeded(lab.run(&flags, "python3.13 s3_client.py chunks")).prints(&["200 True"; 2]);
    succeeded(lab.run(&flags, "python3.13 s3_client.py presigned")).prints(&["200", "text 403"]);
    lab.run(&flags, "AWS_SECRET_ACCESS_KEY=other python3.13 s3_client.py objects")
        .reports("foreign-credential");

    // An STS signature covers the body's hash, and STS keys come with a session token.
    succeeded(lab.run(&flags, "python3.13 s3_client.py session >session.json"));
    prepare(&lab, "grep -q SessionToken session.json");
    inject(&lab, &lab.read("session.json"), "region = 'us-east-1', service = 's3'");
    lab.run(&[], "get https://s3.test/objects/small").prints(&["text"]);
}

#[test]
fn a_large_body_without_a_hash_is_signed_or_refused_with_the_cause() {
    if skip_without(&[PYTHON]) {
        return;
    }
    let lab = lab();
    let origin = lab.origin("lambda.test");
    lab.export("AWS_ACCESS_KEY_ID", "REALKEYID").export("AWS_SECRET_ACCESS_KEY", KEY);
    let secret = "secrets.AWS_SECRET_ACCESS_KEY = { fromEnv = 'AWS_SECRET_ACCESS_KEY', hosts = ['lambda.test'], otherCredentials = true }";
    let (flags, upload) = (["--secret", "AWS_SECRET_ACCESS_KEY"], "python3.13 lambda_client.py");
    lab.configure(&format!("{secret}\nlimits.heldBodiesMb = 8"))
        .run(&flags, upload)
        .reports("cannot be signed for AWS")
        .reports("limits.heldBodiesMb");
    assert_eq!(origin.connections(), 0);

    succeeded(lab.configure(secret).run(&flags, upload));
    let sent = &origin.seen()[0];
    lab.shell(&format!("{upload} {}", sent.header("x-amz-date")))
        .prints(&[&sent.header("authorization")]);
}
