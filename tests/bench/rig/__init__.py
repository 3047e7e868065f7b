"""What the benchmarks share. They run in a network namespace of their own, as `python3 -m NAME`.

with workspace():
    make_certificate("a.test")
    with start_nginx("origin", "server { listen 8000; return 200; }", 8000, core=1):
        with Host("host", config, core=0) as host:
            box = host.register("box", {"allowedHosts": ["a.test"]})
"""
