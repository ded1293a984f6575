# For /etc/grafana/provisioning/datasources/, if Grafana has no Prometheus data source yet.
apiVersion: 1
datasources:
  - name: Prometheus (pagestall)
    uid: pagestall-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # The scrape interval, from which Grafana derives $__rate_interval.
      timeInterval: 5s
