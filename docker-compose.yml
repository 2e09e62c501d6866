# A server and a Grafana dashboard, both reachable from this machine only. docs/operations.md explains it.
#
#     export MARGINALIA_PASSWORD=... MARGINALIA_READER_PASSWORD=... GRAFANA_PASSWORD=...
#     docker compose up                              # your data, kept in a volume
#     MARGINALIA_COMMAND=demo docker compose up      # the demo, whose views the dashboard shows
name: marginalia

services:
  marginalia:
    build: .
    command: ${MARGINALIA_COMMAND:-serve --data /data} --http 0.0.0.0:7433 --pg 0.0.0.0:5433
    environment:
      MARGINALIA_PASSWORD: ${MARGINALIA_PASSWORD:?choose a password for the owner}
      MARGINALIA_READER_PASSWORD: ${MARGINALIA_READER_PASSWORD:?choose another password for dashboards}
    ports:
      - 127.0.0.1:7433:7433
      - 127.0.0.1:5433:5433
    volumes:
      - data:/data
    cap_drop: [ALL]
    restart: unless-stopped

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
  data:
  grafana:
