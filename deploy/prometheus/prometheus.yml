global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml, alerts.yml]

scrape_configs:
  - job_name: oddsift-worker
    # Docker's DNS resolves a service name to the addresses of all its replicas.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9740
        refresh_interval: 15s

  - job_name: oddsift-web
    static_configs:
      - targets: ["web:8740"]
    basic_auth:
      username: prometheus
      password_file: /tmp/web-password
