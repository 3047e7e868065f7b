import json
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler

from harness import client_of, fails

from outbound_client import Outbound


def test_the_activity_of_all_containers_is_filtered_followed_and_resumed(harness):
    outbound = harness.outbound
    a, b = outbound.container("a"), outbound.container("b")
    for box, name in (a, "one"), (b, "two"), (a, "three"):
        box.put()
        box.record_event(name)

    def names(read=outbound.activity, **filters):
        return [entry["action"] for entry in read(kind="event", **filters)]

    def first(**filters):
        with closing(outbound.follow_activity(kind="event", **filters)) as events:
            return next(events)

    assert names(page_size=1) == ["one", "two", "three"]
    assert names(container="a") == ["one", "three"]
    assert names(container=["a", "b"], last=2) == ["two", "three"]
    event = first(container="b")
    assert (event["entry"]["action"], event["skipped"]) == ("two", 0)
    assert first(after=event["sequence"])["entry"]["action"] == "three"
    assert names(before=event["sequence"]) == ["one"]

    [last] = a.history(last=1)
    assert (last["action"], names(a.history, before=last["position"])) == ("three", ["one"])


def test_the_activity_records_who_changed_secrets_tokens_and_containers(harness):
    after = harness.outbound.audit_head()["sequence"]
    token = harness.outbound.create_token("ops", "admin")["token"]
    box = Outbound(harness.url, token=token).container("box")
    box.put()
    box.set_secret("KEY", {"value": "a-secret-value", "hosts": ["a.test"]})
    assert list(box.history(kind="admin")) == []
    box.delete()

    entries = harness.outbound.activity(kind="admin", after=after)
    assert [(e["action"], e["container"], e.get("path"), e["source"]) for e in entries] == [
        ("token.create", "", "ops", "local"),
        ("container.create", "box", None, "token:ops"),
        ("secret.set", "box", "KEY", "token:ops"),
        ("container.delete", "box", None, "token:ops"),
    ]


class Skipping(BaseHTTPRequestHandler):
    """A real server skips entries only for a follower that is 20,000 lines behind."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b'event: skipped\nid: 30000\ndata: {"count":29000}\n\n:\n\n')
        self.wfile.write(b'event: newer\ndata: {}\n\nid: 30001\ndata: {"position":8}\n\n')


def test_skipped_lines_are_reported_and_are_not_mistaken_for_entries():
    with client_of(Skipping) as outbound:
        assert list(outbound.follow_activity()) == [
            {"sequence": 30000, "entry": None, "skipped": 29000},
            {"sequence": 30001, "entry": {"position": 8}, "skipped": 0},
        ]
        assert list(outbound.container("box").follow_history()) == [{"position": 8}]


def test_a_denial_is_explained_fixed_with_an_allowance_and_counted_in_the_overview(harness):
    guards = [{"handler": "rateLimit", "params": {"limit": 5}}]
    policy = {"allowedHosts": ["a.test"], "deniedHosts": ["c.test"], "guards": guards}
    box, workload = harness.launch(policy=policy)

    workload.is_denied("b.test", "host-not-allowed")
    [denied] = box.history(state="denied")
    assert "b.test" in box.get_notes(denied["id"])["message"]

    [allowance] = box.set_allowance("b.test", for_seconds=600)["allowances"]
    assert allowance["expiresAt"] is not None
    workload.passes("b.test")
    box.set_allowance("192.0.2.0/24")
    allowances = box.delete_allowance("b.test")["allowances"]
    assert allowances == [{"pattern": "192.0.2.0/24", "expiresAt": None}]
    workload.is_denied("b.test", "host-not-allowed")
    with fails(409, "conflict"):
        box.set_allowance("c.test")

    overview = box.overview()
    assert "b.test" in overview["milestones"][-1]["change"]
    assert [(budget["limit"], budget["spent"]) for budget in overview["budgets"]] == [(5, 1)]
    [traffic] = overview["traffic"]["hosts"]
    assert traffic == {"host": "b.test", "allowed": 1, "denied": 2, "failed": 0}


def test_a_link_to_the_console_has_its_scope_and_is_not_printed(harness):
    link = harness.outbound.create_console_link(scope="read")
    code = link["url"].split("#code=")[1]
    assert code not in f"{link} {link!r}"

    with closing(HTTPConnection(harness.url.removeprefix("http://"))) as browser:
        browser.request("POST", "/v1/console/session", json.dumps({"code": code}))
        token = json.load(browser.getresponse())["token"]
    assert Outbound(harness.url, token=token).caller()["scope"] == "read"
    assert harness.outbound.caller() == {"name": "local", "scope": "admin", "tenant": None}
