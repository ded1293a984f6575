# For /etc/grafana/provisioning/dashboards/. Copy the three JSON files to the path below.
apiVersion: 1
providers:
  - name: pagestall
    folder: pagestall
    type: file
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards/pagestall
