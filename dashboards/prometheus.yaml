# A Prometheus for one host: prometheus --config.file=dashboards/prometheus.yaml
global:
  # Short enough to follow `pagestall ab --toggle 30s`. A fleet does well with 15s.
  scrape_interval: 5s
  evaluation_interval: 15s
  # Where the alerts' links lead.
  # external_labels: {grafana_url: "https://grafana.example", docs_url: "https://docs.example"}
rule_files:
  - alerts.yaml
  - rules.yaml
scrape_configs:
  - job_name: pagestall
    static_configs:
      - targets: ["127.0.0.1:19435"]
    # For a daemon with TLS and a token, remove each "#tls " prefix.
#tls     scheme: https
#tls     tls_config: {ca_file: tls.crt, server_name: pagestall}
#tls     authorization: {credentials_file: token}
