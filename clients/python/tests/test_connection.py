import os
import signal
from unittest.mock import patch

from harness import fails

from outbound_client import Outbound


def test_a_token_works_over_tls_within_its_scope_until_it_is_deleted(tls_harness):
    outbound = tls_harness.outbound
    outbound.container("box").put()
    made = outbound.create_token("viewer", "read")
    viewer = Outbound(tls_harness.url, token=made["token"] + "\n", ca=tls_harness.cert)
    box = viewer.container("box")

    assert box.get()["proxyUrl"] is None
    assert [item["scope"] for item in outbound.list_tokens()] == ["read"]
    with fails(403, "forbidden") as forbidden:
        box.delete()
    with fails(403, "forbidden"):
        viewer.put_handler("big", bytes(16 << 20))
    with fails(None, "connection-failed", "certificate") as untrusted:
        Outbound(tls_harness.url, token=made["token"]).health()
    outbound.delete_token("viewer")
    with fails(401, "unauthorized") as revoked:
        box.get()
    assert viewer.health()["version"]

    shown = repr([made, viewer, box, forbidden.value, untrusted.value, revoked.value])
    assert made["token"] not in shown


def test_environment_variables_select_the_server(harness):
    token = harness.outbound.create_token("ci", "admin")["token"]
    nowhere = str(harness.dir / "nowhere")
    state_home = harness.dir / "home/.local/state"
    state_home.mkdir(parents=True)
    (state_home / "outbound").symlink_to(harness.state_dir)
    remote = {"OUTBOUND_HOST": f"{harness.url}/", "OUTBOUND_TOKEN": token}

    def tokens(variables, **options):
        with patch.dict(os.environ, {"HOME": nowhere, **variables}, clear=True):
            return [item["name"] for item in Outbound(**options).list_tokens()]

    for variables in [
        {**remote, "OUTBOUND_STATE_DIR": nowhere},
        {"OUTBOUND_STATE_DIR": str(harness.state_dir), "XDG_STATE_HOME": nowhere},
        {"XDG_STATE_HOME": str(state_home), "OUTBOUND_HOST": "", "OUTBOUND_STATE_DIR": ""},
        {"HOME": str(harness.dir / "home")},
    ]:
        assert tokens(variables) == ["ci"]
    with fails(None, "connection-failed"):
        tokens(remote, state_dir=nowhere)
    with fails(401, "unauthorized"):
        tokens(remote, url=harness.url)


def test_bad_settings_are_rejected_without_echoing_their_values(tls_harness):
    url, state_dir = tls_harness.url, tls_harness.state_dir

    for options in [
        {"url": url.replace("//", "//user:hunter2@")},
        {"url": f"{url}?token=hunter2"},
        {"url": "hunter2"},
        {"url": "https://127.0.0.1:hunter2"},
        {"url": url, "token": "hunter2\nhunter2"},
        {"url": url, "ca": "hunter2.pem"},
        {"url": url, "state_dir": state_dir},
        {"state_dir": state_dir, "token": "hunter2"},
    ]:
        with fails(None, "invalid") as caught:
            Outbound(**options)
        assert "hunter2" not in repr(caught.value)


def test_a_stalled_stopped_or_wrong_server_is_an_error(harness):
    with fails(200, "bad-reply"):
        Outbound(f"https://{harness.origin_address}", ca=harness.cert).health()

    harness.server.send_signal(signal.SIGSTOP)
    os.waitpid(harness.server.pid, os.WUNTRACED)
    with fails(None, "timeout"):
        Outbound(state_dir=harness.state_dir, timeout=0.1).health()

    harness.stop_server()
    with fails(None, "connection-failed", r"control\.sock"):
        harness.outbound.health()


def test_a_token_for_one_container_is_invalid_for_others_and_is_deleted_with_it(harness):
    outbound = harness.outbound
    for name in "box", "other":
        outbound.container(name).put()
    bound = outbound.create_token("bound", "attach", container="box")
    free = outbound.create_token("free", "attach")

    def get(made, name):
        return Outbound(url=harness.url, token=made["token"]).container(name).get()

    assert (bound["container"], free["container"]) == ("box", None)
    assert [token["container"] for token in outbound.list_tokens()] == ["box", None]
    get(bound, "box")
    get(free, "other")
    with fails(403, "forbidden"):
        get(bound, "other")
    with fails(400, "invalid"):
        outbound.create_token("wide", "admin", container="box")

    outbound.container("box").delete()
    assert [token["name"] for token in outbound.list_tokens()] == ["free"]
    with fails(401, "unauthorized"):
        get(bound, "box")


def test_a_server_that_has_lost_a_database_is_unhealthy_and_says_why(harness):
    assert harness.outbound.health()["status"] == "ok"
    (harness.state_dir / "state.db").unlink()
    with fails(503, "unhealthy", r"state\.db"):
        harness.outbound.health()
