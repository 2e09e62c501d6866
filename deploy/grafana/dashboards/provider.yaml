apiVersion: 1

providers:
  - name: Marginalia
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
