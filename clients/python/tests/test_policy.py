from harness import fails

from outbound_client import Outbound

OPEN = {"enableInternet": True}


def patterns(state):
    return sorted(rule["pattern"] for rule in state["rules"])


def test_a_container_installs_from_allowed_hosts_and_is_then_blocked_by_no_http(harness):
    box, workload = harness.launch(policy=OPEN)

    box.set_outbound_handler("allowHosts", {"allowedHostnames": ["a.test"]})
    workload.passes("a.test")
    workload.is_denied("b.test", "host-not-allowed")

    [rule] = box.set_outbound_handler("noHttp")["rules"]
    assert (rule["role"], rule["tier"], rule["pattern"]) == ("catchAll", "runtime", None)
    workload.is_denied("a.test", "no-http")

    box.reset_outbound_handler()
    workload.passes("a.test")
    workload.passes("b.test")


def test_a_lockdown_survives_policy_changes_which_apply_after_it_is_lifted(harness):
    box, workload = harness.launch(policy=OPEN)
    etag = box.set_outbound_handler("allowHosts", {"allowedHostnames": ["a.test"]})["etag"]
    [summary] = harness.outbound.list_containers()
    assert (summary["locked"], summary["etag"]) == (False, etag)

    assert box.lock() == box.lock() == {**summary, "locked": True}
    assert [listed["locked"] for listed in harness.outbound.list_containers()] == [True]
    workload.is_denied("a.test", "locked-down")
    verdict = box.ask_action("shell:exec")
    assert (verdict["allowed"], verdict["code"]) == (False, "locked-down")

    box.set_outbound_handler("allowHosts", {"allowedHostnames": ["b.test"]}, if_match=etag)
    token = harness.outbound.create_token("reader", "read")["token"]
    with fails(403, "forbidden"):
        Outbound(harness.url, token=token).container(box.id).unlock()
    assert box.get()["locked"]
    workload.is_denied("b.test", "locked-down")

    assert [box.unlock()["locked"], box.unlock()["locked"]] == [False, False]
    workload.passes("b.test")
    workload.is_denied("a.test", "host-not-allowed")
    assert box.ask_action("shell:exec")["allowed"]
    with fails(404, "not-found"):
        harness.outbound.container("other").lock()


def test_a_catch_all_can_be_narrowed_and_can_give_priority_to_per_host_rules(harness):
    box, workload = harness.launch(policy=OPEN)
    box.set_outbound_by_host("a.test", "readOnly")

    box.set_outbound_handler("noHttp")
    workload.is_denied("a.test", "no-http")
    workload.is_denied("b.test", "no-http")

    box.set_outbound_handler("noHttp", exclusive=False, except_={"hosts": ["b.test"]})
    workload.passes("a.test")
    workload.passes("b.test")
    workload.is_denied("c.test", "no-http")

    box.set_outbound_handler("noHttp", match=[{"methods": ["POST"]}])
    workload.passes("c.test")


def test_per_host_rules_are_merged_replaced_and_removed(harness):
    box, workload = harness.launch(policy=OPEN)

    box.set_outbound_by_host("a.test", "respond", {"status": 418, "body": "tea"})
    assert patterns(box.set_outbound_by_host("b.test", "noHttp")) == ["a.test", "b.test"]
    assert workload.curl("a.test") == (418, "tea", [])
    workload.is_denied("b.test", "no-http")

    assert patterns(box.remove_outbound_by_host("b.test")) == ["a.test"]
    workload.passes("b.test")

    state = box.set_outbound_by_hosts({"b.test": {"handler": "readOnly"}, "c.test": "noHttp"})
    assert patterns(state) == ["b.test", "c.test"]
    workload.passes("a.test")
    workload.is_denied("c.test", "no-http")

    state = box.update_outbound_by_hosts({"a.test": "noHttp", "c.test": None})
    assert patterns(state) == ["a.test", "b.test"]
    workload.passes("c.test")

    assert patterns(box.reset_outbound_by_hosts()) == []


def test_allowed_hosts(harness):
    box, workload = harness.launch(policy=OPEN)

    box.set_allowed_hosts([])
    workload.is_denied("a.test", "host-not-allowed")
    box.set_allowed_hosts({"a.test"})
    box.allow_host("b.test")
    workload.passes("a.test")
    workload.passes("b.test")

    assert box.remove_allowed_host("a.test")["allowedHosts"] == ["b.test"]
    workload.is_denied("a.test", "host-not-allowed")
    assert box.update_allowed_hosts(add=["c.test"], remove=["b.test"])["allowedHosts"] == ["c.test"]
    assert box.reset_allowed_hosts()["allowedHosts"] is None


def test_denied_hosts(harness):
    box, workload = harness.launch(policy={**OPEN, "deniedHosts": ["c.test"]})

    box.set_denied_hosts(["a.test"])
    box.deny_host("b.test")
    workload.is_denied("a.test", "host-denied")
    workload.is_denied("b.test", "host-denied")

    box.remove_denied_host("a.test")
    workload.passes("a.test")
    box.update_denied_hosts(add=["a.test"], remove=["b.test"])
    workload.passes("b.test")
    assert box.reset_denied_hosts()["deniedHosts"] == ["c.test"]


def test_guards(harness):
    box, workload = harness.launch(policy=OPEN)

    box.set_guards([{"handler": "readOnly"}])
    workload.passes("a.test")
    workload.is_denied("a.test", "read-only", "-X", "POST")
    box.reset_guards()
    workload.passes("a.test", "-X", "POST")


def test_explaining_sends_nothing(harness):
    box, _ = harness.launch(policy={"allowedHosts": ["a.test"]})
    box.set_outbound_by_host("a.test", "readOnly", match={"methods": ["POST"]})

    assert box.explain("https://b.test/")["outcome"] == "denied"
    assert box.explain("https://a.test/?a=1&method=POST")["outcome"] == "forwarded"
    explanation = box.explain("https://a.test/", method="POST")
    assert explanation["outcome"] == "handled"
    assert "readOnly" in [s["binding"]["handler"] for s in explanation["steps"] if s["binding"]]
    assert harness.seen == []


def test_bad_input_names_its_cause_and_changes_nothing(harness):
    box, _ = harness.launch(policy=OPEN)
    before = box.get()

    with fails(400, "invalid", "nothing"):
        box.set_outbound_handler("nothing")
    with fails(400, "invalid", "hosts"):
        box.set_outbound_handler("allowHosts", {"hosts": []})
    with fails(400, "invalid", r"a\.test"):
        box.allow_host("https://a.test/")
    with fails(400, "invalid"):
        box.set_denied_hosts("localhost")  # A string must not be split into a list of letters.
    with fails(None, "invalid", "object"):
        box.set_outbound_handler("respond", {"body": object()})
    with fails(413, "too-large"):
        box.set_denied_hosts(["a" * (17 << 20)])
    assert box.get() == before


def test_peers_are_described_and_explained_and_have_their_own_entry_kinds(harness):
    box = harness.outbound.container("box")
    assert box.put(policy={"peers": ["db:5432"]})["peers"] == ["db:5432"]
    assert box.set_denied_hosts([])["peers"] == ["db:5432"]

    explanation = box.explain("http://db:5432/")
    assert (explanation["outcome"], explanation["steps"][-1]["stage"]) == ("forwarded", "peers")
    assert box.explain("http://db:5433/")["outcome"] == "denied"
    assert list(box.history(kind=["peer", "inbound"])) == []
