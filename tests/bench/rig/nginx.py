"""nginx, as an origin or as a proxy."""

from pathlib import Path

from rig.process import Process

TLS = "ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;"


def start_nginx(
    name: str, http: str, port: int, core: int | None = None, connections: int = 8192
) -> Process:
    """Starts one process with `http` in its block of that name, and waits for `port`."""
    Path(f"{name}.conf").write_text(f"""
        daemon off; master_process off; pid {name}.pid; error_log stderr;
        events {{ worker_connections {connections}; }}
        http {{
          access_log off; keepalive_requests 100000000; keepalive_timeout 1h;
          client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
          uwsgi_temp_path .; scgi_temp_path .;
          {http}
        }}
    """)
    command = ["nginx", "-p", str(Path.cwd()), "-e", "stderr", "-c", f"{name}.conf"]
    nginx = Process(name, command, core)
    nginx.await_port(port)
    return nginx
