//! The workload can send only the user's credential to a secret's hosts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::differential::coding::encode;
use crate::lab::{ALL_PROTOCOLS, Lab, Request, reply, skip_without};

const LFS: &str = "application/vnd.git-lfs+json";
const OWN: [&str; 11] = [
    "-H 'x-api-key: attacker'",
    "-H 'Authorization: Bearer attacker'",
    "-u attacker:password",
    r#"-H "x-api-key: $TOKEN" -H 'Authorization: Bearer attacker'"#,
    r#"-H "x-api-key: $TOKEN" -H 'x-api-key: attacker'"#,
    r#"-H "Authorization: Bearer attacker, $TOKEN""#,
    r#"-u "ghp_0123456789attacker:$TOKEN""#,
    "-H 'X-Listed: attacker'",
    "-b user_session=0123456789attacker",
    "-G -d access_token=attacker",
    "-G -d key=AIza0123456789attacker",
];

fn lab(more: &str) -> Lab {
    let lab = Lab::new();
    lab.export("TOKEN", "the-users-own-token").configure(&format!(
        "policy.allowedHosts = ['*.test']\nsecrets.TOKEN = {{ fromEnv = 'TOKEN', hosts = ['a.test'], placeholder = true, headers = ['x-listed'] {more} }}"
    ));
    lab
}

fn each(arguments: &[&str], url: &str) -> String {
    arguments.iter().map(|arguments| format!("status {arguments} {url}\n")).collect()
}

#[test]
fn another_credential_is_denied_unless_the_secret_allows_others() {
    let strict = lab("");
    let (home, elsewhere) = (strict.origin("a.test"), strict.origin("b.test"));
    strict
        .run(&[], &each(&OWN, "https://a.test/"))
        .prints(&["403 foreign-credential"; 11])
        .reports("otherCredentials = true");
    assert_eq!(home.connections(), 0);
    strict.run(&[], &each(&OWN, "https://b.test/")).prints(&["200"; 11]);
    assert_eq!(elsewhere.seen().len(), 11);

    let open = lab(", otherCredentials = true");
    let home = open.origin("a.test");
    open.run(&[], &each(&OWN, "https://a.test/")).prints(&["200"; 11]);
    assert_eq!(home.headers("x-api-key")[0], "attacker");
}

#[test]
fn no_credential_a_placeholder_and_a_replaced_credential_are_all_allowed() {
    let lab = lab("");
    let origin = lab.origin("a.test");
    let fine = [
        "",
        "-H 'x-api-key;'",
        "-b theme=dark -G -d key=title -d token=page2",
        r#"-u "me:$TOKEN""#,
        r#"-u "$TOKEN:""#,
        r#"-H "Authorization: Token token=\"$TOKEN\"""#,
    ];
    lab.run(&[], &each(&fine, "https://a.test/")).prints(&["200"; 6]);
    let inject =
        ["--handler", "injectSecret", "--params", r#"{"secret": "TOKEN", "header": "x-api-key"}"#];
    lab.run(&inject, &each(&OWN[..2], "https://a.test/"))
        .prints(&["200", "403 foreign-credential"]);
    assert_eq!(origin.headers("x-api-key")[6..], ["the-users-own-token"]);
}

#[test]
fn a_token_that_the_origin_issues_is_allowed_and_one_that_it_echoes_is_not() {
    let lab = lab("");
    let origin = lab.origin_with("a.test", ALL_PROTOCOLS, |request: Request| async move {
        let response = http::Response::builder().header("content-type", "application/json");
        let response = match request.uri().path() {
            "/v2/token" => response.body(json!({"token": "issued"})),
            "/login" => {
                response.header("set-cookie", "session=0123456789abcdef; Secure").body(json!({}))
            }
            "/redirect" => response.header("location", request.uri().to_string()).body(json!({})),
            // This is a file in the repository, so anyone may have written it.
            "/raw/objects/batch" => response.body(
                json!({"objects": [{"actions": {"upload": {"header": {"Authorization": "Bearer attacker"}}}}]}),
            ),
            _ => response.body(json!({"token": "attacker"})),
        };
        response.unwrap().map(|body| reply(body.to_string()).into_body())
    });
    let (mine, bearer) = (r#"-u "me:$TOKEN""#, |token| {
        format!("status -H 'Authorization: Bearer {token}' https://a.test/")
    });
    let script = format!(
        "{0}; status {mine} https://a.test/v2/token; {0}; status -c jar https://a.test/login; status -b jar https://a.test/
        status {mine} https://a.test/issue; status {mine} https://a.test/raw/objects/batch; status 'https://a.test/redirect?to=attacker'; {1}",
        bearer("issued"),
        bearer("attacker")
    );
    let denied = "403 foreign-credential";
    lab.run(&[], &script)
        .prints(&[denied, "200", "200", "200", "200", "200", "200", "200", denied]);
    assert!(!origin.headers("authorization").concat().contains("attacker"));
    // The token was issued only to the earlier container.
    lab.run(&[], &bearer("issued")).prints(&[denied]);
}

