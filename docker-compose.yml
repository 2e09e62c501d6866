# A server and a Grafana dashboard, both reachable from this machine only. docs/operations.md explains it.
#
#     export MARGINALIA_PASSWORD=... MARGINALIA_READER_PASSWORD=... GRAFANA_PASSWORD=...
#     docker compose up                              # your data, kept in a volume
#     MARGINALIA_COMMAND=demo docker compose up      # the demo, whose views the dashboard shows
#     docker compose --profile workers up            # with two workers, which docs/workers.md explains
name: marginalia

services:
  marginalia:
    build: .
    command: ${MARGINALIA_COMMAND:-serve --data /data} --http 0.0.0.0:7433 --pg 0.0.0.0:5433
    environment:
      MARGINALIA_PASSWORD: ${MARGINALIA_PASSWORD:?choose a password for the owner}
      MARGINALIA_READER_PASSWORD: ${MARGINALIA_READER_PASSWORD:?choose another password for dashboards}
      MARGINALIA_WORKERS: ${MARGINALIA_WORKERS:-}
      MARGINALIA_WORKER_SECRET: ${MARGINALIA_WORKER_SECRET:-}
      MARGINALIA_WORKER_CA: /certificate/chain.pem
    ports:
      - 127.0.0.1:7433:7433
      - 127.0.0.1:5433:5433
    volumes:
      - data:/data
      - certificate:/certificate:ro
    depends_on:
      certificate: &certified
        condition: service_completed_successfully
        required: false
    cap_drop: [ALL]
    restart: unless-stopped

  # Makes the workers' key once. The server gets only the certificate.
  certificate:
    profiles: [workers]
    build: .
    user: root
    entrypoint:
      - sh
      - -ec
      - >-
        test -s /certificate/chain.pem && exit;
        openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=workers -addext basicConstraints=CA:FALSE
        -addext subjectAltName=DNS:worker-1,DNS:worker-2 -keyout /key/key.pem -out /certificate/chain.pem;
        chown 10001 /key/key.pem
    volumes:
      - certificate:/certificate
      - key:/key
    network_mode: none

  worker-1: &worker
    profiles: [workers]
    build: .
    command: worker --listen 0.0.0.0:7434 --work-dir /data --tls-cert /certificate/chain.pem --tls-key /key/key.pem
    environment:
      MARGINALIA_WORKER_SECRET: ${MARGINALIA_WORKER_SECRET:-}
    volumes:
      - certificate:/certificate:ro
      - key:/key:ro
    depends_on:
      certificate: *certified
    healthcheck:
      disable: true
    cap_drop: [ALL]
    restart: unless-stopped

  worker-2: *worker

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the user admin of Grafana}
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: 1s
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      MARGINALIA_READER_PASSWORD: ${MARGINALIA_READER_PASSWORD}
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
    depends_on:
      marginalia:
        condition: service_healthy
    restart: unless-stopped

volumes:
  certificate:
  data:
  grafana:
  key:
