apiVersion: 1
providers:
  - name: firstseen
    type: file
    options:
      path: /etc/grafana/dashboards
