//! gRPC and WebSocket, with a real library at both ends.

use super::{PYTHON, lab, python_server, run};
use crate::lab::skip_without;

/// Makes one call of `grpc_client.py` over TLS, and again without.
#[track_caller]
fn grpc(call: &str, outcome: &str) {
    if skip_without(&[PYTHON]) {
        return;
    }
    let lab = lab();
    let _server = python_server(&lab, "grpc_server.py", &["a.test:443", "a.test:50051"]);
    run(&lab, &format!("python3.13 grpc_client.py {call}")).prints(&[outcome; 2]);
}

#[test]
fn a_grpc_call_gets_its_answer_and_trailers() {
    grpc("unary", "sent OK trailing");
}

#[test]
fn a_grpc_error_keeps_its_status_and_metadata() {
    grpc("error", r"NOT_FOUND no such thing: 100% é b'\x00\xff'");
}

#[test]
fn a_grpc_stream_goes_both_ways_in_lock_step() {
    grpc("lock_step", "100 OK");
}

#[test]
fn a_large_grpc_message_arrives_intact() {
    grpc("large", "True");
}

#[test]
fn compressed_grpc_messages_pass() {
    grpc("compressed", "True True");
}

#[test]
fn the_grpc_server_sees_a_cancellation() {
    grpc("cancelled", "CANCELLED ended");
}

#[test]
fn a_grpc_deadline_reaches_the_server_and_ends_the_call() {
    grpc("deadline", "True DEADLINE_EXCEEDED");
}

#[test]
fn a_websocket_passes_on_another_port_and_echoes_no_secret() {
    if skip_without(&[PYTHON]) {
        return;
    }
    let lab = lab();
    let _server = python_server(&lab, "websocket_server.py", &["a.test:9443"]);
    run(&lab, "python3.13 websocket_client.py").prints(&[
        "greeting",
        "text True",
        "you sent Bearer *********** to me",
        "pong",
        "closed 4000 done",
    ]);
}
