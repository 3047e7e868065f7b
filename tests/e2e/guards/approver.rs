//! Who can grant an approval, and how they are notified.

use std::sync::Arc;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::fixture::{GuardFixture, exchange};
use super::guard;
use crate::lab::{ALL_PROTOCOLS, Lab, Request, eventually, reply};

const POST: &str = "POST http://a.test/pay?key=query-value body-text";

fn fixture_in(lab: Lab) -> GuardFixture {
    GuardFixture::in_lab(lab, &[guard("requireApproval", json!({"reason": "it pays"}))])
}

fn grant(id: &str) -> String {
    format!(r#"POST /v1/approvals/{id} {{"decision": "grant"}}"#)
}

#[test]
fn only_an_approver_token_can_grant_and_revoking_it_revokes_its_grants() {
    let fixture = fixture_in(Lab::new());
    let id = fixture.ask(POST);
    for scope in ["read", "events", "attach"] {
        assert_eq!(exchange(&mut fixture.api_as(scope, scope), &grant(&id)).unwrap().status, 403);
    }
    assert_eq!(fixture.ask(POST), id);
    let mut ann = fixture.api_as("ann", "approver");
    assert_eq!(exchange(&mut ann, &grant(&id)).unwrap().json()["approver"], "token:ann");
    fixture.passes(POST);

    let id = fixture.ask(POST);
    assert_eq!(exchange(&mut ann, &grant(&id)).unwrap().status, 200);
    fixture.server.call("DELETE /tokens/ann", Value::Null);
    // A new token with the same name does not restore the grant.
    fixture.api_as("ann", "approver");
    assert_eq!(fixture.state_of(&id), "revoked");
    assert_ne!(fixture.crash().ask(POST), id);
}

#[test]
fn neither_the_workload_nor_an_event_can_grant() {
    let fixture = fixture_in(Lab::new());
    let id = fixture.ask(POST);
    let mut run = fixture.lab.join("box", &[]);
    let decision = r#"-d '{"decision": "grant"}'"#;
    for (command, answer) in [
        (
            format!(
                "status -H 'outbound-approval: {id}' -H Content-Type: -d body-text http://a.test/pay?key=query-value"
            ),
            "403 approval-required",
        ),
        (
            format!("status {decision} http://outbound.internal/v1/approvals/{id}"),
            "400 bad-request",
        ),
        (
            format!(
                r#"status -X PUT -d '{{"state": "succeeded"}}' http://outbound.internal/outcomes/{id}"#
            ),
            "400 bad-request",
        ),
        (format!("can outbound approval grant {id} --state-dir state"), "no"),
    ] {
        assert_eq!(run.ask(&command), answer, "{command}");
    }
    fixture.report(json!({"name": "approval", "id": id, "key": id}));
    assert_eq!((fixture.ask(POST), fixture.arrived()), (id.clone(), 0));
    fixture
        .lab
        .shell(&format!("can outbound approval grant {id} --state-dir state"))
        .prints(&["yes"]);
    assert_eq!(
        run.ask("status -H Content-Type: -d body-text http://a.test/pay?key=query-value"),
        "200"
    );
}

#[test]
fn the_commands_list_show_and_decide() {
    let fixture = fixture_in(Lab::new());
    fixture.lab.export("OUTBOUND_STATE_DIR", "state");
    let run = |command: &str| {
        let output = fixture.lab.shell(&format!("outbound approval {command}"));
        assert!(output.status.success(), "{command}: {output:?}");
        output.stdout
    };
    let line = format!("{POST}\u{1b}[2J");
    let id = fixture.ask(&line);
    assert_eq!(
        run("list | tail -n +2 | xargs | cut -d' ' -f-6"),
        format!("{id} box pending POST http://a.test/pay?key=query-value 13\n")
    );
    let shown = run(&format!("show {id}"));
    assert!(shown.contains("it pays") && shown.contains(r"  | body-text\u{1b}[2J"), "{shown}");

    fixture
        .lab
        .shell(&format!("outbound approval grant {id} --digest 00"))
        .reports("another digest");
    assert_eq!(fixture.ask(&line), id);
    let shown: Value = serde_json::from_str(&run(&format!("show {id} --json"))).unwrap();
    run(&format!("grant {id} --digest {}", shown["digest"]));
    fixture.passes(&line);

    let id = fixture.ask(&line);
    run(&format!("deny {id}"));
    fixture.denies(&line, "403 approval-denied");
    run(&format!("revoke {id}"));
    assert_eq!(run("list --json"), "[]\n");
    assert_eq!(run("list --all | awk '{print $3}' | xargs"), "STATE spent revoked\n");
    assert_eq!(run("list --all --container other --json"), "[]\n");
}

#[test]
fn the_webhook_is_signed_retried_and_gets_neither_query_nor_body() {
    let (lab, deliveries) = (Lab::new(), Arc::<Mutex<Vec<String>>>::default());
    let signatures = Arc::<Mutex<Vec<[String; 3]>>>::default();
    let (record, signed) = (deliveries.clone(), signatures.clone());
    let _hook = lab.origin_with("hook.test", ALL_PROTOCOLS, move |request: Request| {
        let (record, signed) = (record.clone(), signed.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let header = |name| head.headers[name].to_str().unwrap().to_owned();
            signed
                .lock()
                .push(["webhook-id", "webhook-timestamp", "webhook-signature"].map(header));
            let (mut deliveries, mut response) = (record.lock(), reply(""));
            if deliveries.is_empty() {
                *response.status_mut() = http::StatusCode::SERVICE_UNAVAILABLE;
            }
            deliveries.push(String::from_utf8(body.into()).unwrap());
            response
        }
    });
    lab.configure("approvals.webhook = 'https://hook.test/'");
    let fixture = fixture_in(lab);
    let id = fixture.ask(POST);
    assert_eq!(fixture.ask(POST), id);
    fixture.server.process.wait_for_stderr("the webhook could not be notified");
    eventually(|| deliveries.lock().len() >= 2, || "the second attempt".into());

    let deliveries = deliveries.lock().clone();
    assert_eq!(deliveries, [&*deliveries[0]; 2]);
    assert!(
        !deliveries[0].contains("query-value") && !deliveries[0].contains("body-text"),
        "{deliveries:?}"
    );
    // The generated secret survives a restart.
    let fixture = fixture.crash();
    for [message, time, signature] in signatures.lock().iter() {
        fixture.lab.write("signed", format!("{id}.{time}.{}", deliveries[0]));
        let sign = r#"key=$(cut -c7- state/webhook-secret | base64 -d | od -vAn -tx1 | tr -d ' \n')
            echo v1,$(openssl dgst -sha256 -mac HMAC -macopt hexkey:$key -binary signed | base64)
            stat -c %a state/webhook-secret"#;
        fixture.lab.shell(sign).prints(&[signature, "600"]);
        assert_eq!(*message, id);
    }
    let approval = serde_json::from_str::<Value>(&deliveries[0]).unwrap()["approval"].take();
    assert_eq!([&approval["id"], &approval["url"]], [&*id, "http://a.test/pay"]);
    let decision = json!({"decision": "grant", "digest": approval["digest"]});
    fixture.server.call(&format!("POST /approvals/{id}"), decision);
    fixture.passes(POST);
}

#[test]
fn the_webhook_is_signed_with_each_secret_of_a_configured_file() {
    let lab = Lab::new();
    let hook = lab.origin("hook.test");
    lab.configure("approvals = { webhook = 'https://hook.test/', webhookSecretFile = 'secrets' }");
    lab.write("secrets", "password");
    lab.run(&["--console"], "true").reports("24 to 64 bytes in base64");
    lab.write("secrets", format!("whsec_{}\nwhsec_{}\n", "A".repeat(32), "B".repeat(32)));
    let fixture = fixture_in(lab);
    fixture.ask(POST);
    eventually(|| !hook.seen().is_empty(), || "the webhook".into());
    assert_eq!(hook.headers("webhook-signature")[0].matches("v1,").count(), 2);
    assert!(!fixture.lab.path("state/webhook-secret").exists());
}