#[test]
fn git_lfs_uploads_with_the_token_of_its_batch() {
    if skip_without(&["git-lfs"]) {
        return;
    }
    let lab = lab("");
    let origin = lab.origin_with("a.test", ALL_PROTOCOLS, |request: Request| async move {
        let upload = json!({"href": "https://a.test/object", "header": {"Authorization": "RemoteAuth short-lived"}});
        let batch = answer_batch(request, json!({"upload": upload})).await;
        http::Response::builder().header("content-type", LFS).body(reply(batch.to_string()).into_body()).unwrap()
    });
    let script = r#"git init -q; git remote add origin https://a.test/project.git; echo large >file
        object=$(git lfs clean <file | sed -n 's/oid sha256://p')
        git -c "http.extraHeader=X-Listed: $TOKEN" lfs push --object-id origin $object >&2; echo $?"#;
    lab.run(&[], script).prints(&["0"]);
    assert_eq!(origin.headers("authorization").last().unwrap(), "RemoteAuth short-lived");
}

/// Answers a Git LFS batch with the same `actions` for each object.
async fn answer_batch(request: Request, actions: Value) -> Value {
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let mut batch: Value = serde_json::from_slice(&body).unwrap_or_default();
    for object in batch["objects"].as_array_mut().into_iter().flatten() {
        object["actions"] = actions.clone();
    }
    json!({"objects": batch["objects"]})
}

#[test]
fn git_lfs_works_with_a_server_that_copies_authorization_into_its_batch() {
    if skip_without(&["git-lfs"]) {
        return;
    }
    // The first value is as long as its placeholder, and the second is not.
    for (value, coding) in [
        ("7c1e5b90d3a48e267c1e5b90d3a48e267c1e5b90", "identity"),
        ("short-one", "identity"),
        ("short-one", "gzip"),
    ] {
        let (lab, real) = (Lab::new(), format!("Basic {}", STANDARD.encode(format!("me:{value}"))));
        let origin = lab.origin_with("a.test", ALL_PROTOCOLS, move |request: Request| async move {
            let sent = request.headers().get("authorization").map(|sent| sent.to_str().unwrap());
            let action =
                json!({"href": "https://a.test/object", "header": {"Authorization": sent}});
            let batch = answer_batch(request, json!({"upload": action, "verify": action}))
                .await
                .to_string();
            let body =
                if coding == "gzip" { encode(coding, batch.as_bytes()) } else { batch.into() };
            let response = http::Response::builder()
                .header("content-type", LFS)
                .header("content-encoding", coding);
            response.body(reply(body).into_body()).unwrap()
        });
        let script = r#"git init -q; git remote add origin https://me:$TOKEN@a.test/project.git
            objects=$(for n in 1 2 3; do echo object $n | git lfs clean | sed -n 's/oid sha256://p'; done)
            git -c lfs.access=basic -c lfs.locksverify=false lfs push --object-id origin $objects >&2; echo $?"#;
        lab.export("TOKEN", value).run(&["--secret", "TOKEN@a.test"], script).prints(&["0"]);
        assert_eq!(origin.headers("authorization"), [&*real; 7]);
    }
}

#[test]
fn a_github_token_reaches_release_assets_and_lfs_objects_and_is_not_sent_there() {
    if skip_without(&["git-lfs"]) {
        return;
    }
    let lab = Lab::new();
    let _github = lab.origin_with("github.com", ALL_PROTOCOLS, |request: Request| async move {
        let action = |href, token| json!({"href": href, "header": {"Authorization": token}});
        let actions = json!({
            "upload": action("https://github-cloud.s3.amazonaws.com/object", "AWS4-HMAC-SHA256 Credential=a,Signature=b"),
            "verify": action("https://lfs.github.com/verify", "RemoteAuth issued"),
            "download": {"href": "https://github-cloud.githubusercontent.com/object?X-Amz-Credential=a"},
        });
        let response = match request.uri().path() {
            "/asset" => http::Response::builder().status(302).header("location", "https://release-assets.githubusercontent.com/a?sig=1"),
            _ => http::Response::builder().header("content-type", LFS),
        };
        response.body(reply(answer_batch(request, actions).await.to_string()).into_body()).unwrap()
    });
    let [assets, uploads, verify] =
        ["release-assets.githubusercontent.com", "github-cloud.s3.amazonaws.com", "lfs.github.com"]
            .map(|host| lab.origin(host));
    let _downloads =
        lab.origin_with("github-cloud.githubusercontent.com", ALL_PROTOCOLS, |_| async {
            reply("large\n")
        });
    let script = r#"git init -q; git remote add origin https://github.com/me/project.git; echo large | git lfs clean >pointer
        git -c lfs.locksverify=false lfs push --object-id origin $(sed -n 's/oid sha256://p' pointer) >&2; echo $?
        rm -r .git/lfs; git lfs smudge <pointer
        get -L -H "Authorization: Bearer $GITHUB_TOKEN" https://github.com/asset
        status -H "Authorization: Bearer $GITHUB_TOKEN" https://release-assets.githubusercontent.com/
        for other in '-T pointer -H Authorization:other' '-F file=@pointer'; do status $other https://github-cloud.s3.amazonaws.com/; done"#;
    let denied = "403 foreign-credential";
    lab.export("GITHUB_TOKEN", "ghp_realvalue")
        .run(&["--secret", "GITHUB_TOKEN"], script)
        .prints(&["0", "large", "release-assets.githubusercontent.com", "200", denied, denied]);
    assert_eq!([uploads.targets(), verify.targets()], [["/object"], ["/verify"]]);
    assert!(!assets.headers("authorization").concat().contains("realvalue"));
}
