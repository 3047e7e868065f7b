# A workload that can reach only its database and GitHub's API. The server adds the GitHub token to
# its requests, so the workload never sees the token.

services:
  server:
    image: localhost/outbound
    command: serve --config /etc/outbound.toml --attach-socket /run/outbound/attach.sock
    environment:
      GITHUB_TOKEN: ${GITHUB_TOKEN:?set it to the token that the server should inject}
    volumes:
      - ./outbound.toml:/etc/outbound.toml:ro
      - state:/var/lib/outbound
      - socket:/run/outbound
    healthcheck:
      test: [CMD, outbound, container, list]
      interval: 2s
      start_period: 2m
    restart: unless-stopped
    # Running requests get 30 seconds to finish.
    stop_grace_period: 35s

  # Registers the container and creates the sidecar's token. Every `up` runs this again, so it keeps
  # an existing token, which a running sidecar may be using.
  setup:
    image: localhost/outbound
    entrypoint: [sh, -ec]
    command:
      - |
        outbound container create workload >/dev/null
        case $$(outbound token list --json) in *'"workload-sidecar"'*)
          [ ! -s /run/token/attach ] || exit 0
          outbound token revoke workload-sidecar
        esac
        umask 077
        outbound token create workload-sidecar --scope attach --container workload >/run/token/attach
    network_mode: none
    volumes:
      - state:/var/lib/outbound
      - token:/run/token
    depends_on:
      server: { condition: service_healthy }

  # Owns the workload's network namespace, so the workload's networks and ports are listed here.
  sidecar:
    image: localhost/outbound
    command: >-
      sidecar --id workload --socket /run/outbound/attach.sock --token-file /run/token/attach
      --trust-dir /etc/outbound
    cap_drop: [ALL]
    cap_add: [NET_ADMIN, NET_BIND_SERVICE]
    read_only: true
    volumes:
      # Mount the directory, because the server creates a new socket when it restarts.
      - socket:/run/outbound:ro
      - token:/run/token:ro
      - trust:/etc/outbound
    networks: [default, backend]
    ports: ["127.0.0.1:${PORT:-8080}:80"]
    healthcheck:
      test: [CMD, outbound, sidecar, --probe]
      interval: 2s
      start_period: 30s
    depends_on:
      setup: { condition: service_completed_successfully }

  # Do not set `restart`. After a reboot, Docker would start the workload before the sidecar has
  # installed its firewall rules.
  workload:
    image: ${WORKLOAD_IMAGE:-nginx:alpine}
    network_mode: service:sidecar
    cap_drop: [NET_RAW]
    # /etc/outbound/env lists the variables for other tools.
    environment:
      SSL_CERT_FILE: /etc/outbound/ca-bundle.pem
      CURL_CA_BUNDLE: /etc/outbound/ca-bundle.pem
      REQUESTS_CA_BUNDLE: /etc/outbound/ca-bundle.pem
      NODE_EXTRA_CA_CERTS: /etc/outbound/ca.pem
    volumes:
      - trust:/etc/outbound:ro
    depends_on:
      sidecar: { condition: service_healthy, restart: true }
      db: { condition: service_started }

  db:
    image: ${DATABASE_IMAGE:-postgres:17-alpine}
    environment:
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:-example}
    volumes:
      - data:/var/lib/postgresql/data
    networks: [backend]

networks:
  # outbound does not filter a peer's own traffic. This network is internal, so that the workload
  # cannot reach the internet through the database.
  backend: { internal: true }

volumes:
  state:
  socket:
  token:
  trust:
  data:
